"""When a batch's run must stop."""

import math
import time

from maintenance.batch.commit import Committer
from maintenance.batch.outages import Outages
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
        holds: WindowAndThrottle,
        limits: Limits,
        commits: Committer,
        outages: Outages,
        budget: float | None,
    ) -> None:
        self._run, self._holds, self._limits = run, holds, limits
        self._commits, self._outages, self._budget = commits, outages, budget
        self.moved = False  # the run has got somewhere without settling an item

    def room(self, share: float) -> float:
        """For how many more items."""
        most = math.ceil(self._limits.max_items * share) if self._limits.max_items else math.inf
        return min(most, self._run.request.pace.most_items) - self._commits.settled

    def reached(self, share: float = 1.0) -> Reason | None:
        """The exit that has come, if any. The budget waits for one item's progress."""
        run, settled = self._run, self._commits.settled
        run.heartbeat.check_in()
        if self._outages.tripped_at:
            return Reason.TOO_MANY_ERRORS
        if self._commits.reconnected and defines(run.task.body, "around_run"):
            return Reason.STOPPED  # whatever it set on the old connection is gone
        if held := self._holds.reason():
            return held
        if Exits.room(self, share) <= 0:
            return Reason.SHUTDOWN if settled == run.request.pace.most_items else Reason.MAX_ITEMS
        spent = self._budget is not None and time.monotonic() - run.began >= self._budget * share
        return Reason.BUDGET if spent and (settled or self.moved) else None
