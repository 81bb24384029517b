"""The supervisor's share in a claim: it renews the lease whatever the child is doing, and records its death."""

import threading
import time
from dataclasses import replace

from django.db import Error, connections

from maintenance import signals, text
from maintenance.process import log
from maintenance.rules.result import Reason, Status
from maintenance.rules.settle import Outcome
from maintenance.run.endings import Attempt
from maintenance.run.record import NOT_RECORDED
from maintenance.store import database, heartbeats, jobs
from maintenance.store.claim import Claim, LockLost
from maintenance.store.redis_lock import NoLock

_LEAST_PATIENCE = 5.0  # with a very short lease, a slow moment is no outage


class Lease:
    def __init__(self, claim: Claim, lock: NoLock) -> None:
        self._claim, self._task, self._lock = claim, claim.task, lock
        self._began = self._renewed = time.monotonic()
        self._ended = threading.Event()
        self.taken_over = False
        # On a thread, so that a database which hangs cannot delay the kill.
        self._thread = threading.Thread(target=self._renew, name="maintenance-heartbeat", daemon=True)
        self._thread.start()

    @property
    def in_doubt(self) -> bool:
        """Whether another run may have started. An atomic run may go on regardless: the fence guards its writes."""
        lapsed = time.monotonic() - self._renewed > max(self._task.lease, _LEAST_PATIENCE)
        return lapsed and self._task.lock and not self._task.atomic

    def _renew(self) -> None:
        name, lease, fence = self._task.name, self._task.lease, self._claim.fence
        while self._task.lock and not self._ended.is_set():
            try:
                if (now := time.monotonic()) - self._renewed > lease / 4:
                    self._lock.renew()
                    heartbeats.write(name, fence, lease, hung=False)
                    self._renewed = now
                self.taken_over = (jobs.read_fence_and_pause(name) or [None])[0] != fence
            except Exception as error:
                log.debug("A heartbeat of %s failed: %s", name, text.describe(error))
                database.reset()
            self._ended.wait(min(lease / 8, 1.0))
        connections.close_all()

    def stop(self) -> None:
        self._ended.set()
        self._thread.join(_LEAST_PATIENCE)
        heartbeats.remove_file(self._task.name, self._claim.fence)

    def record(self, outcome: Outcome) -> Attempt:
        """End the run of a child that is dead."""
        task, claim, result, state = self._task, self._claim, outcome.result, None
        # A hung run is credited with the items that it had committed, as an abandoned one is anyway.
        hung = task.is_batch and result.reason is not Reason.ABANDONED
        outcome = replace(outcome, duration=time.monotonic() - self._began, hung=hung)
        try:
            heartbeats.write(task.name, claim.fence, 0.0, hung=False)  # a run with a live beat cannot be abandoned
            ended = claim.finish(outcome, fresh=True)
            if not outcome.suspect:  # an item that hung keeps its batch stuck, so that someone is told
                claim.no_longer_hung()
            counts = {key: getattr(ended, key) - getattr(claim.state, key) for key in ("processed", "items_failed")}
            result = replace(result, **counts) if task.is_batch else result
            state = replace(ended, hung=bool(outcome.suspect))
        except LockLost:
            heartbeats.remove_file(task.name, claim.fence)
            if result.reason is not Reason.SHUTDOWN:  # which the child may have recorded itself
                result = replace(result, status=Status.FAILED, reason=Reason.LOCK_LOST)
        except Error as error:
            result = replace(result, error=f"{result.error} That {NOT_RECORDED}: {text.describe(error)}")
        if result.status is Status.FAILED:
            log.warning("%s failed (%s): %s", task.name, result.reason, result.error)
        if result.reason is not Reason.SHUTDOWN or state:
            details = {"result": result, "duration": outcome.duration, "exception": None}
            signals.run_finished.send_robust(task.body, name=task.name, trigger=claim.owner.trigger, **details)
        return Attempt(result, state)
