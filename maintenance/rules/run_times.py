"""The times that a task is given: `run.scheduled_for`, `run.last_success` and its period."""

from typing import NamedTuple

from maintenance.rules import calendar
from maintenance.rules.options import Task
from maintenance.rules.periods import Period
from maintenance.rules.state import State


class RunTimes(NamedTuple):
    scheduled_for: float | None
    last_success: float | None
    period: Period | None = None  # None if the task has not read it.


def pass_opened_at(task: Task, state: State) -> float:
    """Return when the pass began that a run which starts now would work on."""
    return state.progress.started if task.is_batch and state.progress.open else state.now


def scheduled_for(task: Task, owed_slot: float | None, opened_at: float) -> float | None:
    """Return the slot that a run serves. A run that owes none gets the latest slot before its pass was opened.

    The task only sees that latest slot. It is not stored as owed, so it has no effect on the schedule.
    """
    if owed_slot or not task.cron:
        return owed_slot
    return calendar.latest_slot(task.cron, task.timezone, 0.0, opened_at)
