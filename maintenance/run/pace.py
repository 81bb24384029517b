"""How hard a run may work. Whoever starts the run chooses."""

import math
import time
from collections.abc import Sequence
from typing import Any

_BURST = 0.1
_REST = 0.11  # a blocked SQLite writer looks again every 100 ms


class Pace:
    """Flat out: for a command, which has the process and its operator's attention to itself."""

    page_seconds: float | None = None  # how long a page should take, where that matters
    most_items: float = math.inf  # after this many, the run stops as it does on a shutdown

    def yield_to_requests(self) -> None:
        """Called between items and at each check-in."""

    def between_transactions(self, *, one_writer: bool) -> None:
        """Called before each of a batch's transactions."""

    def page(self, items: list[Any]) -> Sequence[Any]:
        return items


class SharedPace(Pace):
    """For a run that shares its database with visitors."""

    def __init__(self, page_seconds: float = 0.1) -> None:
        self.page_seconds = page_seconds
        self._rested = time.monotonic()

    def between_transactions(self, *, one_writer: bool) -> None:
        if one_writer and time.monotonic() - self._rested >= _BURST:
            time.sleep(_REST)
            self._rested = time.monotonic()
