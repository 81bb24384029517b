"""How hard a run may work. Whoever starts the run chooses."""

import math
import time
from collections.abc import Sequence
from typing import Any

# On SQLite, a run rests after each burst of writing. A blocked writer tries again every 100 ms, so it gets its turn.
_BURST = 0.1
_REST = 0.11


class Pace:
    """Works without a break and with full pages, for a database that has no visitors."""

    page_seconds = math.inf  # How long a page should take.
    most_items: float = math.inf  # After this many items, the run stops as it does on a shutdown.

    def yield_to_requests(self) -> None:
        """Called between items and at each check-in."""

    def between_transactions(self, *, one_writer: bool) -> None:
        """Called before each of a batch's transactions."""

    def page(self, items: list[Any]) -> Sequence[Any]:
        return items


class SharedPace(Pace):
    """For a run that shares its database with visitors."""

    page_seconds = 0.06  # Then few pages last the 100 ms that a visitor would notice.

    def __init__(self) -> None:
        self._rested = time.monotonic()

    def between_transactions(self, *, one_writer: bool) -> None:
        if one_writer and time.monotonic() - self._rested >= _BURST:
            time.sleep(_REST)
            self._rested = time.monotonic()
