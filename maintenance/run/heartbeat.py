"""A thread beside each run: it renews the lock, learns of a takeover or a pause, and ends a hung run."""

import math
import sys
import threading
import time
import traceback

from django.db import connections

from maintenance import process, text
from maintenance.process import log
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.run.endings import RunStopped, too_long
from maintenance.store import clock, database, heartbeats, jobs
from maintenance.store.claim import Claim, LockLost
from maintenance.store.redis_lock import NoLock

_LONGEST_WAIT = 5.0
_CUT_OFF = "The database was out of reach for longer than the lease, so another run may have taken over."


class Heartbeat:
    def __init__(self, claim: Claim, lock: NoLock, *, stops_on_pause: bool) -> None:
        self._claim, self._task, self._lock = claim, claim.task, lock
        self._stops_on_pause = stops_on_pause
        self._period = min(self._task.lease / 3, 1.0)
        self._shutdown = process.shutdown.get()
        self._body_thread = threading.get_ident()
        self._changed = threading.Condition()
        self._ended = False
        self._began = self._last_read = time.monotonic()
        self._deadline = math.inf
        self._renewed = self._began - (clock.now() - claim.owner.started)  # it may have been frozen since it claimed
        self._sure_until = self._renewed + self._task.lease  # nobody can take over before then
        self._stop: Reason | None = None
        self.recorded_timeout = False
        # Inside a test's transaction, another connection could not even see the claim.
        beside = not database.in_transaction()
        self._thread = (
            threading.Thread(target=self._beat, name="maintenance-heartbeat", daemon=True) if beside else None
        )

    def __enter__(self) -> "Heartbeat":
        self._deadline = time.monotonic() + (self._task.timeout or math.inf)
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def check_in(self, *, finishing: bool = False) -> None:
        """Restart the timeout clock, or raise if the run must stop. Work that is done may outlast a pause."""
        now = time.monotonic()
        if now > self._deadline:
            self._stop = Reason.TIMEOUT
        elif self._thread and (now - self._last_read > 2 * self._period or (not finishing and self._in_doubt())):
            # The process was frozen or cut off: find out whose lock it is before going on.
            with self._changed:
                self._changed.wait_for(
                    lambda: (
                        self._stop or (self._last_read > now - self._period and (finishing or not self._in_doubt()))
                    ),
                    _LONGEST_WAIT,
                )
            if not (self._stop or finishing) and self._in_doubt():
                raise RunStopped(Reason.RETRY_LATER, _CUT_OFF)
        if self._stop and not (finishing and self._stop is Reason.PAUSED):
            raise RunStopped(self._stop)
        if self._shutdown.is_set() and not finishing:
            raise RunStopped(Reason.SHUTDOWN)
        self._deadline = time.monotonic() + (self._task.timeout or math.inf)

    def renewed(self, asked: float) -> None:
        """A renewal that was asked for at that time has held."""
        self._sure_until = max(self._sure_until, asked + self._task.lease)

    def _in_doubt(self) -> bool:
        """An atomic run may go on regardless, since the fence guards its writes."""
        return self._task.lock and not self._task.atomic and time.monotonic() > self._sure_until

    def disarm(self) -> bool:
        """The body has returned. Says whether it had overrun its timeout by then."""
        with self._changed:
            late = self._stop is Reason.TIMEOUT or time.monotonic() > self._deadline
            self._deadline = math.inf
            self._ended = self._ended or late
            self._changed.notify_all()
        if late and self._thread:
            self._thread.join()
        return late

    def _beat(self) -> None:
        try:
            while self._sleep():
                began = time.monotonic()
                try:
                    self._renew(began)
                    if self._stop is Reason.TIMEOUT:
                        self._give_up()
                    else:
                        self._read_state()
                except Exception as error:
                    log.debug("A heartbeat of %s failed: %s", self._task.name, text.describe(error))
                    database.reset()
                with self._changed:
                    self._last_read = began
                    self._changed.notify_all()
        finally:
            heartbeats.remove_file(self._task.name, self._claim.fence)
            connections.close_all()

    def _sleep(self) -> bool:
        with self._changed:
            until_deadline = math.inf if self._stop is Reason.TIMEOUT else self._deadline - time.monotonic()
            self._changed.wait_for(lambda: self._ended, min(self._period, until_deadline))
            if time.monotonic() >= self._deadline:
                self._stop = Reason.TIMEOUT
            return not (self._ended or self.recorded_timeout or self._stop is Reason.LOCK_LOST)

    def _renew(self, now: float) -> None:
        hung = self._stop is Reason.TIMEOUT
        if self._task.lock and (hung or now - self._renewed > self._task.lease / 3 - self._period / 2):
            try:
                heartbeats.write(self._task.name, self._claim.fence, self._task.lease, hung=hung)
                self._renewed = now
            finally:
                self._lock.renew()

    def _read_state(self) -> None:
        fence, paused = jobs.read_fence_and_pause(self._task.name) or (None, False)
        with self._changed:
            if self._stop is Reason.TIMEOUT:
                return
            if self._task.lock and fence != self._claim.fence:
                self._stop = Reason.LOCK_LOST
            else:
                self.renewed(self._renewed)
                self._stop = Reason.PAUSED if paused and self._stops_on_pause else None

    def _give_up(self) -> None:
        """Record the hung run from here, since its own thread cannot, and free the lock."""
        frame = sys._current_frames().get(self._body_thread)
        where = text.block("".join(traceback.format_stack(frame))) if frame else ""
        result = Result(Status.FAILED, Reason.TIMEOUT, error=too_long(self._task))
        outcome = Outcome(result=result, duration=time.monotonic() - self._began, traceback=where, hung=True)
        try:
            self._claim.finish(outcome, fresh=True)
            log.warning("%s failed (timeout): %s", self._task.name, outcome.result.error)
        except LockLost:
            pass  # someone else has ended it already
        self.recorded_timeout = True
        self._lock.release()
