"""What the batch loop needs from wherever its items come from."""

from collections.abc import Sequence
from typing import Any, Protocol

from maintenance.rules.state import Place
from maintenance.store.ledger import Ref

GONE = object()


class Source(Protocol):
    alias: str  # the database that handlers are taken to write to

    def can_resume(self, place: Place) -> bool:
        """Whether the stored cursor means anything to this source."""

    def begin(self, place: Place) -> dict[str, Any] | None:
        """The fields of a new pass's place, or None if there are no items."""

    def page(self, place: Place, size: int) -> list[Any]:
        """Fresh copies of the next items after the cursor. Empty once the pass has drained."""

    def is_at_end(self, place: Place) -> bool:
        """True if it is known, without asking, that no item follows."""

    def cursor(self, item: Any) -> Any:
        """Take this before the handler runs: deleting a row clears its key."""

    def ref(self, cursor: Any) -> Ref:
        """The ledger's reference to an item of the present page."""

    def load(self, payloads: Sequence[str]) -> list[Any]:
        """The items behind ledger entries, with GONE for each that has left the source."""
