"""The classes that a batch extends."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ImproperlyConfigured

from maintenance.declare import refusals
from maintenance.rules.options import Limits

if TYPE_CHECKING:  # models cannot be imported while Django is still listing its apps
    from django.db.models import QuerySet

    from maintenance.run.context import RunContext


class Batch(Limits):
    """Work on many rows. Define `items` and one of `process` and `process_page`."""

    order_by: str | Sequence[str] | None = None
    run: "RunContext"
    # A subclass may write these as text. The package reads only their parsed form.
    page_size: Any
    resume: Any
    max_items: Any
    max_consecutive_errors: Any
    max_attempts: Any
    confirm_over: Any

    def items(self) -> "QuerySet[Any]":
        """The rows to work on."""
        raise NotImplementedError

    def process(self, item: Any, /) -> object:
        """Handle one item. Its writes commit together with the cursor."""
        raise NotImplementedError

    def process_page(self, items: Sequence[Any], /) -> object:
        """Handle a page. A page that fails is rolled back and halved until the bad items stand alone."""
        raise NotImplementedError

    def on_quarantine(self, item: Any, error: BaseException, /) -> None:
        """Called once an item has been set aside for a person."""

    def around_run(self) -> AbstractContextManager[object]:
        """A context manager around each run, for something that the items share."""
        return nullcontext()

    def on_pass_end(self) -> None:
        """Called when a pass drains."""


class Feed(Batch):
    """Work on an outside source. Define `fetch`, `key` and one of `process` and `process_page`."""

    def fetch(self, after: Any, /) -> Iterable[Any]:
        """The next page of JSON-able items, oldest first. `after` is None at first; an empty page drains."""
        raise NotImplementedError

    def key(self, item: Any, /) -> Any:
        """The item's cursor: unique, and JSON-able."""
        raise NotImplementedError


class Purge(Batch):
    """Deletes what `items` returns, a page at a time."""

    confirm_over: Any = "auto"  # The brake's three conditions decide which passes need approval.
    call_delete: bool | None = None  # Whether to call the model's own delete(). A model that has one must choose.
    delete_files: bool = False  # Whether to remove the files of the deleted rows and of their dependants.

    def process_page(self, items: Sequence[Any], /) -> None:
        """Delete the page. Its rows are locked by now, and still match."""
        rows = self.items().filter(pk__in=[item.pk for item in items]).defer(None)
        if refusal := refusals.undecided_delete(rows, self.call_delete):
            raise ImproperlyConfigured(f"Nothing was deleted. {refusal}")
        for each in rows if self.call_delete else [rows]:
            each.delete()


def defines(batch: type[Batch], method: str) -> bool:
    base = Feed if issubclass(batch, Feed) else Batch
    return getattr(batch, method) is not getattr(base, method)
