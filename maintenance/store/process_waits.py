"""Records that a due run waits for an isolated process or a web thread, and whether the wait cost it a scheduled run.

Health reads both, so that an alert blames the limit on runs and not a lack of traffic.
"""

from django.db.models import Q

from maintenance.models import Control
from maintenance.rules import calendar, window
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import controls, database, turns
from maintenance.store.database import retry_on_conflict


def since(state: State) -> float:
    """Return when the current wait began, which is now for a run that has not had to wait yet."""
    if state.waits_for_process and state.process_wanted_at:
        return max(state.process_wanted_at, state.pause_changed_at)
    return state.now


@retry_on_conflict
def begin(state: State) -> None:
    """Record that the run found no room. Only the first such attempt writes anything."""
    if not state.waits_for_process:
        row = database.rows(Control).filter(name=state.name, process_wanted_at=state.process_wanted_at)
        row.update(process_wanted_at=state.now, **controls.CHANGED)


@retry_on_conflict
def keep_turn(job: State) -> None:
    """Put a job that found no room back at the front of its task's line, as if its turn had not been taken."""
    in_line = database.rows(Control).filter(name=job.name, ready_at__isnull=False)
    in_line.update(last_turn=job.last_run, ready_at=job.last_run or 0.0)


@retry_on_conflict
def score(task: Task, state: State) -> None:
    """Score a run for rules/missed_slots.py. `state` is the one that was read just before the run started."""
    if task.is_job:
        return  # Each round scores its jobs, in turns.score_round().
    missed = _missed_a_run(task, state)
    # The later runs of a pass are not scheduled runs of their own, so they do not lower the score.
    if missed or (state.missed_slots and not state.progress.open):
        this_row = Q(name=state.name)
        turns.score(database.rows(Control).filter(this_row), missed=this_row if missed else ~this_row)


def _missed_a_run(task: Task, state: State) -> bool:
    """Whether another cron slot came, or a whole interval passed, while the run waited."""
    if not state.waits_for_process:
        return False
    began = since(state)
    if task.cron and calendar.next_slot(task.cron, task.timezone, began) <= state.now:
        return True
    waited = window.seconds_open(task.window, task.timezone, began, state.now)
    return bool(task.at_least_every and waited >= task.at_least_every)
