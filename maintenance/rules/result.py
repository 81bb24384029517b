"""How a run ends."""

from dataclasses import dataclass
from enum import StrEnum


class Status(StrEnum):
    SUCCEEDED = "succeeded"
    IDLE = "idle"
    PARTIAL = "partial"
    FAILED = "failed"
    SKIPPED = "skipped"


class Reason(StrEnum):
    FINISHED = "finished"
    DRAINED = "drained"
    NOTHING_TO_DO = "nothing_to_do"
    CONDITION = "condition"
    BUDGET = "budget"
    MAX_ITEMS = "max_items"
    STOPPED = "stopped"
    PAUSED = "paused"
    SHUTDOWN = "shutdown"
    EXCEPTION = "exception"
    TOO_MANY_ERRORS = "too_many_errors"
    RETRY_LATER = "retry_later"
    EXPECTATION = "expectation"
    TIMEOUT = "timeout"
    LOCK_LOST = "lock_lost"
    ABANDONED = "abandoned"
    LOCKED = "locked"
    NOT_DUE = "not_due"
    DISABLED = "disabled"


@dataclass(frozen=True)
class Result:
    """What one attempt to run a task came to."""

    status: Status
    reason: Reason
    processed: int = 0
    items_failed: int = 0
    error: str = ""


def status_of(reason: Reason) -> Status:
    """The status of a run that started and ended for this reason."""
    match reason:
        case Reason.FINISHED | Reason.DRAINED:
            return Status.SUCCEEDED
        case Reason.NOTHING_TO_DO | Reason.CONDITION:
            return Status.IDLE
        case Reason.BUDGET | Reason.MAX_ITEMS | Reason.STOPPED | Reason.PAUSED | Reason.SHUTDOWN:
            return Status.PARTIAL
        case _:
            return Status.FAILED


class StopBatch(Exception):
    """Ends the run quietly, to go on in 30 seconds or more. The item is not charged."""


class RetryLater(Exception):
    """A known outage: the run fails and backs off. The item is not charged."""
