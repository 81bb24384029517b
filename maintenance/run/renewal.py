"""A run's renewals of its lease, and for how long they make it sure of the lock. Times are monotonic."""

import time

from maintenance.store import clock, heartbeats
from maintenance.store.claim import Claim
from maintenance.store.redis_lock import NoLock


class Renewal:
    def __init__(self, claim: Claim, lock: NoLock, period: float) -> None:
        self._task, self._claim, self._lock, self._period = claim.task, claim, lock, period
        self.last = time.monotonic() - (clock.now() - claim.owner.started)  # it may have been frozen since it claimed
        self._began = self.last
        self.sure_until = self.last + self._task.lease  # nobody can take over before then

    def renew(self, now: float, *, hung: bool) -> None:
        """Called at each beat. It writes every third of the lease, or at once for a hung run.

        A young run writes more often, because a run that is killed is known to have lasted only until its last write.
        """
        interval = min(self._task.lease / 3, self.last - self._began)
        if self._task.lock and (hung or now - self.last > interval - self._period / 2):
            try:
                heartbeats.write(self._claim.state.name, self._claim.fence, self._task.lease, hung=hung)
                self.last = now
            finally:
                self._lock.renew()

    def renew_as_run(self, now: float) -> None:
        """Call it with the run's own connection."""
        heartbeats.write_as_run(self._claim.state.name, self._claim.fence, self._task.lease)
        self.last = now

    def held(self, asked: float) -> None:
        """A renewal that was asked for at that time has held."""
        self.sure_until = max(self.sure_until, asked + self._task.lease)

    def in_doubt(self) -> bool:
        """An atomic run may go on regardless, since the fence guards its writes."""
        return self._task.lock and not self._task.atomic and time.monotonic() > self.sure_until
