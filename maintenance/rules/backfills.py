"""When a task with once=True has done its work."""

from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result
from maintenance.rules.state import State


def finished_at(task: Task, state: State, result: Result, *, served: bool, now: float) -> float | None:
    """Return the value to store after a run with this result."""
    if not task.once:
        return state.finished_at
    # A batch keeps its failed items and retries them one by one, but a function can only be run again.
    if result.items_failed and not task.is_batch:
        return None
    if result.reason is Reason.CONDITION:
        return None if task.opens_round else state.finished_at
    return (state.finished_at or now) if served else state.finished_at


def would_repeat(task: Task, state: State) -> bool:
    """Whether a forced run would handle again the rows that this task or job has handled already."""
    return task.once and bool(state.finished_at) and not state.progress.open
