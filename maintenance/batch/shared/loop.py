"""The batch loop of one worker among several: its scan goes from range to range, and the last one out ends the pass."""

import time
from collections.abc import Callable
from typing import Any

from maintenance.batch.exits import Exits
from maintenance.batch.loop import Loop
from maintenance.batch.retries import EarlierError
from maintenance.batch.scan import Scan
from maintenance.batch.shared.leases import Leases
from maintenance.batch.shared.outages import SharedOutages
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules import backlog
from maintenance.rules.progress import Cursor
from maintenance.rules.ranges import Split
from maintenance.rules.result import Reason
from maintenance.run.window_and_throttle import WindowAndThrottle
from maintenance.store import jobs, shares

_LINGER = 6  # how many ranges' time an idle worker waits for a straggler to hand some back
_POLLS_PER_RANGE = 20


class _RangeExits(Exits):
    """ALL_LEASED from here ends only the range."""

    leases: Leases

    def room(self, share: float) -> float:
        return min(super().room(share), self.leases.room)

    def reached(self, share: float = 1.0) -> Reason | None:
        return super().reached(share) or (Reason.ALL_LEASED if self.leases.overdue or self.leases.room <= 0 else None)


class _RangeScan(Scan):
    def _unledgered(self, items: list[Any]) -> list[Any]:
        """Another worker's retry may have done an item, and removed its entry, since the page was read."""
        fresh, source = super()._unledgered(items), self._source
        if not (fresh and self._retries.had_entries):
            return fresh
        assert isinstance(source, QuerySetSource)
        wanted = [str(source.position(item)) for item in fresh]
        cursor = self._commits.progress.cursor._replace(end=source.position(items[-1]))
        again = {str(source.position(row)): row for rows in source.ranges(cursor) for row in rows}
        return [again[position] for position in wanted if position in again]


class SharedLoop(Loop):
    def _equip(self, holds: WindowAndThrottle) -> None:
        run, limits, source, commits, retries = self._run, self._limits, self._source, self._commits, self._retries
        assert isinstance(source, QuerySetSource)
        self._leases = Leases(run, limits, source, commits)
        self._outages = SharedOutages(limits.max_consecutive_errors, source, commits, retries, self._leases)
        self._exits = _RangeExits(run, holds, limits, commits, self._outages, run.request.budget)
        self._exits.leases = self._leases
        self._items = _RangeScan(run, limits, source, commits, retries, self._outages, self._exits)
        self._done_before = self._leases.task.progress.counts.done
        self._had_company = bool(self._leases.split.others(self._leases.worker))
        run.outputs.mid_pass = True

    def _count_backlog(self) -> backlog.Count | None:
        """A worker's cursor covers only its own range, so all of items() is counted instead."""
        return self._source.backlog(self._leases.task.progress._replace(cursor=Cursor()))

    def _open_pass(self) -> bool:
        return True  # it opens when a worker takes the first range

    def _scan(self, share: float) -> Reason | None:
        """None only for the worker that ends the pass."""
        leases, commits = self._leases, self._commits
        while True:
            leases.next_range(share, self._items.size.items if commits.paged else 1)
            if leases.closes:
                return self._wait_to_close()
            if not leases.holds:
                if stop := leases.halt or self._wait_for_range(share):
                    return stop
                continue
            done = commits.done
            stop = self._items.new_items(share)
            leases.range_ended(drained=stop is None)
            self._exits.moved = self._exits.moved or stop is None
            if commits.paged and commits.done > done and not commits.progress.breaker.done_ahead:
                leases.healthy = not commits.progress.breaker.outage
            if stop not in (None, Reason.ALL_LEASED) or self._outages.tripped_at:
                leases.hand_back()
                if not leases.split.drained:  # a limit that is reached at the last item ends nothing
                    return stop or Reason.TOO_MANY_ERRORS

    def _retry(self) -> Reason | None:
        leases = self._leases
        leases.take_retries()
        if not leases.holds:
            spent = leases.allowance(leases.split, 1.0) <= 0
            return Reason.MAX_ITEMS if spent else None
        stop = self._items.failed_items()
        leases.hand_back()
        return Reason.MAX_ITEMS if stop is Reason.ALL_LEASED else stop

    def _wait_for_range(self, share: float) -> Reason | None:
        """Returns why the run ends, or None once it is worth asking again."""
        leases, give_up_at = self._leases, time.monotonic() + _LINGER * self._leases.seconds

        def verdict(split: Split) -> Reason | bool:
            allowed, ours = leases.allowance(split, share) > 0, leases.task.progress.cursor.order == self._source.order
            if (
                leases.worker in split.halted
                or (split.drained and not split.closer)
                or (split.free and allowed and ours)
            ):
                return True
            if split.free and not allowed and (share < 1 or not any(split.workers.values())):
                return Reason.MAX_ITEMS
            # Only a range of several items can be shared further, but any may leave some of max_items unused.
            hopeful = any(
                size > (0 if split.free else 1) for key, size in split.workers.items() if key != split.retrier
            )
            return False if hopeful and time.monotonic() < give_up_at else Reason.ALL_LEASED

        return self._wait(verdict)

    def _wait_to_close(self) -> Reason | None:
        """Idle workers are on their way out. Once they are, this run's result is the last of the pass."""
        leases = self._leases
        if leases.split.others(leases.worker) and (stop := self._wait(lambda split: not split.others(leases.worker))):
            return stop
        leases.take_counts()
        if leases.split.cancelled:
            return Reason.CANCELLED
        counts = self._commits.progress.counts
        if counts.failed and not counts.done and not self._run.last_error and not self._commits.settled:
            self._run.last_error = EarlierError(leases.task.last_error)
        return None

    def _wait(self, verdict: Callable[[Split], Reason | bool]) -> Reason | None:
        """Watch the pass, reaping dead workers, until `verdict` is true or a reason to end the run."""
        task, self._exits.moved = self._run.task, True
        while not (found := verdict(shares.reap(task, jobs.read(task.name)).split or Split())):
            stop = self._exits.reached()
            if stop and stop is not Reason.MAX_ITEMS:
                return stop
            time.sleep(self._leases.seconds / _POLLS_PER_RANGE)
        return found if isinstance(found, Reason) else None

    def _none_succeeded(self) -> int:
        """One worker's few bad items say nothing, so this is judged by the whole pass."""
        leases, counts = self._leases, self._commits.progress.counts
        if leases.closes and not counts.done:
            return counts.failed if self._had_company or self._commits.settled else 0
        task = jobs.read(self._run.task.name)
        alone = not (self._had_company or len(task.workers) > 1) and task.progress.counts.done == self._done_before
        return super()._none_succeeded() if alone else 0
