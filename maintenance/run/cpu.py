"""Measures the CPU time that a run's threads use between two check-ins."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager


class CpuMeter:
    """Any thread may read it, so that the heartbeat can see a run that never returns."""

    def __init__(self) -> None:
        self._clocks: dict[int, int | None] = {}  # Each thread's CPU clock, by the thread's id.
        self._readings: dict[int, float] = {}
        self._lock = threading.Lock()
        self._since_check_in = self._longest = 0.0

    @contextmanager
    def counting_this_thread(self) -> Iterator[None]:
        thread = threading.get_ident()
        with self._lock:
            # macOS has no such clock. There, a thread is measured only when it checks in or ends.
            clock = time.pthread_getcpuclockid(thread) if hasattr(time, "pthread_getcpuclockid") else None
            self._clocks[thread], self._readings[thread] = clock, time.thread_time()
        try:
            yield
        finally:
            with self._lock:
                self._read()
                self._clocks.pop(thread, None)

    def check_in(self) -> None:
        with self._lock:
            self._read()
            self._since_check_in = 0.0

    def longest_stretch(self) -> float:
        """The most CPU time that has been used without a check-in."""
        with self._lock:
            self._read()
            return self._longest

    def _read(self) -> None:
        for thread, clock in self._clocks.items():
            if thread == threading.get_ident():
                now = time.thread_time()
            elif clock is not None:
                now = time.clock_gettime(clock)
            else:
                continue
            self._since_check_in += now - self._readings[thread]
            self._readings[thread] = now
        self._longest = max(self._longest, self._since_check_in)
