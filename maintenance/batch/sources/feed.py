"""A Feed as a source of items."""

import json
import math
import reprlib
import time
from collections import OrderedDict, deque
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import Any

from maintenance.batch.sources.base import GONE, Source
from maintenance.declare.batch import Feed
from maintenance.models import FailedItem
from maintenance.rules.progress import Cursor, Position
from maintenance.rules.result import RetryLater, StopBatch
from maintenance.run.endings import RunFailed
from maintenance.store import database
from maintenance.store.ledger import Ref

MOST_ITEMS = 100_000  # of one page
MOST_PAGE_BYTES = 100_000_000  # as JSON, like the two below
MOST_ITEM_BYTES = 5_000_000
MOST_KEY_BYTES = 10_000
_CURSORS_REMEMBERED = 1000
_FIRST_RECOUNT, _RECOUNT_EVERY = 1.5, 5.0
_UNSTORED = ""  # the payload of an item that the ledger cannot hold


class FeedSource(Source):
    """Items are held as JSON, so that neither a handler nor a rolled-back page can change them."""

    order = "feed"
    sees_whole_pass = False

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        self._waiting: OrderedDict[str, str] = OrderedDict()  # the rest of the fetched page: key to item, both JSON
        self._keys: dict[int, Any] = {}  # of the copies last handed out
        self._asked: deque[str] = deque(maxlen=_CURSORS_REMEMBERED)
        self._last_fetch: tuple[Any, int] = (None, 0)  # what it was given, and how many items came
        self._recount_at = time.monotonic() + _FIRST_RECOUNT

    def begin(self, last: Cursor) -> Cursor | None:
        after = last.after if last.order == self.order else None
        self._fetch(after and after.key)
        return Cursor(self.order, after) if self._waiting else None

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        self._drop_through(after := cursor.after and cursor.after.key)
        if not self._waiting and not self._had_caught_up():
            self._fetch(after)
        return self._copies(islice(self._waiting.items(), size))

    def further_on(self, cursor: Cursor, distance: int | None) -> list[Any]:
        """Within the fetched page. To fetch after an item that is not done would tell some sources to forget it."""
        self._drop_through(cursor.after and cursor.after.key)
        items = reversed(self._waiting.items()) if distance is None else islice(self._waiting.items(), distance, None)
        return self._copies(islice(items, 10))

    def position(self, item: Any) -> Position:
        return Position(self._keys[id(item)])

    def refs(self, positions: Sequence[Position]) -> list[Ref]:
        return [_ref(key, self._waiting[json.dumps(key)]) for key, _ in positions]

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        return [GONE if entry.model or entry.payload == _UNSTORED else json.loads(entry.payload) for entry in entries]

    def _copies(self, waiting: Iterable[tuple[str, str]]) -> list[Any]:
        pairs = [(json.loads(item) if item else object(), json.loads(key)) for key, item in waiting]
        self._keys = {id(item): key for item, key in pairs}
        return [item for item, _ in pairs]

    def _had_caught_up(self) -> bool:
        """Now and then, fetch the last page again. If it has grown, it held all that there was, and the pass ends."""
        after, count = self._last_fetch
        if not count or time.monotonic() < self._recount_at:
            return False
        self._recount_at = time.monotonic() + _RECOUNT_EVERY
        return count < MOST_ITEMS and sum(1 for _ in islice(self._feed.fetch(after), count + 1)) > count

    def _fetch(self, after: Any) -> None:
        self._asked.append(json.dumps(after))
        page, fetched, size = [], 0, 0
        for fetched, item in enumerate(self._feed.fetch(after), 1):
            if pair := self._encode(item):
                page.append(pair)
                size += len(pair[1])
            if fetched >= MOST_ITEMS or size >= MOST_PAGE_BYTES:
                break
        page = self._without_stray_keys(page, after)
        whole, keyed = fetched < MOST_ITEMS and size < MOST_PAGE_BYTES, len(page)
        if keyed >= (2 if after is None else 10) and all(payload == _UNSTORED for _, payload in page):
            # The fault is in fetch() and not in the items, which would be gone for good behind the cursor.
            error, self.rejected = next(reversed(self.rejected.values())), {}
            raise RunFailed(f"No item of a page of {fetched} can be stored, so the cursor stays before it: {error}")
        if fetched and not keyed and fetched >= min(max(self._last_fetch[1] or 10, 2), 10):
            error, self.rejected = next(iter(self.rejected.values())), {}
            raise RunFailed(f"No item of a page of {fetched} has a key, so the cursor cannot move past it: {error!r}")
        self._last_fetch = (after, fetched if whole else 0)
        if all(isinstance(key, int | float) for key, _ in page):
            # Numbers have an order that we can enforce. Any other cursor is opaque.
            if not whole and any(one[0] > other[0] for one, other in pairwise(page)):
                raise RunFailed(
                    f"fetch() gave more than the limit of {MOST_ITEMS:,} items or {MOST_PAGE_BYTES // 10**6} MB for a "
                    "page, and out of order. Return smaller pages, oldest first."
                )
            page = sorted(page, key=lambda pair: pair[0])
            page = [pair for pair in page if not isinstance(after, int | float) or pair[0] > after]
        self._waiting = OrderedDict()
        for key, payload in page:
            if self._waiting.setdefault(json.dumps(key), payload) != payload:
                raise RunFailed(
                    f"Two items have the key {key!r}, so the cursor cannot tell them apart. Make key() unique."
                )
        self._drop_through(after)
        if keyed and (not self._waiting or next(reversed(self._waiting)) in self._asked):
            raise RunFailed(f"The cursor does not advance: fetch({after!r}) gave nothing new. Return only later items.")

    def _encode(self, item: Any) -> tuple[Any, str] | None:
        """Its key and its JSON. An item that lacks either is rejected, and with no key it is left out of the page."""
        payload, fault = _UNSTORED, None
        try:
            payload = _json("item", item, MOST_ITEM_BYTES)
        except ValueError as error:
            fault = error
        try:
            key = self._feed.key(item)
            if key in (None, "") or (isinstance(key, float) and not math.isfinite(key)):
                raise ValueError(f"key() returned {key!r}. Return the item's cursor.")
            _json("key", key, MOST_KEY_BYTES)
        except Exception as error:
            if isinstance(error, RetryLater | StopBatch) or database.fault(error):
                raise
            self.rejected[_keyless(item, payload)] = error
            return None
        if fault:
            self.rejected[_ref(key, payload)] = fault
        return key, payload

    def _without_stray_keys(self, page: list[tuple[Any, str]], after: Any) -> list[tuple[Any, str]]:
        """In a feed of numbers, a key such as "n/a" would become a cursor that fetch() can never go on from."""
        strays = [pair for pair in page if not _is_number(pair[0])]
        if not strays or not (isinstance(after, int | float) or 2 * len(strays) < len(page)):
            return page
        if not isinstance(after, int | float) and not any(isinstance(key, int | float) for key, _ in page):
            return page  # all are text, and some happen to be digits
        for key, payload in strays:
            if payload != _UNSTORED:  # otherwise it is rejected already
                error = ValueError(f"key() returned {reprlib.repr(key)}, but this feed's keys are numbers.")
                self.rejected[_keyless(json.loads(payload), payload)] = error
        return [pair for pair in page if _is_number(pair[0])]

    def _drop_through(self, key: Any) -> None:
        stored = json.dumps(key)
        while stored in self._waiting:
            self._waiting.popitem(last=False)


def _ref(key: Any, payload: str) -> Ref:
    return Ref(key if isinstance(key, str) else json.dumps(key), payload)


def _keyless(item: Any, payload: str) -> Ref:
    return Ref(f"(no key) {reprlib.repr(item)}", payload, by_payload=bool(payload))


def _is_number(key: Any) -> bool:
    return isinstance(key, int | float) or (isinstance(key, str) and key.isdecimal())


def _json(what: str, value: Any, limit: int) -> str:
    try:
        stored = json.dumps(value)
    except (TypeError, ValueError, RecursionError) as error:
        problem = f"must be JSON-able ({error}). Convert it in fetch()"
    else:
        if len(stored) <= limit:
            return stored
        problem = f"is past the limit of {limit:,} bytes of JSON. Return a reference to it instead"
    raise ValueError(f"A feed's {what} {problem}: {reprlib.repr(value)}")
