"""Neither a clock change nor a late start costs a task one of its windows, or gives it one twice."""

from datetime import date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest

from maintenance.rules import admission, settle, window
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.state import RunOwner, State

DAY = 86400.0
# Their clocks change at 02:00, at 02:00 by half an hour, at midnight, and in the other half of the year.
ZONES = ["Europe/Berlin", "Australia/Lord_Howe", "America/Havana", "America/Santiago"]
# Each window, with a schedule under which it should be served exactly once each time it opens.
SCHEDULES = [
    ("03:00-04:00", {"at_least_every": DAY}),
    ("02:00-02:30", {"at_least_every": DAY}),
    ("23:30-00:30", {"at_least_every": DAY}),
    ("00:00-24:00", {"at_least_every": DAY}),
    ("sun 01:30-03:30", {"at_least_every": 7 * DAY}),
    ("mon-fri 22:00-06:00", {"at_least_every": DAY}),
    ("03:00-04:00", {"cron": "0 3 * * *"}),
    ("01:00-05:00", {"cron": "0 12 * * *"}),
]


def openings(task):
    """Each opening and closing in 2030. Every day is asked for by itself, so that windows which touch stay apart."""
    (declared,) = task.window
    for day in (date(2030, 1, 1) + timedelta(days=number) for number in range(365)):
        if day.weekday() in declared.days:
            only_today = (declared._replace(days=frozenset([day.weekday()])),)
            evening_before = datetime(day.year, day.month, day.day, tzinfo=ZoneInfo(task.timezone)).timestamp() - 7200
            opens = window.next_open(only_today, task.timezone, evening_before)
            yield opens, window.next_close(only_today, task.timezone, opens)


def runs_in(task, state, triggers, closes, random):
    count = 0
    for moment in triggers:
        state.now = max(state.now, moment)
        if state.now < closes and admission.decide(task, state).starts:
            took = random.uniform(0, 1200)  # A run may well outlast its window.
            slot = admission.owed_slot(task, state)
            owner = RunOwner(trigger="request", started=state.now, opened=state.now, slot=slot)
            outcome = settle.Outcome(result=Result(Status.SUCCEEDED, Reason.FINISHED), duration=took, served=True)
            vars(state).update(vars(settle.settle(task, state, owner, outcome, state.now + took, 0.0)))
            count += 1
    return count


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize(("hours", "schedule"), SCHEDULES, ids=str)
def test_each_window_is_served_once(zone, hours, schedule):
    task, random = Task(name="job", window=window.parse(hours), timezone=zone, **schedule), Random(f"{zone} {hours}")
    spans = list(openings(task))
    state = State(name="job", first_seen=spans[0][0] - 8 * DAY, now=0.0)
    served = {}
    for opens, closes in spans:
        # One to three triggers, often in the window's first or last seconds.
        moments = [opens + 1, closes - 2, *(random.uniform(opens, closes - 2) for _ in range(3))]
        triggers = sorted(random.sample(moments, random.randint(1, 3)))
        served[datetime.fromtimestamp(opens, ZoneInfo(zone))] = runs_in(task, state, triggers, closes, random)
    assert {opens: count for opens, count in served.items() if count != 1} == {}


def test_a_short_interval_still_repeats_within_a_window():
    windows, one_am = (
        window.parse(["01:00-09:00", "02:00-03:00"]),
        datetime.fromisoformat("2030-01-07 01:00Z").timestamp(),
    )
    for served_at in (one_am, one_am + 5400, one_am + 4 * 3600):
        assert window.interval_ends(windows, "UTC", served_at, served_at, 3600) == served_at + 3600
