"""Renews a run's lease, and knows until when nobody else can take the lock. All times here are monotonic.

Both a run's heartbeat and the supervisor of an isolated run use it.
"""

import time
from contextlib import nullcontext
from typing import NamedTuple

from maintenance.store import database, heartbeats, jobs
from maintenance.store.claim import Claim
from maintenance.store.redis_lock import NoLock


class LockStatus(NamedTuple):
    taken_over: bool
    paused_at: float | None  # When the task was told to pause, by the database's clock, if it is paused.


class Renewal:
    def __init__(self, claim: Claim, lock: NoLock, *, claimed_at: float) -> None:
        self._task, self._claim, self._lock = claim.task, claim, lock
        self._claimed_at = self._renewed_at = claimed_at
        self.period = min(self._task.lease / 3, 1.0)  # How often renew() and read_status() should be called.
        self.sure_until = claimed_at + self._task.lease

    def renew(self, now: float, *, hung: bool = False) -> None:
        """Extend the lease once a third of it has passed, or at once for a hung run.

        A young run writes more often, because a run that is killed is known to have lasted only until its last write.
        """
        interval = min(self._task.lease / 3, self._renewed_at - self._claimed_at)
        if self._task.lock and (hung or now - self._renewed_at > interval - self.period / 2):
            try:
                heartbeats.write(self._claim.state.name, self._claim.fence, self._task.lease, hung=hung)
                self._renewed_at = now
            finally:
                self._lock.renew()

    def renew_as_run(self, now: float) -> None:
        """Extend the lease over the run's own connection, which the caller has borrowed."""
        heartbeats.write_as_run(self._claim.state.name, self._claim.fence, self._task.lease)
        self._renewed_at = now

    def read_status(self) -> LockStatus:
        """Find out whether the run still has the lock. Only then does the last renewal count."""
        vendor = database.vendor()
        # On SQLite, another process's commit blocks this read. The next renewal needs only a file, and must not wait.
        with vendor.short_lock_timeout() if vendor.one_writer else nullcontext():
            fence, paused_at = jobs.read_fence_and_pause(self._claim.state.name) or (None, None)
        taken_over = self._task.lock and fence != self._claim.fence
        if not taken_over:
            self.held(self._renewed_at)
        return LockStatus(taken_over, paused_at)

    def held(self, renewed_at: float) -> None:
        """Extend `sure_until` after a successful renewal that began at `renewed_at`."""
        self.sure_until = max(self.sure_until, renewed_at + self._task.lease)

    def in_doubt(self, *, extra_seconds: float = 0.0) -> bool:
        """Whether the run must stop because another may have started. The fence guards an atomic run's writes."""
        return self._task.lock and not self._task.atomic and time.monotonic() > self.sure_until + extra_seconds

    def expire(self) -> None:
        """End the lease now. A run cannot be recorded as abandoned while its last renewal is still valid."""
        heartbeats.write(self._claim.state.name, self._claim.fence, 0.0, hung=False)
