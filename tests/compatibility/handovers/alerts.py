"""What the channels have heard, and what they have yet to hear."""

import time

WATCHDOG = "maintenance.watchdog"


def heard(site, name, channel="chat"):
    return [kind for kind, _text in site.recorded(f"{channel} {name}")]


def notices_and_observations(site):
    name = "upgrade.watch"
    site.run(name)
    yield
    site.run(name)
    site.run(WATCHDOG)
    assert heard(site, name) == ["notice", "changed"]
    change = site.recorded(f"chat {name}")[1][1]
    assert change.startswith("moving changed from [false, ") and " to [true, " in change


def open_incident(site):
    name = "upgrade.incident"
    site.run(name, failing=["first"])
    site.run(WATCHDOG)
    assert heard(site, name) == ["failing"]
    yield
    assert site.status(name)["health"] == "failing"
    site.run(WATCHDOG)
    assert heard(site, name) == ["failing"]
    site.run(name)
    site.run(WATCHDOG)
    site.run(WATCHDOG)
    assert heard(site, name) == heard(site, name, "pager") == ["failing", "recovered"]


def failures_in_a_row(site):
    name = "upgrade.third_failure"
    site.run(name, failing=["first"])
    site.run(name, failing=["first"])
    yield
    site.run(WATCHDOG)
    assert heard(site, name) == []
    site.run(name, failing=["first"])
    site.run(WATCHDOG)
    assert heard(site, name) == ["failing"]


def deliveries(site):
    """Every run of the watchdog delivers alerts, so no other may come between the two halves of this handover."""
    names = [f"upgrade.alert.{name}" for name in ("delivered", "partly_delivered", "undelivered")]
    delivered, partly_delivered, undelivered = names
    refused, dismissed = "upgrade.alert.refused", "upgrade.alert.dismissed"
    can_dismiss = site.release != "0.1"

    def times_heard(name):
        return len(heard(site, name)), len(heard(site, name, "pager"))

    def dismiss(**given):
        return [(row["channel"], row["task"]) for row in site.command("dismiss-alerts", **given)]

    site.run(delivered)
    site.run(WATCHDOG)
    began = time.time()
    if can_dismiss:
        site.run(dismissed)
        site.run(WATCHDOG, channels=["pager"], failing=[f"pager {dismissed}"])
        assert dismiss() == [("depot.channels.pager", dismissed)]
        site.run(refused)
    site.run(partly_delivered)
    site.run(WATCHDOG, failing=[f"chat {partly_delivered}", f"chat {dismissed}", f"pager {refused}"])
    site.run(undelivered)
    assert [times_heard(name) for name in names] == [(1, 1), (0, 1), (0, 0)]
    waiting = site.metrics()["alerts_undelivered"]
    yield
    metrics = site.metrics()
    assert metrics["alerts_undelivered"] == waiting
    assert metrics['channel_failures{channel="depot.channels.chat"}'] > 0
    # An alert becomes a problem when it has waited ten minutes, which shows that it has kept its time.
    assert "undelivered" not in site.site_problems(at=began + 300)
    assert "undelivered" in site.site_problems(at=began + 1200)
    if can_dismiss:
        # The spare channel has had nothing, so every alert stays open for the chat, which is left out here.
        assert dismiss(channels=["pager", "spare"]) == [("depot.channels.pager", refused)]
    site.run(WATCHDOG)
    site.run(WATCHDOG)
    assert [times_heard(name) for name in names] == [(1, 1)] * 3
    assert site.recorded(f"chat {undelivered}") == site.recorded(f"chat {delivered}")
    if can_dismiss:
        assert times_heard(refused) == times_heard(dismissed) == (1, 0)
    assert site.metrics()["alerts_undelivered"] == 0
    assert "channel_failing" not in site.site_problems()


SINCE_0_1 = {
    "notices": notices_and_observations,
    "incident": open_incident,
    "failures in a row": failures_in_a_row,
    "deliveries": deliveries,
}
