"""How a run ends."""

from collections.abc import Mapping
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
    WINDOW = "window"
    THROTTLED = "throttled"
    CANCELLED = "cancelled"
    ALL_LEASED = "all_leased"
    POSTPONED = "postponed"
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
    COPY = "copy"
    NEEDS_APPROVAL = "needs_approval"


@dataclass(frozen=True)
class Result:
    """The result of one attempt to run a task."""

    status: Status
    reason: Reason
    processed: int = 0
    items_failed: int = 0
    error: str = ""


def continued(earlier: Result | None, later: Result) -> Result:
    """Add up the results of two successive runs of one job."""
    if earlier is None:
        return later
    last = earlier if later.reason is Reason.NOT_DUE else later
    processed, failed = earlier.processed + later.processed, earlier.items_failed + later.items_failed
    return Result(last.status, last.reason, processed, failed, later.error or earlier.error)


def combined(results: Mapping[str, Result]) -> Result:
    """Combine the results of a task's jobs into one, which has the worst ending and the sums of the counts."""
    if len(results) < 2:
        return next(iter(results.values()), Result(Status.IDLE, Reason.NOTHING_TO_DO))
    name, worst = min(results.items(), key=lambda pair: _rank(pair[1]))
    processed, failed = (sum(getattr(each, key) for each in results.values()) for key in ("processed", "items_failed"))
    return Result(worst.status, worst.reason, processed, failed, worst.error and f"{name}: {worst.error}")


def _rank(result: Result) -> int:
    order = (Status.FAILED, Reason.NEEDS_APPROVAL, Status.PARTIAL, Status.SUCCEEDED, Status.IDLE, Status.SKIPPED)
    return order.index(result.reason if result.reason is Reason.NEEDS_APPROVAL else result.status)


def status_of(reason: Reason) -> Status:
    """The status of a run that started and ended for this reason."""
    match reason:
        case Reason.FINISHED | Reason.DRAINED:
            return Status.SUCCEEDED
        case Reason.NOTHING_TO_DO | Reason.CONDITION:
            return Status.IDLE
        case Reason.BUDGET | Reason.MAX_ITEMS | Reason.STOPPED | Reason.PAUSED | Reason.SHUTDOWN:
            return Status.PARTIAL
        case Reason.WINDOW | Reason.THROTTLED | Reason.CANCELLED | Reason.ALL_LEASED | Reason.POSTPONED:
            return Status.PARTIAL
        case Reason.NEEDS_APPROVAL:
            return Status.SKIPPED
        case _:
            return Status.FAILED


class StopBatch(Exception):
    """Ends the run quietly, to go on in 30 seconds or more. The item is not charged."""


class RetryLater(Exception):
    """A known outage: the run fails and backs off. The item is not charged."""
