"""Turns whatever ends a run into a named reason."""

from collections.abc import Mapping

from maintenance.declare.batch import RetryLater, StopBatch
from maintenance.rules.options import Options
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import State
from maintenance.store import clock, database
from maintenance.store.claim import LockLost, end


class RunStopped(BaseException):
    """Raised by check_in(). Not an Exception, so that a task's own handlers let it pass."""

    def __init__(self, reason: Reason, message: str = "") -> None:
        super().__init__(message or reason.value)
        self.reason = reason


class RunFailed(Exception):
    """A failure that the framework found, so a traceback would add nothing."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def reason_for(error: BaseException, interrupts: Mapping[type[BaseException], Reason]) -> Reason:
    if isinstance(error, RunStopped | RunFailed):
        return error.reason
    named: dict[type[BaseException], Reason] = {
        LockLost: Reason.LOCK_LOST,
        StopBatch: Reason.STOPPED,
        RetryLater: Reason.RETRY_LATER,
        **interrupts,
    }
    return next((reason for kind, reason in named.items() if isinstance(error, kind)), Reason.EXCEPTION)


def ends_the_run(error: BaseException, interrupts: Mapping[type[BaseException], Reason]) -> bool:
    """Whether an exception from an item's handler is about the run, and so is not charged to the item."""
    return reason_for(error, interrupts) is not Reason.EXCEPTION or database.is_outage(error)


def too_long(task: Options) -> str:
    return f"One call lasted longer than the timeout of {task.timeout:g} s."


def cut_off(task: Options, state: State, reason: Reason, message: str) -> State | None:
    """End someone else's run. None if the state has changed since it was read."""
    if state.holder is None:
        return None
    last_alive = state.held_until - task.lease if state.lapsed else clock.now()
    outcome = Outcome(
        result=Result(Status.FAILED, reason, error=message), duration=max(0.0, last_alive - state.holder.started)
    )
    return end(task, state, state.holder, outcome, impatient=True)
