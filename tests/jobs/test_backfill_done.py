"""A backfill is done only when its work is, and handles no row again unless a person says so."""

import pytest

from maintenance import Expect, run_now, task
from maintenance.store import finished
from maintenance.testing import run_task
from tests.admin.pages import act, confirm, staff, words
from tests.site.shop.models import Item
from tests.support.batches import declare, done
from tests.support.shortcuts import command, ending, later, live_through, make_items, status, trigger

pytestmark = pytest.mark.usefixtures("database")
DAY = 24 * 3600


def is_done():
    """The health and the migration's gate must agree."""
    by_gate = not finished.unfinished("job")
    assert (status("job")["health"] == "done") == by_gate
    return by_gate


def times_handled():
    return list(done().values())


def by_subject(subjects):
    def items(self):
        return Item.objects.filter(rank=self.run.subject)

    make_items(6)
    Item.objects.filter(pk__lte=3).update(rank=1)
    Item.objects.filter(pk__gt=3).update(rank=2)
    declare(items=items, options={"once": True, "for_each": lambda: subjects})


@pytest.mark.parametrize("atomic", [False, True])
def test_a_function_that_reports_failures_keeps_its_work_and_runs_again(atomic):
    make_items(1)
    failures = [99, 0]

    @task(name="job", once=True, atomic=atomic)
    def fill(run):
        Item.objects.update(done=1)
        run.report(processed=1, failed=failures.pop(0))

    result = trigger("job")
    assert (result.status, result.processed, result.items_failed) == ("failed", 1, 99)
    assert "not done" in result.error and times_handled() == [1] and not is_done()
    later(3600)
    trigger("job")
    assert is_done()


def test_it_is_not_done_before_for_each_has_returned_a_subject():
    by_subject(subjects := [])
    live_through(600, 60, "job")
    assert not is_done() and "has found no jobs to do yet" in status("job")["activity"]
    run_now("job")
    assert not is_done()
    subjects += [1, 2]
    live_through(120, 60, "job")
    assert is_done() and times_handled() == [1] * 6


@pytest.mark.parametrize("absence", [3600, 400 * DAY])
def test_a_subject_that_leaves_halfway_holds_it_up_and_goes_on_when_it_is_back(absence):
    by_subject(subjects := [1, 2])
    run_task("job/1", interrupt_after=1)
    subjects.remove(1)
    for _ in range(2):
        trigger("job")
        later(absence)
    assert times_handled() == [1, 0, 0, 1, 1, 1] and not is_done()
    subjects.append(1)
    trigger("job")
    assert times_handled() == [1] * 6 and is_done()


def test_forgetting_a_subject_that_has_left_for_good_lets_it_be_done():
    by_subject(subjects := [1, 2])
    run_task("job/1", interrupt_after=1)
    subjects.remove(1)
    trigger("job")
    assert "maintenance forget" in finished.unfinished("job")["job/1"]
    command("forget", "job/1")
    assert is_done()


@pytest.mark.parametrize("go_on", [("resume", "job"), ("run", "job")], ids=str)
def test_cancel_stops_it_and_keeps_its_place(go_on):
    make_items(5)
    declare(options={"once": True, "probability": 1})
    run_task("job", interrupt_after=2)
    assert "keeps its place" in command("cancel", "job").out
    live_through(600, 60, "job")
    assert times_handled() == [1, 1, 0, 0, 0] and not is_done()
    command(*go_on)
    trigger("job")
    assert times_handled() == [1] * 5 and is_done()


def test_cancel_stops_every_job_and_rewind_starts_the_open_ones_from_the_top():
    by_subject([1, 2])
    run_task("job/1", interrupt_after=1)
    command("cancel", "job")
    live_through(600, 60, "job")
    assert times_handled() == [1, 0, 0, 0, 0, 0]
    command("rewind", "job")
    trigger("job")
    assert times_handled() == [2, 1, 1, 1, 1, 1] and is_done()


def test_rewind_leaves_a_pause_that_a_person_asked_for():
    make_items(3)
    declare(options={"once": True})
    run_task("job", interrupt_after=1)
    for verb in ("pause", "cancel", "rewind"):
        command(verb, "job")
    assert status("job")["health"] == "paused"


def test_a_pass_that_fails_at_its_end_does_not_start_again():
    make_items(3)
    declare(options={"once": True, "expect": Expect(at_least=10)})
    assert ending(trigger("job")) == "failed/expectation"
    live_through(2 * 3600, 600, "job")
    assert times_handled() == [1] * 3 and status("job")["health"] == "failing" and finished.unfinished("job")


def test_forcing_it_runs_only_the_jobs_that_have_not_finished():
    by_subject([1, 2])
    run_now("job/1")
    run_now("job")
    assert times_handled() == [1] * 6 and is_done()


def test_a_stored_request_runs_only_the_jobs_that_have_not_finished():
    by_subject([1, 2])
    run_now("job/1")
    act(staff(is_superuser=True), "run", name="job")
    trigger("job")
    assert times_handled() == [1] * 6 and is_done()


@pytest.mark.parametrize("with_jobs", [False, True])
def test_the_command_repeats_it_only_when_told_yes(with_jobs):
    if with_jobs:
        by_subject([1, 2])
    else:
        make_items(6)
        declare(options={"once": True})
    command("run", "job")
    assert "--yes" in command("run", "job").err
    command("run", "job", "--queue")
    trigger("job")
    assert times_handled() == [1] * 6
    command("run", "job", "--yes")
    assert times_handled() == [2] * 6


def test_the_admin_asks_before_it_repeats_it():
    make_items(2)
    declare(options={"once": True})
    trigger("job")
    boss = staff(is_superuser=True)
    question = act(boss, "run", name="job", confirmed=False)
    trigger("job")
    assert "handles every row again" in words(question) and times_handled() == [1, 1]
    confirm(boss, question)
    trigger("job")
    assert times_handled() == [2, 2]
