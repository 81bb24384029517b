"""Work that one version begins and the other carries on.

Each is a generator. `first` acts before the `yield`, which is where an upgrade migrates, and `second` after it.
"""

import time
from functools import partial

from tests.compatibility.depot import kinds

EVERY_ROW = list(range(12))
WATCHDOG = "maintenance.watchdog"
SWEEP, WORK = "maintenance.triggers.cluster.sweep", "maintenance.triggers.cluster.work"


def half_done_pass(kind, first, second, direction):
    name = f"{direction}.pass.{kind}"
    assert first.run(name, stop_after=2) == "partial shutdown"
    yield
    assert second.run(name, stop_after=3) == "partial shutdown"
    assert first.run(name, stop_after=2) == "partial shutdown"
    ending = second.run(name)
    assert sorted(first.recorded(name)) == EVERY_ROW
    assert ending == "succeeded drained"  # its Expect needs the counts of all four runs


def half_done_purge(first, second, direction):
    name = f"{direction}.purge"
    first.junk(add=list(range(10, 20)), clear=True)
    assert first.run(name, stop_after=4) == "partial shutdown"
    assert first.junk(add=[1, 99]) == [1, *range(14, 20), 99]
    yield
    assert second.run(name) == "succeeded drained"
    assert first.junk() == [1, 99]  # behind the cursor and past the end, so they belong to the next pass


def killed_run(first, second, direction):
    name = f"{direction}.killed"
    first.die_in_run(name, at=5)
    assert first.recorded(name) == EVERY_ROW[:5]
    yield
    assert second.run(name, hours=1) == "succeeded drained"
    assert first.recorded(name) == EVERY_ROW
    assert "abandoned" in [run["reason"] for run in _status(second, name)["recent_runs"]]


def ledger(kind, first, second, direction):
    name = f"{direction}.ledger.{kind}"
    order = first.numbers_in_order(kind) if kind in kinds.KEYS else EVERY_ROW
    quarantined, waiting = order[2], order[8]

    def unhandled():
        handled = first.recorded(name)
        assert len(handled) == len(set(handled))
        return sorted(set(EVERY_ROW) - set(handled))

    def entries(process):
        fields = ("quarantined", "attempts", "key", "error")
        return sorted([item[field] for field in fields] for item in _status(process, name)["failed_items"])

    first.run(name, stop_after=6, failing=[quarantined])
    first.run(name, hours=2, failing=[quarantined, waiting])
    stored = entries(first)
    assert [entry[:2] for entry in stored] == [[False, 1], [True, 2]]
    yield
    second.run(name, hours=2)
    assert unhandled() == sorted([quarantined, waiting])
    assert entries(second) == stored
    second.run(name, hours=4)
    assert unhandled() == [quarantined]
    second.command("retry", name, "--", stored[1][2], hours=5)
    second.run(name, hours=6)
    assert unhandled() == []
    assert entries(second) == entries(first) == []


def pause_and_nudge(first, second, direction):
    name = f"{direction}.paused"
    first.command("pause", name)
    first.nudge(name)
    yield
    second.command("run", "--due", name)
    assert first.recorded(name) == []
    assert _status(second, name)["health"] == "paused"
    second.command("resume", name)
    second.command("run", "--due", name)
    first.command("run", "--due", name, hours=1)
    assert first.recorded(name) == ["first"]


def cron_slot_and_history(first, second, direction):
    name, year = f"{direction}.yearly", 366 * 24
    first.command("run", "--due", name, hours=year)
    (run,) = _status(first, name)["recent_runs"]
    yield
    second.command("run", "--due", name, hours=year)
    assert first.recorded(name) == ["first"]
    second.command("run", "--due", name, hours=2 * year)
    assert first.recorded(name) == ["first", "again"]
    status = _status(second, name)
    assert status["runs"] == 2
    for field in ("started", "status", "reason", "trigger", "pid"):
        assert status["recent_runs"][1][field] == run[field]


def live_lock(first, second, direction):
    name = f"{direction}.held"
    yield
    first.send("run", name)
    try:
        deadline = time.monotonic() + 30
        while not second.recorded(name):
            assert time.monotonic() < deadline
            time.sleep(0.02)
        assert second.run(name) == "skipped locked"
    finally:
        second.record(name, "let go")
        ending = first.receive()
    assert ending == "succeeded finished"
    assert first.recorded(name) == ["started", "let go"]


def schedule_and_messages(first, second, direction):
    queued, swept = f"{direction}.queued", f"{direction}.swept"
    first.command("sync")
    first.queue_sweep()
    first.work_queue()  # a cluster gets messages only once it has swept
    assert first.command("run", queued, "--queue")[0]["queued"]
    first.nudge(swept)
    first.queue_sweep()
    rows = first.schedules()
    assert [row["cluster"] for row in rows] == ["depot", "no_workers"]
    assert first.recorded(queued) == first.recorded(swept) == []
    yield
    assert second.work_queue()[:2] == [[WORK, queued], [SWEEP, "depot"]]
    assert first.recorded(queued) == first.recorded(swept) == ["first"]
    second.command("sync")
    assert second.schedules() == rows


def notices_and_observations(first, second, direction):
    name = f"{direction}.watch"
    first.run(name)
    yield
    second.run(name)
    second.run(WATCHDOG)
    assert first.recorded(f"chat {name}") == ["notice", "changed"]


def incident_and_undelivered_alert(first, second, direction):
    name = f"{direction}.incident"

    def heard():
        return first.recorded(f"chat {name}"), first.recorded(f"pager {name}")

    first.run(name, failing=["first"])
    first.run(WATCHDOG, failing=["pager"])
    assert heard() == (["failing"], [])
    yield
    second.run(WATCHDOG)
    assert heard() == (["failing"], ["failing"])
    assert _status(second, name)["health"] == "failing"
    second.run(name)
    second.run(WATCHDOG)
    first.run(WATCHDOG)
    assert heard() == (["failing", "recovered"], ["failing", "recovered"])


def _status(process, name):
    return process.command("status", name)[0]


# They are carried on in reverse order, so that no other watchdog run delivers the last one's alert.
ALL = {
    **{f"pass: {kind}": partial(half_done_pass, kind) for kind in (*kinds.ORDERINGS, *kinds.FEEDS)},
    **{f"ledger: {kind}": partial(ledger, kind) for kind in (*kinds.KEYS, *kinds.FEEDS)},
    "purge": half_done_purge,
    "killed run": killed_run,
    "pause": pause_and_nudge,
    "cron": cron_slot_and_history,
    "lock": live_lock,
    "django-q2": schedule_and_messages,
    "notices": notices_and_observations,
    "incident": incident_and_undelivered_alert,
}
