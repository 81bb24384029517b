from collections import Counter
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from maintenance.rules import admission, calendar
from maintenance.rules.options import Task
from maintenance.rules.settle import served
from maintenance.rules.state import RunOwner, State

CHANGES = [
    ("Europe/Berlin", "30 2 * * *", date(2026, 3, 29)),
    ("Europe/Berlin", "30 2 * * *", date(2026, 10, 25)),
    ("America/New_York", "30 2 * * *", date(2026, 3, 8)),
    ("America/New_York", "30 1 * * *", date(2026, 11, 1)),
    ("Australia/Lord_Howe", "15 2 * * *", date(2026, 10, 4)),
    ("Australia/Lord_Howe", "45 1 * * *", date(2026, 4, 5)),
    ("America/Santiago", "@daily", date(2026, 9, 6)),
    ("America/Santiago", "30 23 * * *", date(2026, 4, 4)),
]


def slots_served(task, start, end, step=300):
    state, slots = State(name="job", first_seen=start, now=start), []
    while state.now < end:
        state.now += step
        # Forced runs in between restart the calendar from odd moments, such as the repeated hour.
        slot = admission.owed_slot(task, state)
        assert admission.decide(task, state).starts == (slot is not None)
        slots += [slot] if slot else []
        vars(state).update(served(RunOwner(trigger="", started=state.now, opened=state.now, slot=slot), state.now))
    return slots


@pytest.mark.parametrize(("zone", "cron", "day"), CHANGES)
def test_a_daily_task_fires_once_a_day_across_a_clock_change(zone, cron, day):
    start = datetime.combine(day - timedelta(days=2), datetime.min.time(), ZoneInfo(zone)).timestamp() - 60
    slots = slots_served(Task(name="job", cron=cron, timezone=zone), start, start + 5 * 86400 - 7200)
    days = Counter(datetime.fromtimestamp(slot, ZoneInfo(zone)).date() for slot in slots)
    assert [days[day + timedelta(days=offset)] for offset in (-2, -1, 0, 1)] == [1, 1, 1, 1]


@pytest.mark.parametrize(("zone", "_", "day"), CHANGES[:4])
def test_an_hourly_task_fires_every_real_hour_across_a_clock_change(zone, _, day):
    start = datetime.combine(day - timedelta(days=1), datetime.min.time(), UTC).timestamp()
    slots = slots_served(Task(name="job", cron="@hourly", timezone=zone), start, start + 48 * 3600)
    assert slots == [start + hour * 3600 for hour in range(1, 49)]


def test_a_long_outage_collapses_into_the_latest_slot():
    start = datetime(2020, 1, 1, 0, 0, 30, tzinfo=UTC).timestamp()
    now = start + 2000 * 86400
    assert calendar.latest_slot("* * * * *", "UTC", start, now) == now - 30
    assert calendar.latest_slot("@yearly", "UTC", start, now) == datetime(2025, 1, 1, tzinfo=UTC).timestamp()
    assert calendar.latest_slot("@yearly", "UTC", start, start + 86400) is None
