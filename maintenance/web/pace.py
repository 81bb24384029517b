"""How a run in a web process gives way to that process's requests."""

import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from maintenance.run.pace import Pace, SharedPace

_INSTANT = 1e-4  # A sleep this long lets the server accept a request and bring it to the middleware.
_LONGEST_WAIT = 0.05
_TAIL = 5e-4  # After a request has left the middleware, the server needs this long to send the response.
_WAIT_PER_WORK = 9  # Even in a process that is never idle, a run works a tenth of the time.


class Traffic:
    """The requests in flight in this process."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self.count = 0

    def enter(self) -> None:
        with self._changed:
            self.count += 1

    def leave(self) -> None:
        with self._changed:
            self.count -= 1
            if not self.count:
                self._changed.notify_all()

    def wait_for_lull(self, timeout: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.count, timeout)


class WebPace(SharedPace):
    """For a run that shares the GIL with visitors too."""

    def __init__(self, traffic: Traffic) -> None:
        super().__init__()
        self._traffic = traffic
        self._credit = 0.0  # How long the run may wait, which it earns by working.
        self._allowance = float("inf")  # How much longer it may wait in the current transaction.
        self._resumed = time.monotonic()

    def yield_to_requests(self) -> None:
        if time.monotonic() - self._resumed >= _INSTANT:  # Otherwise tiny items would do little but sleep.
            self._give_way(_INSTANT)

    def _give_way(self, instant: float) -> None:
        self._credit = min(self._credit + _WAIT_PER_WORK * (time.monotonic() - self._resumed), _LONGEST_WAIT)
        if instant:
            time.sleep(instant)
        if self._traffic.count and (limit := min(self._credit, self._allowance)) > 0:
            began = time.monotonic()
            self._traffic.wait_for_lull(limit)
            time.sleep(_TAIL)
            waited = time.monotonic() - began
            self._credit -= waited
            self._allowance -= waited
        self._resumed = time.monotonic()

    def between_transactions(self, *, one_writer: bool) -> None:
        super().between_transactions(one_writer=one_writer)
        self._allowance = float("inf")
        self._give_way(0)  # No sleep is needed, since the transaction's own statements release the GIL.
        # Inside the transaction, the request in flight may be waiting for our row locks.
        self._allowance = _LONGEST_WAIT

    def page(self, items: list[Any]) -> Sequence[Any]:
        page = _YieldingPage(items)
        page.pace = self
        return page


class _YieldingPage(list[Any]):
    """A page that gives way to requests before each item.

    It keeps the constructor of a list, because Django calls `type(page)(items)` for an `__in` lookup.
    """

    pace = Pace()

    def __iter__(self) -> Iterator[Any]:
        for item in super().__iter__():
            self.pace.yield_to_requests()
            yield item

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self[:],)
