"""The record of a run that has passed its timeout and is still inside its task's code."""

import sys
import traceback

from maintenance import text
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.run.endings import too_long


def outcome(task: Task, thread: int, duration: float, item: str) -> Outcome:
    """Return a timeout whose traceback shows where the run's thread is now."""
    return Outcome(
        result=Result(Status.FAILED, Reason.TIMEOUT, error=too_long(task)),
        duration=duration,
        traceback=stack_of(thread),
        hung=True,
        suspect=item,
    )


def stack_of(thread: int) -> str:
    frame = sys._current_frames().get(thread)
    return text.block("".join(traceback.format_stack(frame))) if frame else ""
