"""The scan of one worker among several, which goes from range to range."""

import time
from collections.abc import Callable
from typing import Any

from maintenance.batch.exits import Exits
from maintenance.batch.retries import EarlierError
from maintenance.batch.scan import Scan
from maintenance.batch.shared.leases import Leases
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules.ranges import Split
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.store import jobs
from maintenance.store.shares import Share

_RANGES_TO_WAIT = 6  # An idle worker waits as long as this many ranges take, in case a slow worker hands items back.
_POLLS_PER_RANGE = 20


class RangeExits(Exits):
    """Adds the end of a worker's range. That exit is reported as ALL_LEASED, and does not end the run."""

    leases: Leases

    def room(self, share: float) -> float:
        return min(super().room(share), self.leases.room)

    def reached(self, share: float = 1.0) -> Reason | None:
        return super().reached(share) or (Reason.ALL_LEASED if self.leases.overdue or self.leases.room <= 0 else None)


class RangeScan(Scan):
    leases: Leases
    _watched: State  # The task's state when a worker that waits last read it.

    def _without_failed(self, items: list[Any]) -> list[Any]:
        """Another worker's retry may have done an item, and removed its entry, since the page was read."""
        fresh, source = super()._without_failed(items), self._source
        if not (fresh and self._retries.had_entries):
            return fresh
        assert isinstance(source, QuerySetSource)
        wanted = [str(source.position(item)) for item in fresh]
        cursor = self._commits.progress.cursor._replace(end=source.position(items[-1]))
        again = {str(source.position(row)): row for rows in source.ranges(cursor) for row in rows}
        return [again[position] for position in wanted if position in again]

    def new_items(self, share: float) -> Reason | None:
        """Scan one range after another. Only the worker that ends the pass returns None."""
        leases, commits = self.leases, self._commits
        while True:
            leases.next_range(share, self.size.items if commits.paged else 1)
            if leases.closes:
                return self._wait_to_close()
            if not leases.holds:
                if stop := leases.halt or self._wait_for_range(share):
                    return stop
                continue
            done = commits.done
            stop = self.to_cursors_end(share)
            leases.range_ended(drained=stop is None)
            self._exits.made_progress = self._exits.made_progress or stop is None
            if commits.paged and commits.done > done and not commits.progress.breaker.done_ahead:
                leases.healthy = not commits.progress.breaker.outage
            if stop not in (None, Reason.ALL_LEASED) or self._outages.tripped_at:
                leases.hand_back()
                if not leases.split.drained:  # A limit that is reached at the last item ends nothing.
                    return stop or Reason.TOO_MANY_ERRORS

    def failed_items(self) -> Reason | None:
        """Retry the failed items, unless another worker is doing so."""
        leases = self.leases
        leases.take_retries()
        if not leases.holds:
            spent = leases.allowance(leases.split, 1.0) <= 0
            return Reason.MAX_ITEMS if spent else None
        stop = super().failed_items()
        leases.hand_back()
        return Reason.MAX_ITEMS if stop is Reason.ALL_LEASED else stop

    def _wait_for_range(self, share: float) -> Reason | None:
        """Wait until it is worth asking for a range again, and return None. Or return why the run ends."""
        leases, give_up_at = self.leases, time.monotonic() + _RANGES_TO_WAIT * self.leases.seconds

        def verdict(split: Split) -> Reason | bool:
            allowed = leases.allowance(split, share) > 0
            braked = leases.allowed.room(self._watched) <= 0 and not leases.allowed.may_be_judged(self._watched, split)
            same_order = leases.task.progress.cursor.order == self._source.order
            if (
                leases.worker in split.halted
                or (split.drained and not split.closer)
                or (split.free and allowed and same_order and not braked)
            ):
                return True
            if split.free and not allowed and (share < 1 or not any(split.workers.values())):
                return Reason.MAX_ITEMS
            # A worker can hand items back only if it holds several. Any worker may leave some of max_items unused.
            worth_waiting = any(
                size > (0 if split.free else 1) for key, size in split.workers.items() if key != split.retrier
            )
            return False if worth_waiting and time.monotonic() < give_up_at else Reason.ALL_LEASED

        return self._wait(verdict)

    def _wait_to_close(self) -> Reason | None:
        """Wait for the other workers to leave, so that this run's result is the last of the pass."""
        leases = self.leases
        if leases.split.others(leases.worker) and (stop := self._wait(lambda split: not split.others(leases.worker))):
            return stop
        leases.take_counts()
        if leases.split.cancelled:
            return Reason.CANCELLED
        counts = self._commits.progress.counts
        if counts.failed and not counts.done and not self._run.last_error and not self._commits.settled:
            self._run.last_error = EarlierError(leases.task.last_error)
        return self.partly_deleted_rows()

    def _wait(self, verdict: Callable[[Split], Reason | bool]) -> Reason | None:
        """Watch the pass, reaping dead workers, until `verdict` is true or a reason to end the run."""
        self._exits.made_progress = True  # The budget must be able to end the wait.
        while not (found := verdict(self._read_split())):
            stop = self._exits.reached()
            if stop and stop is not Reason.MAX_ITEMS:
                return stop
            time.sleep(self.leases.seconds / _POLLS_PER_RANGE)
        return found if isinstance(found, Reason) else None

    def _read_split(self) -> Split:
        state = jobs.read(self._run.task.name)
        self._watched = Share.reap(self._run.task, state) if state.split else state
        return self._watched.split or Split()
