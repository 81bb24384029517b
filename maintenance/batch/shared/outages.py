"""One outage breaker for all the workers of a pass. Only a failure writes to it."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from maintenance.batch.commit import Committer
from maintenance.batch.outages import Outages
from maintenance.batch.retries import Failure, Retries
from maintenance.batch.shared.leases import Leases
from maintenance.batch.sources.base import Source
from maintenance.rules.progress import Cursor, Progress
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.run.endings import RunStopped
from maintenance.store import jobs, ledger

# No worker reaches this limit. It is used in place of None, so that a quarantine still waits for a success.
_NEVER = 2**31
_POLL = 0.02
_LONGEST_WAIT = 10.0


class SharedOutages(Outages):
    def __init__(self, limit: int | None, source: Source, commits: Committer, retries: Retries, leases: Leases) -> None:
        super().__init__(limit, source, commits, retries)
        self._leases = leases
        self._failed_before_item = 0

    def before_item(self) -> int | None:
        limit, self._failed_before_item = super().before_item(), self._failed_in_this_run
        return limit if self._leases.split.alone else limit and _NEVER

    def after_item(self, failure: Failure | None, may_go_on: Callable[[], bool]) -> bool:
        """Count a failure across all workers. A worker that is alone after an outage acts as a single runner does."""
        if self._leases.split.alone:
            go_on = super().after_item(failure, may_go_on)
            self._leases.healthy = self._failed_in_this_run == self._failed_before_item and not self._outage
            return go_on
        if failure and (limit := self._limit_for(self._before_item)):
            self._count_failure(limit, may_go_on)
        return True

    @property
    def _failed_in_this_run(self) -> int:
        return self._commits.settled - self._commits.finished

    @property
    def _outage(self) -> bool:
        return self._commits.progress.breaker.outage

    def _look_from(self) -> Cursor:
        """Look ahead in the last free range. During an outage, no other worker takes items from it."""
        cursor, free = self._commits.progress.cursor, self._leases.split.free
        return cursor._replace(after=free[-1].after, end=free[-1].end) if free else cursor

    def _count_failure(self, limit: int, may_go_on: Callable[[], bool]) -> None:
        split = self._leases.claim.exchange(self._add_failure).split
        assert split
        if self._leases.worker in split.halted:
            raise RunStopped(Reason(split.halt))
        if split.in_a_row >= limit and self._nobody_succeeds(split.done_then, may_go_on):
            self._leases.task = self._leases.claim.exchange(partial(self._declare_outage, split.done_then))
            if self._leases.halt:
                raise RunStopped(self._leases.halt)
            if self._outage:
                self.tripped_at, self._leases.healthy = limit, False
                return
        # Others go on succeeding, so this is a stretch of bad items. Only the latest could start an outage.
        progress = self._commits.progress
        if len(waiting := progress.breaker.failed_in_a_row) >= 2 * limit:
            self._retries.quarantine_spent(waiting[:-limit])
            self._commits.save(progress._replace(breaker=progress.breaker._replace(failed_in_a_row=waiting[-limit:])))

    def _nobody_succeeds(self, done: int, may_go_on: Callable[[], bool]) -> bool:
        """Failures come faster than successes, so wait for the workers whose last item went well."""
        give_up_at = time.monotonic() + _LONGEST_WAIT
        while (task := self._read()).progress.counts.done == done:
            holding = {key for key, size in task.split.workers.items() if size} if task.split else ()
            busy = [each for each in task.workers if each.running and each.key in holding]
            if all(each.progress.breaker.failed_in_a_row for each in busy) or time.monotonic() > give_up_at:
                return True
            if not may_go_on():
                break
            time.sleep(_POLL)
        return False

    def _read(self) -> State:
        return jobs.read(self._leases.task.name)

    def _add_failure(self, state: State, own: Progress) -> tuple[State, Progress]:
        assert state.split
        return replace(state, split=state.split.failed(self._read().progress.counts.done)), own

    def _declare_outage(self, done: int, state: State, own: Progress) -> tuple[State, Progress]:
        """Stop the other workers and refund the failures, unless an item has succeeded since `done` was counted."""
        assert state.split
        if self._leases.worker in state.split.halted or self._read().progress.counts.done != done:
            return state, own
        whole = state.progress.breaker
        ledger.refund(state.name, (*whole.failed_in_a_row, *own.breaker.failed_in_a_row))
        breaker = whole._replace(failed_in_a_row=(), outage=True)
        split = state.split.halting(self._leases.worker, Reason.STOPPED.value)
        split = replace(split, alone=True, in_a_row=0, failure_already_counted=())
        progress = state.progress._replace(breaker=breaker)
        return replace(state, split=split, progress=progress), own._replace(breaker=breaker)
