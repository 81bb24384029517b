"""When a batch's run must stop."""

import math
import time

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
        self.made_progress = False  # Whether the run has got somewhere without settling an item.

    def room(self, share: float) -> float:
        """Return how many more items the run may take."""
        most = math.ceil(self._limits.max_items * share) if self._limits.max_items else math.inf
        return min(most, self._run.request.pace.most_items) - self._commits.settled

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
        if Exits.room(self, share) <= 0:
            return Reason.SHUTDOWN if settled == run.request.pace.most_items else Reason.MAX_ITEMS
        budget = math.inf if self._budget is None else max(self._budget, self._source.shortest_run)
        spent = time.monotonic() - run.began >= budget * share
        return Reason.BUDGET if spent and (settled or self.made_progress) else None
