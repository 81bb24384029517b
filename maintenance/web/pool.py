"""Holds the calls that a request has asked for until its response is sent, then makes them on a thread or inline.

A call either runs one task or refreshes the cached schedule. Calls start in the order in which they were added, and a
task that has just run joins at the back. So when threads are scarce, the task that has waited longest goes next.
"""

import atexit
import math
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass

from django.core.signals import request_finished
from django.db import close_old_connections

from maintenance import process, text
from maintenance.declare import registry
from maintenance.process import log
from maintenance.rules.options import WATCHDOG
from maintenance.run import heartbeat
from maintenance.store import database
from maintenance.web import shutdown

REFRESH = ""  # The name of the call that refreshes the schedule. No task has this name.
MOST_THREADS = 16
MOST_HUNG = 16  # How many hung threads one batch may leave behind.
_ALWAYS_SERVED = (REFRESH, WATCHDOG)  # MOST_THREADS does not apply to these, since they report the tasks that wait.
_LONGEST_TURN = 5.0  # The next call starts after this many seconds, whatever the running task's budget.
_LONGEST_HOLD = 1.0  # A call starts after this many seconds even if no request is seen to finish.
_REFRESH_BUDGET = 2.0
_SPARE_FOR = 30.0  # An extra thread exits after this many idle seconds.
_KEEP_CONNECTION = 2.0  # Seconds to keep a connection for the next call. Opening one costs more than a light run.


@dataclass
class _Call:
    won: bool
    not_before: float


class Pool:
    """Runs one call at a time, and another beside it only when that one has overrun its budget.

    `review` is called with the lock held whenever a call starts or ends, and again after as many seconds as it returns.
    """

    def __init__(
        self,
        lock: threading.Condition,
        run_task: Callable[[str, bool], None],
        refresh: Callable[[], None],
        review: Callable[[], float],
        *,
        threaded: bool,
    ) -> None:
        self._lock, self._threaded = lock, threaded
        self._run_task, self._refresh, self._review = run_task, refresh, review
        self._pending: dict[str, _Call] = {}
        self.running: dict[str, float] = {}  # For each running call, the time at which it overruns its budget.
        self._names: dict[int, str] = {}  # The name of each running call, by its thread's id.
        self._hung: dict[int, str] = {}  # The same for calls that timed out and have yet to return.
        self._pid = os.getpid()
        self._threads = 0
        self._last_ended = -math.inf
        self._listening = False
        self._retired = False

    def may_start(self, name: str) -> bool:
        """Whether this process may start the task, given the calls to it that are running or hung."""
        if name in self.running:
            return False
        if name not in self._hung.values():
            return True
        # A function would only hang again. But a batch can skip the item that hung, and the watchdog is needed.
        goes_on = name == WATCHDOG or ((task := registry.tasks().get(name)) is not None and task.is_batch)
        return goes_on and list(self._hung.values()).count(name) < MOST_HUNG

    def release_hung(self) -> None:
        """Call with the lock held. A run that was recorded as timed out no longer counts towards MOST_THREADS."""
        for thread in list(self._names):
            if (beat := heartbeat.running.get().get(thread)) and beat.recorded_timeout:
                self._hung[thread] = name = self._names.pop(thread)
                del self.running[name]
                self._threads -= 1
                with suppress(RuntimeError):
                    self._add_thread()

    def add(self, name: str, *, won: bool = False, after_response: bool = True) -> None:
        """Call with the lock held. A task has at most one pending call, and none while it runs here."""
        if not self.may_start(name):
            return
        not_before = time.monotonic() + _LONGEST_HOLD if after_response else 0.0
        call = self._pending.setdefault(name, _Call(won, not_before))
        call.won |= won
        if after_response and not self._listening:
            # The receiver is connected only while calls wait, so that other requests pay nothing for it.
            self._listening = True
            request_finished.connect(self._on_request_finished, weak=False)
        self._add_thread()

    def waiting_for_thread(self) -> set[str]:
        """Call with the lock held. Returns the tasks that cannot start only because MOST_THREADS are running."""
        return self._pending.keys() - self._startable().keys()

    def retire(self) -> None:
        with self._lock:
            self._retired = True
            self._pending.clear()
            self._lock.notify_all()

    def _on_request_finished(self, **kwargs: object) -> None:
        if os.getpid() != self._pid:
            request_finished.disconnect(self._on_request_finished)
            return
        with self._lock:
            self._listening = False
            request_finished.disconnect(self._on_request_finished)
            for call in self._pending.values():
                call.not_before = 0.0
            self._lock.notify_all()
        while not self._threaded:
            with self._lock:
                if not (taken := self._take_call(beside_others=True)):
                    return
            # The visitor's language, user and request are in context variables, and must not reach the call.
            Context().run(self._make_call, *taken)

    def _add_thread(self) -> None:
        """Keep one thread free while calls are pending, in case the running calls overrun their budgets."""
        if not self._threaded:
            return
        if self._startable() and len(self.running) == self._threads:
            process.start_thread(self._work, "maintenance")
            if not self._threads:
                atexit.register(self._stop)
                # This is the hook of concurrent.futures. Python has no public one that precedes the wait for threads.
                with suppress(AttributeError, RuntimeError):
                    threading._register_atexit(self._stop_coroutines)  # type: ignore[attr-defined]
            self._threads += 1
        self._lock.notify_all()

    def _startable(self) -> dict[str, _Call]:
        full = sum(name not in _ALWAYS_SERVED for name in self.running) >= MOST_THREADS
        return {name: call for name, call in self._pending.items() if not full or name in _ALWAYS_SERVED}

    def _work(self) -> None:
        while taken := self._wait_for_call():
            while taken:
                # Each call starts without the context variables that the last one set.
                Context().run(self._make_call, *taken)
                taken = self._wait_for_call(_KEEP_CONNECTION) if database.kept() else None
            database.reset()

    def _wait_for_call(self, at_most: float = math.inf) -> tuple[str, bool] | None:
        """Return the next call. None means that `at_most` has passed or, without it, that this thread should exit."""
        idle_since = time.monotonic()
        with self._lock:
            while not (taken := self._take_call()):
                now = time.monotonic()
                left = idle_since + at_most - now
                if left <= 0 or (self._retired and left < math.inf):
                    return None
                spare = self._threads > len(self.running) + 1
                if self._retired or (spare and now - idle_since >= _SPARE_FOR):
                    self._threads -= 1
                    self._lock.notify_all()
                    return None
                timeout = min(self._review(), self._next_start() - now, left, _SPARE_FOR if spare else math.inf)
                self._lock.wait(None if math.isinf(timeout) else timeout)
            return taken

    def _next_start(self) -> float:
        soonest = min((call.not_before for call in self._startable().values()), default=math.inf)
        return max([soonest, *self.running.values()])

    def _take_call(self, *, beside_others: bool = False) -> tuple[str, bool] | None:
        """Mark the oldest call that may start as running. Returns its name, and whether it won the dice."""
        now = time.monotonic()
        if not beside_others and self._next_start() > now:
            return None
        name = next((name for name, call in self._startable().items() if call.not_before <= now), None)
        if name is None:
            return None
        task = registry.tasks().get(name)
        self.running[name] = now + min(task.budget if task else _REFRESH_BUDGET, _LONGEST_TURN)
        self._names[threading.get_ident()] = name
        won = self._pending.pop(name).won
        self._review()
        with suppress(RuntimeError):  # If the system has no more threads, the other calls wait their turn.
            self._add_thread()
        return name, won

    def _make_call(self, name: str, won: bool) -> None:
        busy = self._threaded and time.monotonic() - self._last_ended < _KEEP_CONNECTION
        try:
            if self._threaded:
                database.avoid_pools()
                database.drop_dead()
            if name == REFRESH:
                self._refresh()
            else:
                self._run_task(name, won)
            if self._threaded and database.left_open():
                database.reset()
            elif busy:
                database.close_or_renew()
            elif not database.in_transaction():
                close_old_connections()  # As after a request, CONN_MAX_AGE decides whether a connection is kept.
        except BaseException as error:
            log.warning("A maintenance call failed: %s", text.describe(error))
        with self._lock:
            self._last_ended = time.monotonic()
            if self._hung.pop(threading.get_ident(), None):
                self._threads += 1
            else:
                self._names.pop(threading.get_ident(), None)
                del self.running[name]
            self._review()
            self._lock.notify_all()

    def _stop_coroutines(self) -> None:
        if os.getpid() == self._pid:
            with self._lock:
                shutdown.cancel_coroutines(self._lock, self._names)

    def _stop(self) -> None:
        """At exit, wait for the runs that are about to stop, and record the rest."""
        if os.getpid() != self._pid:  # A forked child inherits exit handlers, but no threads.
            return
        process.shutdown.get().set()
        self.retire()
        with self._lock:
            shutdown.wait_for_runs(self._lock, self._names)
            left = list(self._names)
        shutdown.abandon_functions(left)
