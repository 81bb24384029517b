"""The supervisor renews the child's lease whatever the child is doing, and records the run if the child dies."""

import threading
import time
from contextlib import suppress
from dataclasses import replace

from django.db import Error, connections

from maintenance import process, signals, text
from maintenance.process import log
from maintenance.rules.result import Reason, Status
from maintenance.rules.settle import Outcome
from maintenance.run.endings import Attempt
from maintenance.run.record import announce_not_recorded
from maintenance.run.renewal import Renewal
from maintenance.store import database, heartbeats, jobs
from maintenance.store.claim import Claim, LockLost
from maintenance.store.redis_lock import NoLock

_SHORTEST_OUTAGE = 5.0  # However short the lease is, a database that is slow for fewer seconds gets no run killed.


class Lease:
    def __init__(self, claim: Claim, lock: NoLock) -> None:
        self._claim, self._task = claim, claim.task
        self._began = time.monotonic()
        self._renewal = Renewal(claim, lock, claimed_at=self._began)
        self._ended = threading.Event()
        self.taken_over = False
        # Renewals have a thread of their own, so that a database which hangs cannot delay killing the child.
        self._thread = process.start_thread(self._keep_renewing, "maintenance-heartbeat")

    @property
    def in_doubt(self) -> bool:
        """Whether the child must be killed because another run may have started."""
        return self._renewal.in_doubt(extra_seconds=max(_SHORTEST_OUTAGE - self._task.lease, 0.0))

    def _keep_renewing(self) -> None:
        with suppress(Error):
            jobs.read(self._task.name)  # Reading a state sets this process's clock by the database's.
        while self._task.lock and not self._ended.wait(self._renewal.period):
            try:
                self._renewal.renew(time.monotonic())
                self.taken_over = self._renewal.read_status().taken_over
            except Exception as error:
                log.debug("A heartbeat of %s failed: %s", self._task.name, text.describe(error))
                database.reset()
        connections.close_all()

    def stop(self) -> None:
        self._ended.set()
        self._thread.join(_SHORTEST_OUTAGE)
        heartbeats.remove_file(self._task.name, self._claim.fence)

    def record(self, outcome: Outcome) -> Attempt:
        """Record the end of a run whose child has died or been killed."""
        task, claim, result, state = self._task, self._claim, outcome.result, None
        # A hung run is credited with the items that it had committed, as an abandoned one is anyway.
        hung = task.is_batch and result.reason is not Reason.ABANDONED
        outcome = replace(outcome, duration=time.monotonic() - self._began, hung=hung)
        try:
            self._renewal.expire()
            ended = claim.finish(outcome, fresh=True)
            if not outcome.suspect:  # A batch stays `stuck` after an item has hung, so that someone is told.
                claim.no_longer_hung()
            counts = {key: getattr(ended, key) - getattr(claim.state, key) for key in ("processed", "items_failed")}
            result = replace(result, **counts) if task.is_batch else result
            state = replace(ended, hung=bool(outcome.suspect))
        except LockLost:
            heartbeats.remove_file(task.name, claim.fence)
            if result.reason is not Reason.SHUTDOWN:  # The child may have recorded a shutdown itself.
                result = replace(result, status=Status.FAILED, reason=Reason.LOCK_LOST)
        except Error as error:
            result = replace(result, error=f"{result.error} That could not be recorded: {text.describe(error)}")
            announce_not_recorded(claim, replace(outcome, result=result))
        if result.status is Status.FAILED:
            log.warning("%s failed (%s): %s", task.name, result.reason, result.error)
        if result.reason is not Reason.SHUTDOWN or state:
            details = {"result": result, "duration": outcome.duration, "exception": None}
            signals.run_finished.send_robust(task.body, name=task.name, trigger=claim.owner.trigger, **details)
        return Attempt(result, state)
