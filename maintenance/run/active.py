"""A run in progress."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from maintenance import text
from maintenance.rules import expect, run_times
from maintenance.rules.backlog import Backlog
from maintenance.rules.result import Reason, Result, Status, StopBatch, status_of
from maintenance.rules.run_times import RunTimes
from maintenance.rules.settle import Outcome
from maintenance.rules.state import PutOffBy
from maintenance.run.endings import Ending, RunFailed
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.outputs import Outputs
from maintenance.run.periods import RunPeriod
from maintenance.run.request import RunRequest
from maintenance.store import database
from maintenance.store.claim import Claim
from maintenance.store.vendors.base import Fault, NoDiskWait


@dataclass
class Effects:
    """What a task has reported. Inside a fenced transaction, it counts only if that commits."""

    processed: int = 0
    failed: int = 0
    notices: list[Callable[[], None]] = field(default_factory=list)  # The next commit writes these.
    deletes: dict[str, int] = field(default_factory=dict)  # How many rows a purge has deleted, by model label.
    blocked: int = 0  # How many rows a purge has passed over because they are protected.
    no_disk_wait: NoDiskWait = NoDiskWait.NEVER  # Set if nobody could notice the loss of this transaction.

    def add_deletes(self, counts: Mapping[str, int]) -> None:
        for label, count in counts.items():
            if count:
                self.deletes[label] = self.deletes.get(label, 0) + count

    def plus(self, later: "Effects") -> "Effects":
        """Return the sums of the counts. Notices are left out, because the commit that adds them up writes those."""
        total = Effects(self.processed + later.processed, self.failed + later.failed, deletes=dict(self.deletes))
        total.blocked = self.blocked + later.blocked
        total.add_deletes(later.deletes)
        return total


class ActiveRun:
    def __init__(self, request: RunRequest, claim: Claim, heartbeat: Heartbeat) -> None:
        self.task, self.request, self.claim, self.heartbeat = claim.task, request, claim, heartbeat
        self.state_at_start = replace(claim.state)
        self.alias = database.alias()
        self.in_test = database.in_transaction()
        self.period = RunPeriod(claim, from_test_helper=request.from_test_helper)
        self.began = time.monotonic()
        self.effects = Effects()
        self.counters: dict[str, float] = {}  # These measure costs, so a rollback does not undo them.
        self.outputs = Outputs(exclusive=self.task.lock)
        self.throttle_reason = ""  # The reason that a throttle gave for holding the run.
        self.put_off_by: PutOffBy | None = None
        self.measured_backlog = False
        self.backlog: Backlog | None = None
        self.printed = ""  # The output of a management command that the task wraps.
        self.last_error: BaseException | None = None  # From an item or a callback. The run went on after it.

    @cached_property
    def scheduled_for(self) -> float | None:
        """It is worked out only when asked for, because finding the latest slot means searching the calendar."""
        return run_times.scheduled_for(self.task, self.claim.owner.slot, self.claim.owner.opened)

    @property
    def times(self) -> RunTimes:
        return RunTimes(self.scheduled_for, self.state_at_start.last_complete_pass_at, self.period.known())

    def judge(self, reason: Reason, processed: int, failed: int, *, approved: bool = False) -> float:
        """Raise RunFailed if a finished function or pass misses the task's `expect`. Returns its error rate."""
        self.outputs.seal()
        result = Result(status_of(reason), reason, processed, failed)
        if message := expect.miss(self.task.expect, result, approved=approved):
            raise RunFailed(message, Reason.EXPECTATION)
        return expect.error_rate(processed, failed)

    def outcome(self, ending: Ending) -> Outcome:
        status = status_of(ending.reason)
        cause = ending.error if ending.error and status is Status.FAILED else self.last_error
        message = text.describe(cause) if cause else ""
        if isinstance(cause, RunFailed):
            message, cause = text.line(cause), self.last_error
        stopped_at_once = isinstance(ending.error, StopBatch) and not self.effects.processed
        return Outcome(
            result=Result(status, ending.reason, self.effects.processed, self.effects.failed, message),
            duration=time.monotonic() - self.began,
            traceback=text.trace(cause) if cause else "",
            exception=cause if cause is ending.error else None,
            output=text.block(self.printed),
            counters=self.counters,
            deletes=self.effects.deletes,
            blocked=self.effects.blocked,
            start_up=self.began - self.request.moved_at if self.request.moved_at else 0.0,
            served=ending.served,
            progress=ending.progress,
            throttle_reason=self.throttle_reason,
            backoffs=ending.backoffs,
            put_off_by=self.put_off_by or (PutOffBy.TASK if stopped_at_once else None),
            measured_backlog=self.measured_backlog,
            backlog=self.backlog,
            lost_database=ending.error is not None and database.fault(ending.error) is Fault.LOST,
            error_rate=ending.error_rate,
        )
