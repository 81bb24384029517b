"""What decides whether a task runs: pauses, nudges, stored requests, schedules and the queue."""

import time

SWEEP, WORK = "maintenance.triggers.cluster.sweep", "maintenance.triggers.cluster.work"
YEAR = 366 * 24


def pause(site):
    name = "upgrade.paused"
    site.command("pause", name)
    site.nudge(name)
    yield
    assert site.status(name)["health"] == "paused"
    site.command("run", "--due", name)
    assert site.recorded(name) == []
    site.command("resume", name)
    site.command("run", "--due", name)
    site.command("run", "--due", name, hours=1)
    assert site.recorded(name) == ["first"]


def nudges_and_stored_requests(site):
    nudged, requested, served = names = ["upgrade.nudged", "upgrade.requested", "upgrade.served"]
    for name in (nudged, served):
        site.nudge(name)
    for name in (requested, served):
        assert not site.command("run", name, "--queue")[0]["queued"]  # no worker is live, so the request is stored
    site.command("run", "--due", served)
    assert [site.recorded(name) for name in names] == [[], [], ["first"]]
    yield
    for hours in (1, 2):
        site.command("run", "--due", *names, hours=hours)
        assert [site.recorded(name) for name in names] == [["first"]] * 3


def cron_slot(site):
    name = "upgrade.yearly"
    site.command("run", "--due", name, hours=YEAR)
    yield
    site.command("run", "--due", name, hours=YEAR)
    assert site.recorded(name) == ["first"]
    site.command("run", "--due", name, hours=2 * YEAR)
    assert site.recorded(name) == ["first", "again"]


def interval(site):
    name = "upgrade.daily"
    site.run(name)
    yield
    site.command("run", "--due", name, hours=23.5)
    assert site.recorded(name) == ["first"]
    site.command("run", "--due", name, hours=24.1)
    assert site.recorded(name) == ["first", "again"]


def schedule_and_messages(site):
    queued, swept = "upgrade.queued", "upgrade.swept"
    site.command("sync")
    site.queue_sweep()
    site.work_queue()  # a cluster gets messages only once it has swept
    assert site.command("run", queued, "--queue")[0]["queued"]
    site.nudge(swept)
    site.queue_sweep()
    rows = site.schedules()
    assert [row["cluster"] for row in rows] == ["depot", "no_workers"]
    assert site.recorded(queued) == site.recorded(swept) == []
    yield
    assert site.work_queue()[:2] == [[WORK, queued], [SWEEP, "depot"]]
    assert site.recorded(queued) == site.recorded(swept) == ["first"]
    site.command("sync")
    assert site.schedules() == rows


def cluster_stamp(site):
    """The handover before this one has made the cluster sweep."""
    swept_by = time.time()
    yield
    assert site.metrics(at=swept_by + 1)['cluster_up{cluster="depot"}'] == 1
    assert "cluster_down" in site.site_problems(at=swept_by + 1200)


SINCE_0_1 = {
    "pause": pause,
    "nudges": nudges_and_stored_requests,
    "cron": cron_slot,
    "interval": interval,
    "django-q2": schedule_and_messages,
    "cluster stamp": cluster_stamp,
}
