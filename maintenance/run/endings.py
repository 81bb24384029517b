"""Turns whatever ends a run into a named reason."""

from collections.abc import Mapping
from typing import NamedTuple

from maintenance.rules.brake import Brake
from maintenance.rules.options import Task
from maintenance.rules.progress import Progress
from maintenance.rules.result import Reason, Result, RetryLater, StopBatch
from maintenance.rules.state import State
from maintenance.store.claim import LockLost


class Ending(NamedTuple):
    """What a function or a batch returns to the runner."""

    reason: Reason
    error: BaseException | None = None
    served: bool = False  # Whether the work is done that the cron slot, nudges or interval asked for.
    progress: Progress | None = None  # The batch's new progress, if the end of the run changes it.
    backoffs: int | None = None  # If only items failed, the number of failures that sets the back-off, or 0 for none.
    error_rate: float | None = None  # Of the whole function run or pass, once it has finished.
    brake: Brake | None = None  # What the next run of a batch needs to know for the brake.
    still_waits: bool = False  # Whether the run only found that its pass must go on waiting for approval.


class Attempt(NamedTuple):
    result: Result
    state: State | None = None  # The task's state as last read, if the database was asked.


class RunStopped(BaseException):
    """Raised by check_in(). Not an Exception, so that a task's own handlers let it pass."""

    def __init__(self, reason: Reason, message: str = "") -> None:
        super().__init__(message or reason.value)
        self.reason = reason


class RunFailed(Exception):
    """A failure that the framework found, so a traceback would add nothing."""

    def __init__(self, message: str, reason: Reason = Reason.EXCEPTION) -> None:
        super().__init__(message)
        self.reason = reason


def reason_for(error: BaseException, interrupts: Mapping[type[BaseException], Reason]) -> Reason:
    if isinstance(error, RunStopped | RunFailed):
        return error.reason
    named = [(LockLost, Reason.LOCK_LOST), (StopBatch, Reason.STOPPED), (RetryLater, Reason.RETRY_LATER)]
    return next((reason for kind, reason in (*named, *interrupts.items()) if isinstance(error, kind)), Reason.EXCEPTION)


def too_long(task: Task) -> str:
    return f"One call lasted longer than the timeout of {task.timeout:g} s."
