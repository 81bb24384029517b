"""When a batch's run must stop."""

import math
import time
from collections.abc import Callable

from maintenance.batch.commit import Committer
from maintenance.batch.outages import Outages
from maintenance.batch.sources.base import Source
from maintenance.declare.batch import defines
from maintenance.rules.options import Limits
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun
from maintenance.run.window_and_throttle import WindowAndThrottle


class Exits:
    """`share` is the part of the run's budget and of max_items that may be spent so far."""

    def __init__(
        self,
        run: ActiveRun,
        window_and_throttle: WindowAndThrottle,
        limits: Limits,
        commits: Committer,
        outages: Outages,
        source: Source,
        budget: float | None,
    ) -> None:
        self._run, self._window_and_throttle, self._limits = run, window_and_throttle, limits
        self._commits, self._outages, self._source, self._budget = commits, outages, source, budget
        self.allowed: Callable[[], float] = lambda: math.inf  # How many more items the pass has been allowed.
        self.made_progress = False  # Whether the run has got somewhere without settling an item.

    def room(self, share: float) -> float:
        """Return how many more items the run may take."""
        return min(self._room_in_run(share), self.allowed())

    def reached(self, share: float = 1.0) -> Reason | None:
        """Return why the run must stop now, if it must. The budget never stops a run that has done nothing yet."""
        run, settled = self._run, self._commits.settled
        run.heartbeat.check_in()
        if self._outages.tripped_at:
            return Reason.TOO_MANY_ERRORS
        if self._commits.reconnected and defines(run.task.body, "around_run"):
            return Reason.STOPPED  # Whatever around_run() set on the old connection is gone.
        if reason := self._window_and_throttle.reason():
            return reason
        if self._room_in_run(share) <= 0:
            return Reason.SHUTDOWN if settled == run.request.pace.most_items else Reason.MAX_ITEMS
        budget = math.inf if self._budget is None else max(self._budget, self._source.shortest_run)
        spent = time.monotonic() - run.began >= budget * share
        if spent and (settled or self.made_progress):
            return Reason.BUDGET
        return Reason.NEEDS_APPROVAL if self.allowed() <= 0 else None  # The loop then has the pass judged again.

    def _room_in_run(self, share: float) -> float:
        most = math.ceil(self._limits.max_items * share) if self._limits.max_items else math.inf
        return min(most, self._run.request.pace.most_items) - self._commits.settled
