"""The batch loop of one worker among several. The last worker to leave ends the pass."""

from django.core.exceptions import ImproperlyConfigured

from maintenance.batch.loop import Loop
from maintenance.batch.shared.allowance import SharedAllowance
from maintenance.batch.shared.leases import Leases
from maintenance.batch.shared.outages import SharedOutages
from maintenance.batch.shared.scan import RangeExits, RangeScan
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules import backlog
from maintenance.rules.brake import Brake
from maintenance.rules.progress import Cursor
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.run.window_and_throttle import WindowAndThrottle
from maintenance.store import jobs


class SharedLoop(Loop):
    def _prepare_scan(self, window_and_throttle: WindowAndThrottle) -> None:
        run, limits, source, commits, retries = self._run, self._limits, self._source, self._commits, self._retries
        if not isinstance(source, QuerySetSource):
            raise ImproperlyConfigured(
                "Workers can share out only the rows of a QuerySet. Remove workers, or have items() return one."
            )
        allowed = SharedAllowance(run, limits, source, self._gauge)
        self._leases = Leases(run, limits, source, commits, self._sweeps, allowed)
        self._outages = SharedOutages(limits.max_consecutive_errors, source, commits, retries, self._leases)
        self._exits = RangeExits(run, window_and_throttle, limits, commits, self._outages, source, run.request.budget)
        self._scan = RangeScan(run, limits, source, commits, retries, self._outages, self._exits)
        self._exits.leases = self._scan.leases = self._leases
        self._done_before = self._leases.task.progress.counts.done
        self._had_company = bool(self._leases.split.others(self._leases.worker))
        run.outputs.mid_pass = True

    def _count_backlog(self) -> backlog.Count | None:
        """A worker's cursor covers only its own range, so all of items() is counted instead."""
        return self._source.backlog(self._leases.task.progress._replace(cursor=Cursor()))

    def _open_pass(self) -> bool:
        return True  # A split pass opens when a worker takes the first range.

    def _sweep(self, share: float) -> Reason | None:
        return self._scan.new_items(share)  # The brake limits the ranges that the workers are given.

    def _task_state(self) -> State:
        return self._leases.task

    def _brake_of_open_pass(self) -> Brake | None:
        return None  # It is kept up to date in the task's row.

    def _next_sweep(self) -> bool:
        return False  # The worker that finds every range done begins the next sweep, as it takes a range.

    def _tried_without_success(self) -> int:
        """One worker's few bad items say nothing, so this is judged by the whole pass."""
        leases, counts = self._leases, self._commits.progress.counts
        if leases.closes and not counts.done:
            return counts.failed if self._had_company or self._commits.settled else 0
        task = jobs.read(self._run.task.name)
        alone = not (self._had_company or len(task.workers) > 1) and task.progress.counts.done == self._done_before
        return super()._tried_without_success() if alone else 0
