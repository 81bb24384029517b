"""A task with a window. tests/rules/test_window.py has the calendar."""

import time
from datetime import UTC, datetime

import pytest
from django.core.exceptions import ImproperlyConfigured

from maintenance import nudge, run_now, task
from tests.support.shortcuts import alerts, ending, later, live_through, status, trigger

pytestmark = pytest.mark.usefixtures("database")

HOUR = 3600


@pytest.fixture
def noon(database):
    later(datetime(2040, 1, 1, 12, tzinfo=UTC).timestamp() - time.time())


def test_the_overdue_clock_runs_only_while_the_window_is_open(noon):
    task(name="job", window="22:00-22:08")(lambda: 1)
    run_now("job")
    nudge("job")
    live_through(33 * HOUR, 3 * HOUR)  # one whole window is missed, which is less than the grace
    assert (alerts(), status("job")["health"]) == ([], "ok")
    live_through(2 * HOUR, HOUR)
    assert alerts() == [("job", "overdue")]


@pytest.mark.parametrize("for_each", [None, lambda: [1]], ids=["plain", "for_each"])
def test_a_slot_outside_the_window_stays_owed_until_it_opens_in_the_tasks_zone(noon, for_each):
    slots = []
    options = {"cron": "0 22 * * *", "timezone": "Asia/Tokyo", "window": "03:00-04:00", "for_each": for_each}
    task(name="job", **options)(lambda run: slots.append(run.scheduled_for.hour))
    trigger("job")
    live_through(5 * HOUR, HOUR)
    assert (ending(trigger("job")), alerts()) == ("skipped/window", [])
    later(HOUR + 60)
    assert ([ending(trigger("job")) for _ in range(2)], slots) == (["succeeded/finished", "skipped/not_due"], [22])


def test_new_code_is_not_called_unverified_before_its_window_has_opened(noon):
    task(name="job", once=True, window="sat 00:00-24:00")(lambda: 1)  # today is a Sunday
    live_through(120 * HOUR, 24 * HOUR, "job")
    assert alerts() == []


def test_a_win_obeys_it_and_a_forced_run_ignores_it(noon):
    task(name="job", probability=1, window="22:00-06:00")(lambda: 1)
    assert (ending(trigger("job", won=True)), ending(run_now("job"))) == ("skipped/window", "succeeded/finished")


def test_a_malformed_one_is_refused_where_it_is_declared():
    with pytest.raises(ImproperlyConfigured, match="window='10-6' must be like \"22:00-06:00\""):
        task(name="job", window="10-6")(lambda: 1)
