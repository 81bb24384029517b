"""maintenance.testing, in one line for each case."""

from datetime import UTC, date, datetime, timedelta

import freezegun
import pytest
import time_machine
from django.utils import timezone

from maintenance import Expect, UnknownTask, run_now, task
from maintenance.testing import run_due, run_task, travel
from tests.support.batches import declare, done
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending, endings, fail, make_items, status

pytestmark = pytest.mark.usefixtures("database")


def test_a_task_is_run_by_its_class_or_function():
    make_items(2)
    assert run_task(declare(), raise_errors=True).processed == 2
    assert run_task(task(name="one")(lambda: 7)).processed == 7
    with pytest.raises(UnknownTask, match="fail is not a task"):
        run_task(fail)
    task(name="a")(fail)
    task(name="b")(fail)
    with pytest.raises(UnknownTask, match="a, b"):
        run_task(fail)


def test_the_tasks_own_exception_is_raised_once_the_run_is_recorded():
    task(name="job")(fail)
    with pytest.raises(ValueError, match="boom") as caught:
        run_task(fail, raise_errors=True)
    assert (caught.traceback[-1].name, endings("job")) == ("fail", ["failed/exception"])


@pytest.mark.parametrize("bad", [{3}, {1, 2, 3}])
@pytest.mark.parametrize("paged", [False, True])
def test_an_items_own_exception_is_raised(bad, paged):
    make_items(3, bad=bad)
    with pytest.raises(ValueError, match="bad item 3"):
        run_task(declare(paged=paged), raise_errors=True)
    assert sum(done().values()) == 3 - len(bad)


def test_a_missed_expectation_is_raised_too():
    with pytest.raises(AssertionError, match="Expected at least 2"):
        run_task(task(name="job", expect=Expect(at_least=2))(lambda: 1), raise_errors=True)


@pytest.mark.parametrize("moment", [datetime(2040, 5, 6, 7, tzinfo=UTC), "2001-05-06 07:00", date(2040, 5, 6)])
def test_travel_goes_to_a_moment(moment):
    task(name="job", at_least_every="1h")(lambda: 1)
    with travel(moment), travel("61m"):
        assert "job" in run_due()
        assert status("job")["last_run"].startswith(str(moment)[:10])


@on_all_databases
@pytest.mark.parametrize("year", [2001, 2040])
@pytest.mark.parametrize("move", [lambda to: time_machine.travel(to, tick=False), freezegun.freeze_time])
def test_the_clock_follows_time_machine_and_freezegun(move, year):
    seen, evening = [], datetime(year, 5, 6, 22, tzinfo=UTC)

    @task(name="job", cron="03:00", timezone="UTC")
    def job(run):
        seen.append((run.scheduled_for, timezone.now(), status("job")["running"]))

    with move(evening):
        assert "job" not in run_due()
    with move(night := evening + timedelta(hours=5)):
        assert ending(run_due()["job"]) == "succeeded/finished"
        assert (seen, status("job")["last_run"]) == ([(night, night, True)], night.isoformat())
    run_now("job")
    assert abs(datetime.fromisoformat(status("job")["last_run"]) - timezone.now()) < timedelta(minutes=1)
