"""A thread beside each run: it renews the lock, learns of a takeover or a pause, and ends a hung run."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import replace

from django.db import Error

from maintenance import process, text
from maintenance.process import log
from maintenance.rules.result import Reason
from maintenance.rules.settle import Outcome
from maintenance.run import exiting, hung
from maintenance.run.endings import RunStopped
from maintenance.run.guard import Guard, InUse
from maintenance.run.observer import Observer
from maintenance.run.renewal import Renewal
from maintenance.store import clock, database, heartbeats
from maintenance.store.claim import Claim, LockLost
from maintenance.store.redis_lock import NoLock
from maintenance.store.threads import Threads

_LONGEST_WAIT = 5.0
_NO_CONNECTION = "The database refused the extra connection that keeps the task's lock, so the run was stopped."
_CUT_OFF = "The database was out of reach for so long that the task's lock expired. Another run may have taken over."

# The runs of this process, by the thread that each is on.
running: "process.PerProcess[dict[int, Heartbeat]]" = process.PerProcess(dict)
_threads = Threads("maintenance-heartbeat")


class Heartbeat:
    def __init__(self, claim: Claim, lock: NoLock, observer: Observer, *, stops_on_pause: bool) -> None:
        self.observer = observer
        self._claim, self.task, self._lock = claim, claim.task, lock
        self._stops_on_pause = stops_on_pause
        self._shutdown = process.shutdown.get()
        self._body_thread = threading.get_ident()
        self._changed = threading.Condition()
        self._ended = False
        self._began = self._last_read = time.monotonic()
        self._deadline = math.inf
        # The process may have been frozen since it took the claim, so the lease is counted from the claim's own time.
        self.renewal = Renewal(claim, lock, claimed_at=self._began - (clock.now() - claim.owner.started))
        self._period = self.renewal.period
        self._stop: Reason | None = None
        self._hung_outcome: Outcome | None = None
        self._checked_in, self._longest_step = self._began, 0.0
        self.recorded_timeout = False
        self.abandoned: Outcome | None = None  # Set if the process exits in the middle of the task's code.
        self.coroutine = exiting.Coroutine()
        self.stopping = False  # Whether the task's code has returned.
        self.guard = Guard()
        self.item_in_hand: Callable[[], str] = str  # Returns the digest of the item that a batch is handling.
        # Inside a test's transaction, another connection could not even see the claim.
        self._has_thread = not database.in_transaction()
        self._beating = threading.Lock()  # This is held until the last beat is over.
        self._cancel: Callable[[], bool] = bool  # Cancels the first beat, or returns False if that has begun.

    def __enter__(self) -> "Heartbeat":
        self._deadline = time.monotonic() + (self.task.timeout or math.inf)
        if self._has_thread:
            self._beating.acquire()
            self._cancel = _threads.start(self._beat, after=min(self._period, self.task.timeout or math.inf))
            self.guard.install()
        running.get().setdefault(self._body_thread, self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.guard.remove()
        if running.get().get(self._body_thread) is self:
            del running.get()[self._body_thread]
        if not self.abandoned and not self._cancel():  # Most runs end before their first beat.
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def check_in(self, *, finishing: bool = False) -> None:
        """Restart the timeout clock, or raise RunStopped if the run must stop.

        With `finishing`, the caller is completing work that it has begun, so a pause or a shutdown does not stop it.
        """
        if self.guard.forked:
            return
        self.observer.check_in()
        now, in_doubt = time.monotonic(), self.renewal.in_doubt
        self._checked_in, self._longest_step = now, max(self._longest_step, now - self._checked_in)
        if now > self._deadline:
            self._stop = Reason.TIMEOUT
        elif self._has_thread and (now - self._last_read > 2 * self._period or (not finishing and in_doubt())):
            # The process was frozen or lost the database. Wait for a beat to find out whether the lock is still ours.
            with self._changed:
                self._changed.wait_for(
                    lambda: self._stop or (self._last_read > now - self._period and (finishing or not in_doubt())),
                    _LONGEST_WAIT,
                )
            if not (self._stop or finishing) and in_doubt():
                raise RunStopped(Reason.RETRY_LATER, _CUT_OFF)
        if self._stop and not (finishing and self._stop is Reason.PAUSED):
            raise RunStopped(self._stop)
        if self._shutdown.is_set() and not finishing:
            raise RunStopped(Reason.SHUTDOWN)
        self._deadline = time.monotonic() + (self.task.timeout or math.inf)

    def expected_stop(self) -> float:
        """Estimate when the run next checks in. A function that is past that time should last as long as before."""
        now, next_step = time.monotonic(), self._checked_in + self._longest_step
        return next_step if next_step > now or self.task.is_batch else self._began + self._claim.state.last_duration

    def abandon(self) -> None:
        """The process is exiting. Stop the task's code, and have the heartbeat's thread record the run."""
        with self._changed:
            if self.stopping or self._stop in (Reason.TIMEOUT, Reason.LOCK_LOST) or not self._has_thread:
                return
            self.abandoned = exiting.outcome(self._body_thread, time.monotonic() - self._began)
            self._stop = Reason.ABANDONED
            exiting.interrupt(self._body_thread)
            self._changed.notify_all()
        if self._cancel():  # The first beat was not due yet, so start it now.
            self._cancel = _threads.start(self._beat)

    def wait_until_recorded(self, timeout: float) -> None:
        if self.abandoned and self._beating.acquire(timeout=max(timeout, 0.0)):
            self._beating.release()

    def disarm(self) -> bool:
        """Stop the timeout clock, because the task's code has returned. Returns whether it was too late."""
        with self._changed:
            late = self._stop is Reason.TIMEOUT or time.monotonic() > self._deadline
            self._deadline, self.stopping = math.inf, True
            if late:
                self._ended = True
                self._changed.notify_all()
        if late and not self._cancel():
            with self._beating:  # Wait for the heartbeat's thread, which may be recording the timeout.
                pass
        self.guard.remove()
        return late

    def _beat(self) -> None:
        began = None
        try:
            while self._wait_for_next_beat(0.0 if began is None else self._period):
                began = time.monotonic()
                database.avoid_pools()
                try:
                    if self._stop is Reason.TIMEOUT:
                        self._record_timeout(began)
                    else:
                        self._keep_alive(began)
                        self.observer.beat()
                except Exception as error:
                    log.debug("A heartbeat of %s failed: %s", self.task.name, text.describe(error))
                    database.reset()
                with self._changed:
                    self._last_read = began
                    self._changed.notify_all()
            if self.abandoned:
                began = time.monotonic()
                self._record_exit(self.abandoned)
        finally:
            try:
                if began is not None:
                    heartbeats.remove_file(self._claim.state.name, self._claim.fence)
                    database.discard()
            finally:
                self._beating.release()

    def _wait_for_next_beat(self, seconds: float) -> bool:
        """Wake early at the run's timeout. Returns False if no more beats are needed."""
        with self._changed:
            until_deadline = math.inf if self._stop is Reason.TIMEOUT else self._deadline - time.monotonic()
            self._changed.wait_for(lambda: self._ended or self.abandoned, min(seconds, until_deadline))
            if time.monotonic() >= self._deadline:
                self._stop = Reason.TIMEOUT
            return not (self._ended or self.abandoned or self.recorded_timeout or self._stop is Reason.LOCK_LOST)

    def _keep_alive(self, now: float) -> None:
        try:
            self.renewal.renew(now, hung=self._stop is Reason.TIMEOUT)
            self._read_state()
        except Error:
            if not self.task.lock or database.vendor().one_writer or database.connection().connection is not None:
                raise
            self._renew_as_run(now)

    def _renew_as_run(self, now: float) -> None:
        """The database refuses a new connection, but the run's own may still work."""
        try:
            with self.guard.borrowed(wait=self._period / 2):
                self.renewal.renew_as_run(now)
                self._read_state()
        except InUse:
            next_beat_is_too_late = time.monotonic() + 1.5 * self._period > self.renewal.sure_until
            if next_beat_is_too_late:
                self.guard.end(RunStopped(Reason.RETRY_LATER, _NO_CONNECTION))

    def _read_state(self) -> None:
        taken_over, paused_at = self.renewal.read_status()
        # A forced run ignores the pause that it started under, but not a later one.
        paused = paused_at is not None and (self._stops_on_pause or paused_at > self._claim.state.paused_at)
        with self._changed:
            if self._stop is Reason.TIMEOUT or self.abandoned:
                return
            if taken_over:
                self._stop = Reason.LOCK_LOST
            else:
                self._stop = Reason.PAUSED if paused else None

    def _record_exit(self, outcome: Outcome) -> None:
        """Free the lock now, so that the next run need not wait for the lease to lapse."""
        try:
            database.avoid_pools()
            self.guard.end(RunStopped(Reason.ABANDONED))
            self.renewal.expire()
            self._claim.finish(replace(outcome, moves=self.observer.ended(Reason.ABANDONED)), fresh=True)
            log.warning("%s failed (abandoned): %s", self.task.name, outcome.result.error)
        except (Exception, LockLost) as error:  # Another process records the run once its lease has lapsed.
            log.debug("The end of %s was not recorded: %s", self.task.name, text.describe(error))
        self._lock.release()

    def _record_timeout(self, now: float) -> None:
        """Roll back the hung run's transactions, record its end, which its own thread cannot do, and free the lock."""
        if not self._hung_outcome:  # This is called again at each beat until the database takes the record.
            self._hung_outcome = hung.outcome(self.task, self._body_thread, now - self._began, self.item_in_hand())
        self.guard.end(RunStopped(Reason.TIMEOUT))
        self.renewal.renew(now, hung=True)
        self.observer.ended(Reason.TIMEOUT)
        try:
            self._claim.finish(self._hung_outcome, fresh=True)
            log.warning("%s failed (timeout): %s", self.task.name, self._hung_outcome.result.error)
        except LockLost:
            pass  # Another process has already recorded the end of this run.
        self.recorded_timeout = True
        self._lock.release()
