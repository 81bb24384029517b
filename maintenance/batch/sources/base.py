"""What the batch loop needs from wherever its items come from."""

from collections.abc import Sequence
from typing import Any, Protocol

from maintenance.models import FailedItem
from maintenance.rules.state import Place, Position
from maintenance.store.ledger import Ref

GONE = object()


class Source(Protocol):
    alias: str  # the database that handlers are taken to write to
    model: str  # as the ledger names it: empty for a feed
    locks: bool  # whether items are read again under lock

    def can_resume(self, place: Place) -> bool:
        """Whether the stored cursor means anything to this source."""

    def begin(self, place: Place) -> dict[str, Any] | None:
        """The fields of a new pass's place, or None if there are no items."""

    def page(self, place: Place, size: int) -> list[Any]:
        """Fresh copies of the next items after the cursor. Empty once the pass has drained."""

    def is_at_end(self, place: Place) -> bool:
        """True if it is known, without asking, that no item follows."""

    def cursor(self, item: Any) -> Position:
        """Take this before the handler runs: deleting a row clears its key."""

    def key(self, cursor: Position) -> str:
        """What the ledger calls the item."""

    def ref(self, cursor: Position) -> Ref:
        """The ledger's reference to an item of the present page."""

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        """The items behind ledger entries, with GONE for each that has left the source."""
