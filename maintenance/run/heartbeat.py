"""A thread beside each run: it renews the lock, learns of a takeover or a pause, and ends a hung run."""

import math
import sys
import threading
import time
import traceback
from collections.abc import Callable

from django.db import Error, connections

from maintenance import process, text
from maintenance.process import log
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.run.endings import RunStopped, too_long
from maintenance.run.guard import Guard, InUse
from maintenance.store import clock, database, heartbeats, jobs
from maintenance.store.claim import Claim, LockLost
from maintenance.store.redis_lock import NoLock

_LONGEST_WAIT = 5.0
_NO_CONNECTION = "The database refused the connection that renews the lease, so the run was stopped."
_CUT_OFF = "The database was out of reach for longer than the lease, so another run may have taken over."

# The runs of this process, by the thread that each is on.
running: "process.PerProcess[dict[int, Heartbeat]]" = process.PerProcess(dict)


class Heartbeat:
    def __init__(self, claim: Claim, lock: NoLock, *, stops_on_pause: bool) -> None:
        self._claim, self.task, self._lock = claim, claim.task, lock
        self._stops_on_pause = stops_on_pause
        self._period = min(self.task.lease / 3, 1.0)
        self._shutdown = process.shutdown.get()
        self._body_thread = threading.get_ident()
        self._changed = threading.Condition()
        self._ended = False
        self._began = self._last_read = time.monotonic()
        self._deadline = math.inf
        self._renewed = self._began - (clock.now() - claim.owner.started)  # it may have been frozen since it claimed
        self._sure_until = self._renewed + self.task.lease  # nobody can take over before then
        self._stop: Reason | None = None
        self._hung: Outcome | None = None
        self._checked_in, self._longest_step = self._began, 0.0
        self.recorded_timeout = False
        self.stopping = False  # the body has returned
        self.guard = Guard()
        self.item_in_hand: Callable[[], str] = str  # gives its digest, if a batch is handling one
        # Inside a test's transaction, another connection could not even see the claim.
        beside = not database.in_transaction()
        self._thread = (
            threading.Thread(target=self._beat, name="maintenance-heartbeat", daemon=True) if beside else None
        )

    def __enter__(self) -> "Heartbeat":
        self._deadline = time.monotonic() + (self.task.timeout or math.inf)
        if self._thread:
            self._thread.start()
            self.guard.install()
        running.get().setdefault(self._body_thread, self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.guard.remove()
        if running.get().get(self._body_thread) is self:
            del running.get()[self._body_thread]
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def check_in(self, *, finishing: bool = False) -> None:
        """Restart the timeout clock, or raise if the run must stop. Work that is done may outlast a pause."""
        if self.guard.forked:
            return
        now = time.monotonic()
        self._checked_in, self._longest_step = now, max(self._longest_step, now - self._checked_in)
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
        self._deadline = time.monotonic() + (self.task.timeout or math.inf)

    def expected_stop(self) -> float:
        """When the run should reach its next check-in, going by its steps so far, or else end, as the last one did."""
        now, next_step = time.monotonic(), self._checked_in + self._longest_step
        return next_step if next_step > now or self.task.is_batch else self._began + self._claim.state.last_duration

    def renewed(self, asked: float) -> None:
        """A renewal that was asked for at that time has held."""
        self._sure_until = max(self._sure_until, asked + self.task.lease)

    def _in_doubt(self) -> bool:
        """An atomic run may go on regardless, since the fence guards its writes."""
        return self.task.lock and not self.task.atomic and time.monotonic() > self._sure_until

    def disarm(self) -> bool:
        """The body has returned. Says whether it had overrun its timeout by then."""
        with self._changed:
            late = self._stop is Reason.TIMEOUT or time.monotonic() > self._deadline
            self._deadline, self.stopping = math.inf, True
            self._ended = self._ended or late
            self._changed.notify_all()
        if late and self._thread:
            self._thread.join()
        self.guard.remove()
        return late

    def _beat(self) -> None:
        try:
            while self._sleep():
                began = time.monotonic()
                database.avoid_pools()
                try:
                    if self._stop is Reason.TIMEOUT:
                        self._give_up(began)
                    else:
                        self._keep_alive(began)
                except Exception as error:
                    log.debug("A heartbeat of %s failed: %s", self.task.name, text.describe(error))
                    database.reset()
                with self._changed:
                    self._last_read = began
                    self._changed.notify_all()
        finally:
            heartbeats.remove_file(self._claim.state.name, self._claim.fence)
            connections.close_all()

    def _sleep(self) -> bool:
        with self._changed:
            until_deadline = math.inf if self._stop is Reason.TIMEOUT else self._deadline - time.monotonic()
            self._changed.wait_for(lambda: self._ended, min(self._period, until_deadline))
            if time.monotonic() >= self._deadline:
                self._stop = Reason.TIMEOUT
            return not (self._ended or self.recorded_timeout or self._stop is Reason.LOCK_LOST)

    def _keep_alive(self, now: float) -> None:
        try:
            self._renew(now)
            self._read_state()
        except Error:
            if not self.task.lock or database.vendor().one_writer or database.connection().connection is not None:
                raise
            self._renew_as_run(now)

    def _renew_as_run(self, now: float) -> None:
        """The database refuses a new connection, but the run's own may still work."""
        try:
            with self.guard.borrowed(wait=self._period / 2):
                heartbeats.write_as_run(self._claim.state.name, self._claim.fence, self.task.lease)
                self._renewed = now
                self._read_state()
        except InUse:
            if time.monotonic() + 1.5 * self._period > self._sure_until:  # the next beat would come too late
                self.guard.end(RunStopped(Reason.RETRY_LATER, _NO_CONNECTION))

    def _renew(self, now: float) -> None:
        hung = self._stop is Reason.TIMEOUT
        if self.task.lock and (hung or now - self._renewed > self.task.lease / 3 - self._period / 2):
            try:
                heartbeats.write(self._claim.state.name, self._claim.fence, self.task.lease, hung=hung)
                self._renewed = now
            finally:
                self._lock.renew()

    def _read_state(self) -> None:
        fence, paused_at = jobs.read_fence_and_pause(self._claim.state.name, self.task.name) or (None, None)
        # A forced run passes the pause that it started under, but not a later one.
        paused = paused_at is not None and (self._stops_on_pause or paused_at > self._claim.state.paused_at)
        with self._changed:
            if self._stop is Reason.TIMEOUT:
                return
            if self.task.lock and fence != self._claim.fence:
                self._stop = Reason.LOCK_LOST
            else:
                self.renewed(self._renewed)
                self._stop = Reason.PAUSED if paused else None

    def _give_up(self, now: float) -> None:
        """End the hung run's transactions, record it from here, since its own thread cannot, and free the lock."""
        if not self._hung:
            frame = sys._current_frames().get(self._body_thread)
            self._hung = Outcome(
                result=Result(Status.FAILED, Reason.TIMEOUT, error=too_long(self.task)),
                duration=now - self._began,
                traceback=text.block("".join(traceback.format_stack(frame))) if frame else "",
                hung=True,
                suspect=self.item_in_hand(),
            )
        self.guard.end(RunStopped(Reason.TIMEOUT))
        self._renew(now)
        try:
            self._claim.finish(self._hung, fresh=True)
            log.warning("%s failed (timeout): %s", self.task.name, self._hung.result.error)
        except LockLost:
            pass  # someone else has ended it already
        self.recorded_timeout = True
        self._lock.release()
