"""What the batch loop needs from wherever its items come from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from django.db import DEFAULT_DB_ALIAS

from maintenance.models import FailedItem
from maintenance.rules.backlog import Count
from maintenance.rules.deletions import Deletions
from maintenance.rules.progress import Cursor, Position, Progress
from maintenance.store.ledger import Ref

GONE = object()  # Stands for a failed item that is no longer in its source.

Handler = Callable[[Sequence[Any]], None]


class ItemLeft(Exception):
    """A failed item is no longer in its source."""


class Handled(NamedTuple):
    done: int
    stayed: int = 0  # rows that were deleted, and are still in items()
    unseen: bool = False  # whether the rows went with no signal, file or call of the site's code


@dataclass(frozen=True)
class Span:
    """A page that is known by its bounds, with no row loaded."""

    ranges: list[Any]
    size: int
    last: Position

    def __len__(self) -> int:
        return self.size


class Source(ABC):
    order: str  # a stored cursor means something only if it belongs to this ordering
    alias = DEFAULT_DB_ALIAS  # the database that handlers are taken to write to
    model = ""  # the label of the items' model in the ledger
    fresh_for = math.inf  # seconds after which the rest of a page is read again
    locks = False  # whether items are read again under lock
    waits = True  # whether an item waits for its row while a visitor holds it
    deletes = False  # whether it is a purge
    first_pass_needs_approval = False  # whether a person must see the first pass, however small it is
    sees_whole_pass = True  # whether it knows where a pass ends, and can read any item before that

    def __init__(self) -> None:
        self.rejected: dict[Ref, BaseException] = {}  # The loop quarantines these, which cannot be keyed or stored.

    @abstractmethod
    def begin(self, last: Cursor) -> Cursor | None:
        """The cursor of a new pass, or None if there are no items."""

    @abstractmethod
    def page(self, cursor: Cursor, size: int) -> list[Any]:
        """Fresh copies of the next items. Empty once the pass has drained."""

    @abstractmethod
    def further_on(self, cursor: Cursor, distance: int | None) -> list[Any]:
        """A few items from about that far after the cursor. With None, the last ones, backwards."""

    @abstractmethod
    def position(self, item: Any) -> Position:
        """Take this before the handler runs: deleting a row clears its key."""

    @abstractmethod
    def refs(self, positions: Sequence[Position]) -> list[Ref]:
        """The ledger's references to items of the present page."""

    @abstractmethod
    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        """The items behind ledger entries, with GONE for each that has left the source."""

    def items_left(self, cursor: Cursor) -> int | None:
        """A quick estimate, if one can be made."""
        return None

    def preview(self, cursor: Cursor, seconds: float) -> Deletions | None:
        """What the rest of this pass would delete, counted in about that time. None unless it is a purge."""
        return None

    @property
    def shortest_run(self) -> float:
        """The seconds that a run needs, whatever its budget, so as not to spend most of them on finding its items."""
        return 0.0

    def backlog(self, progress: Progress) -> Count | None:
        """How many items are waiting, including those that have come since the pass began. None if it is unknown."""
        return None

    def is_at_end(self, cursor: Cursor) -> bool:
        """True if it is known, without asking, that no item follows."""
        return cursor.after is not None and cursor.after == cursor.end

    def span(self, cursor: Cursor, size: int) -> Span | None:
        """Return the bounds of the next page, if it can be handled without loading its rows."""
        return None

    def lock(self, items: Sequence[Any], *, retry: bool) -> Sequence[Any]:
        """Where `locks` is set: lock the items, and return fresh copies of those that still match."""
        return items

    def handle(self, items: Any, handler: Handler, *, retry: bool) -> Handled:
        """Lock the items if need be, and pass those that still match to the handler. Call it in their transaction."""
        if items := self.lock(items, retry=retry):
            handler(items)
        return Handled(len(items))
