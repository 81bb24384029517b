"""The time left of a pass that works for two seconds in every twenty."""

import pytest

from maintenance.rules import time_left
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.progress import Counts, Progress
from maintenance.rules.state import RunOwner, State

START, WORK, CYCLE, RATE = 1000.0, 2.0, 20.0, 500


def state_at(elapsed, total, trigger="request"):
    slices, into = divmod(elapsed, CYCLE)
    running, in_slice = into < WORK, round(min(into, WORK) * RATE)
    counts = Counts(done=int(slices * WORK * RATE) + in_slice, run_done=in_slice * running)
    progress = Progress(open=True, started=START, counts=counts, total=total)
    state = State(name="job", first_seen=0, now=START + elapsed, progress=progress)
    if ended := slices + (not running):
        state.last_run, state.last_duration, state.last_reason = START + (ended - 1) * CYCLE, WORK, "budget"
        state.cooldown_until = START + ended * CYCLE
    if running:
        state.lease_until, state.owner = state.now + 30, RunOwner(trigger=trigger, started=START + slices * CYCLE)
    return state


@pytest.mark.parametrize("total", [10_500, 19_900, 100_100])
def test_it_is_true_at_any_moment_from_the_end_of_the_first_slice(total):
    slices, rest = divmod(total, WORK * RATE)
    end = slices * CYCLE + rest / RATE
    for tenths in range(int(WORK * 10), int(end * 10)):
        left = time_left.outlook(Task(name="job"), state_at(tenths / 10, total)).seconds_left
        assert left == pytest.approx(end - tenths / 10, abs=0.01)


@pytest.mark.parametrize(("name", "trigger"), [("job", "schedule"), ("job", "command"), ("job/1", "request")])
def test_where_no_cooldown_follows_it_is_the_average_so_far(name, trigger):
    assert time_left.outlook(Task(name="job").as_job(JobId.parse(name)), state_at(21, 3000, trigger)).seconds_left == 21


def test_a_last_slice_that_is_slower_than_the_others_still_has_time_left():
    state = state_at(21, 1600)
    state.now += 4
    assert time_left.outlook(Task(name="job"), state).seconds_left == 1


def test_a_slices_slow_first_item_does_not_set_the_pace():
    state = state_at(20 + 1 / RATE, 10_500)
    state.now += 0.5
    assert time_left.outlook(Task(name="job"), state).seconds_left == pytest.approx(180.5, abs=0.01)
