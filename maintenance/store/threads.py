"""Reusable daemon threads, for heartbeats and calls to Redis. Starting a thread costs more than most such calls.

ThreadPoolExecutor would not do: an exiting process waits for its threads, and a call here may never return.
"""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from maintenance import process

_IDLE_SECONDS = 3.0
# freezegun shows each thread a different time, but it cannot replace a function that is wrapped in partial().
_now = partial(time.monotonic)

Call = Callable[[], object]


class Threads:
    """Each call has a thread to itself, an idle one or else a new one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: process.PerProcess[dict[_Worker, bool]] = process.PerProcess(dict)

    def start(self, call: Call, *, after: float = 0.0) -> Callable[[], bool]:
        """Make the call in `after` seconds. Returns a function that cancels it, or returns False if it has begun."""
        try:
            worker, _ = self._idle.get().popitem()
        except KeyError:
            worker = _Worker(self._idle.get())
            process.start_thread(worker.work, self._name)
        worker.give(call, _now() + after)
        return partial(worker.cancel, call)


class _Worker:
    """One thread. It is woken only if it would sleep past its call, so a cancelled call costs no thread switch."""

    def __init__(self, idle: dict["_Worker", bool]) -> None:
        self._idle = idle
        self._changed = threading.Condition(threading.Lock())
        self._call: Call | None = None
        self._due = self._wakes_at = math.inf

    def give(self, call: Call, due: float) -> None:
        with self._changed:
            self._call, self._due = call, due
            if due < self._wakes_at:
                self._changed.notify()

    def cancel(self, call: Call) -> bool:
        with self._changed:
            if in_time := self._call is call:
                self._become_idle()
            return in_time

    def work(self) -> None:
        while call := self._wait_for_call():
            call()
            del call  # An idle thread must not keep the last run's objects alive.
            with self._changed:
                self._become_idle()

    def _become_idle(self) -> None:
        self._call, self._due = None, _now() + _IDLE_SECONDS
        self._idle[self] = True

    def _wait_for_call(self) -> Call | None:
        """Return the next call once it is due, or None after _IDLE_SECONDS without one."""
        with self._changed:
            while (left := self._due - _now()) > 0 or not (self._call or self._idle.pop(self, False)):
                # With no time left, start() has just taken this thread, and is about to give it a call.
                self._wakes_at = self._due if left > 0 else math.inf
                self._changed.wait(left if 0 < left < math.inf else None)
            call, self._call = self._call, None
            return call
