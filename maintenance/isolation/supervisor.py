"""The process that forks the child and watches it. It goes on if the parent exits, and kills a child that hangs."""

import math
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import IO

from django.db import connections

from maintenance import text
from maintenance.isolation import automatic, child, host, kills, tree
from maintenance.isolation.lease import Lease
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status, status_of
from maintenance.rules.settle import Outcome
from maintenance.run.endings import Attempt, too_long
from maintenance.store.claim import Claim
from maintenance.store.redis_lock import NoLock

_POLL = 0.1
_GRACE = 5.0  # Seconds for a child to stop when it is asked to, or to exit once its run has ended.
_SHORT_GRACE = 1.0  # Where another run may have started, or the worker that waits is about to be killed itself.
_LOST = "It was killed, since another run took the lock over or it was unlocked."
_CUT_OFF = "It was killed, since the database was out of reach for so long that the task's lock expired."


def main(pipe: int, slot: int | None) -> None:
    """Fork the child and supervise it. This returns in both processes, so that each exits as Python normally does."""
    order: child.Order = pickle.loads(sys.stdin.buffer.read())
    if order.site_key != host.site_key():
        raise LookupError(f"{host.settings_module()} names another database than the one that its parent uses.")
    task, site_has_threads = order.task(), threading.active_count() > 1
    parent = Connection(os.dup(pipe))
    _tell(parent, "version", {"code": task.code, "release": task.release})
    if order.request.moved_at:
        automatic.started(task)
    lock = (order.request.lock if task.lock else NoLock)(task.name, task.lease)
    if not lock.acquire():
        _tell(parent, "done", Attempt(Result(Status.SKIPPED, Reason.LOCKED)))
        return
    _close_connections()
    tree.adopt_orphans()
    (from_child, to_supervisor), (lifeline, our_end) = Pipe(duplex=False), os.pipe()
    with tempfile.TemporaryFile() as stacks, tempfile.TemporaryFile() as memory:
        pulse = child.Pulse(memory.fileno())
        try:
            pid = os.fork()
        except OSError:
            lock.release()
            raise
        if not pid:
            tree.lead_group(lifeline)
            for ours in (parent, from_child):
                ours.close()
            for descriptor in filter(None, (pipe, slot, our_end)):
                os.close(descriptor)
            if site_has_threads:
                child.start_afresh(order, to_supervisor, pulse, stacks, lifeline)
            child.run(task, order, to_supervisor, pulse, stacks)
            return
        to_supervisor.close()
        os.close(lifeline)
        try:
            _Supervisor(task, pid, lock, parent, from_child, pulse, stacks).supervise()
        finally:
            lock.release()


def _close_connections() -> None:
    """Close the connections that the site opened while it loaded, since two processes cannot share one."""
    for each in connections.all(initialized_only=True):
        each.close()
        if each.settings_dict["OPTIONS"].get("pool"):
            each.close_pool()  # type: ignore[attr-defined]


def _tell(parent: Connection, *message: object) -> None:
    with suppress(OSError):  # The run goes on if the parent has exited.
        parent.send(message)


class _Supervisor:
    def __init__(
        self,
        task: Task,
        pid: int,
        lock: NoLock,
        parent: Connection,
        reports: Connection,
        pulse: child.Pulse,
        stacks: IO[bytes],
    ) -> None:
        self._task, self._pid, self._lock, self._parent = task, pid, lock, parent
        self._reports, self._pulse, self._stacks = reports, pulse, stacks
        self._lease: Lease | None = None
        self._done = False
        self._printed = self._error = ""
        self._stop_reason: Reason | None = None  # Why the run was told to stop, if it was.
        self._kill_at = math.inf
        signal.signal(signal.SIGTERM, lambda *_: self._ask_to_stop(Reason.SHUTDOWN, _GRACE))
        signal.signal(signal.SIGINT, lambda *_: self._ask_to_stop(Reason.SHUTDOWN, _GRACE))
        signal.signal(signal.SIGALRM, lambda *_: self._ask_to_stop(Reason.TIMEOUT, 0.0))

    def supervise(self) -> None:
        reason, message = self._wait()
        cleaned_up = reason is Reason.ABANDONED or self._let_it_clean_up(reason)
        if not self._done or reason is not Reason.ABANDONED:
            tree.kill(self._pid)
        while self._read_message(0):
            pass
        if self._lease:
            self._lease.stop()
        if self._done:
            return
        if not self._lease:
            _tell(self._parent, "error", message)
            return
        self._stacks.seek(0)
        stacks = text.block(self._stacks.read().decode(errors="replace"))
        result = Result(status_of(reason), reason, error=text.line(message))
        outcome = Outcome(result=result, duration=0.0, traceback=stacks, output=text.block(self._printed))
        if reason is Reason.TIMEOUT and not self._stop_reason:  # A worker's own timeout is not the item's fault.
            outcome = replace(outcome, suspect=self._pulse.item)
        attempt = self._lease.record(outcome)
        # A hung item makes its batch `stuck`, and a task with alert_after has chosen how many failures to bear.
        alerts_anyway = outcome.suspect or self._task.alert_after
        if not cleaned_up or (reason is Reason.TIMEOUT and not alerts_anyway):
            kills.tell(self._task, message or "It was slow to stop for a shutdown.", cleaned_up=cleaned_up)
        _tell(self._parent, "done", attempt)

    def _let_it_clean_up(self, reason: Reason) -> bool:
        """Interrupt the child, and wait a little for it and what it started. Returns whether they have all ended."""
        if reason is not Reason.SHUTDOWN:  # For a shutdown, the child was interrupted when its time began.
            self._signal(child.END_RUN)
            own_timeout = reason is Reason.TIMEOUT and not self._stop_reason
            self._kill_at = time.monotonic() + (_GRACE if own_timeout else _SHORT_GRACE)
        while not (ended := tree.has_ended(self._pid)) and time.monotonic() < self._kill_at:
            self._read_message(_POLL)
        return ended

    def _wait(self) -> tuple[Reason, str]:
        """Wait until the child is dead or must be killed. Returns the reason and message to record in its place."""
        while (code := tree.reap().get(self._pid)) is None:
            self._read_message(_POLL)
            if time.monotonic() >= self._kill_at:
                break
            if self._done:
                continue
            if self._pulse.silent_for > max(self._task.timeout or math.inf, 0 if self._pulse.in_body else _GRACE):
                return Reason.TIMEOUT, too_long(self._task)
            # A child that ends normally clears `in_body` and then changes the fencing number, which looks like a
            # takeover. So `in_body` must be read after `taken_over`.
            if self._lease and self._lease.taken_over and self._pulse.in_body:
                return Reason.LOCK_LOST, _LOST
            if self._lease and self._lease.in_doubt and self._pulse.in_body:
                return Reason.RETRY_LATER, _CUT_OFF
        while self._read_message(0):
            pass
        if self._stop_reason is Reason.TIMEOUT:
            return Reason.TIMEOUT, "It was killed at the timeout of the worker that started it."
        if self._stop_reason or code is None:
            return Reason.SHUTDOWN, ""
        return Reason.ABANDONED, self._error or f"Its process {tree.how_it_ended(code)}."

    def _read_message(self, timeout: float) -> bool:
        """Act on one message from the child. Returns False if there is none."""
        try:
            if not self._reports.poll(timeout):
                return False
            report = self._reports.recv()
        except (EOFError, OSError):  # The child is exiting.
            time.sleep(min(timeout, 0.01))
            return False
        match report:
            case "claimed", state, owner:
                self._lease = Lease(Claim(self._task, state, owner), self._lock)
                _tell(self._parent, "claimed")
            case "printed", printed:
                self._printed = printed
            case "error", message:
                self._error = message
            case "done", _:
                self._done, self._kill_at = True, time.monotonic() + _GRACE
                self._lock.release()
                _tell(self._parent, *report)
            case _:
                _tell(self._parent, *report)
        return True

    def _ask_to_stop(self, reason: Reason, grace: float) -> None:
        if not self._stop_reason and grace:
            self._signal(signal.SIGINT)
        self._stop_reason, self._kill_at = reason, min(self._kill_at, time.monotonic() + grace)

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            os.kill(self._pid, number)
