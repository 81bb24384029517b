"""A failure that people should see, although it is not yet a problem of the task's health and raises no alert."""

from enum import StrEnum

from maintenance.rules.options import Task
from maintenance.rules.state import State


class Setback(StrEnum):
    """The worse one comes first."""

    LAST_RUN_FAILED = "last_run_failed"
    ITEMS_FAILED = "items_failed"


def of(task: Task, state: State) -> Setback | None:
    """A pause hides no setback. A batch's failed items count until they succeed or are dismissed."""
    if not task.enabled or state.left_at:
        return None
    if state.consecutive_failures:
        return Setback.LAST_RUN_FAILED
    items_failed = state.retry_at is not None if task.is_batch else state.last_items_failed
    return Setback.ITEMS_FAILED if items_failed else None
