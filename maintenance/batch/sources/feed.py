"""A Feed as a source of items."""

import json
import math
import reprlib
import time
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from typing import Any

from maintenance.batch.sources.base import GONE, Source
from maintenance.batch.sources.feed_page import Bookmark, Entry, Page, Seen, has_numeric_keys, key_hash
from maintenance.declare.batch import Feed
from maintenance.models import FailedItem
from maintenance.rules.progress import Cursor, Position
from maintenance.rules.result import RetryLater, StopBatch
from maintenance.run.endings import RunFailed
from maintenance.store import database, ledger
from maintenance.store.ledger import Ref

MOST_ITEMS = 100_000  # In one page.
MOST_PAGE_BYTES = 100_000_000  # All three sizes are measured as JSON.
MOST_ITEM_BYTES = 5_000_000
MOST_KEY_BYTES = 10_000
_FIRST_RECOUNT, _RECOUNT_EVERY = 1.5, 5.0
_UNSTORED = ""  # The payload of an item that the ledger cannot hold.


class FeedSource(Source):
    order = "feed"
    sees_whole_pass = False

    def __init__(self, feed: Feed) -> None:
        super().__init__()
        self._feed = feed
        self._seen = Seen()
        self._page = Page([], Bookmark(), self._seen)
        self._handed_out: dict[int, int] = {}  # From the id() of each copy to its index in the page.
        self._last_fetch: tuple[Any, int] = (None, 0)  # What fetch() was given, and how many items came.
        self._recount_at = time.monotonic() + _FIRST_RECOUNT

    def begin(self, last: Cursor) -> Cursor | None:
        after = last.after if last.order == self.order else None
        self._next_page(after)
        return Cursor(self.order, after) if self._page.waiting else None

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        if not self._remaining(cursor) and not self._had_caught_up():
            self._next_page(cursor.after)
        indexes = self._remaining(cursor)[:size]
        entries = [self._page.waiting[index] for index in indexes]
        self._reject_keys_in_ledger(entries)
        self.rejected |= {_ref(entry): entry.error for entry in entries if entry.error}
        return self._copies(indexes)

    def further_on(self, cursor: Cursor, distance: int | None) -> list[Any]:
        """Stay within the fetched page. Some sources forget an item once they are asked for those after it."""
        remaining = self._remaining(cursor)
        indexes = remaining[::-1] if distance is None else remaining[distance:]
        return self._copies(index for index in indexes[:10] if not self._page.waiting[index].error)

    def position(self, item: Any) -> Position:
        return self._page.position(self._handed_out[id(item)])

    def refs(self, positions: Sequence[Position]) -> list[Ref]:
        return [_ref(self._page.waiting[self._page.index[Bookmark.of(each).item]]) for each in positions]

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        return [GONE if entry.model or entry.payload == _UNSTORED else json.loads(entry.payload) for entry in entries]

    def _remaining(self, cursor: Cursor) -> range:
        """Return the indexes of the page's waiting entries that follow the cursor."""
        return range(self._page.index.get(Bookmark.of(cursor.after).item, -1) + 1, len(self._page.waiting))

    def _copies(self, indexes: Iterable[int]) -> list[Any]:
        payloads = {index: self._page.waiting[index].payload for index in indexes}
        copies = {index: json.loads(payload) if payload else object() for index, payload in payloads.items()}
        self._handed_out = {id(item): index for index, item in copies.items()}
        return list(copies.values())

    def _reject_keys_in_ledger(self, entries: list[Entry]) -> None:
        """The scan passes over an item whose key is in the ledger, which would lose a different item with that key."""
        by_digest = {_ref(entry).digest: entry for entry in entries if not entry.error}
        failed = ledger.entries(self._feed.run._active.task.name).filter(model="", digest__in=list(by_digest))
        for digest, payload in failed.values_list("digest", "payload"):
            if payload != by_digest[digest].payload:
                by_digest[digest].reject_as_repeat()

    def _had_caught_up(self) -> bool:
        """Now and then, fetch the last page again. If it has grown, it held all that there was, and the pass ends."""
        after, count = self._last_fetch
        if not count or time.monotonic() < self._recount_at:
            return False
        self._recount_at = time.monotonic() + _RECOUNT_EVERY
        return count < MOST_ITEMS and sum(1 for _ in islice(self._feed.fetch(after), count + 1)) > count

    def _next_page(self, position: Position | None) -> None:
        """Fetch the page after the cursor. Leave an empty page if the source has nothing new."""
        start = Bookmark.of(position)
        if len(self._seen.fingerprints) > MOST_ITEMS:
            self._seen = Seen()
        self._seen.add([entry.fingerprint for entry in self._page.waiting])
        self._seen.add([*start.recent.split(), *start.repeats.split()])
        # A source that is stuck, and changes its items on each call, must not fill the ledger with repeats.
        had_only_repeats = bool(self._page.waiting) and all(entry.is_repeat for entry in self._page.waiting)

        after, asked, reached_end = start.fetch_after, [], False
        while after not in asked:
            asked.append(after)
            entries = self._fetch(after)
            # A page that is shorter than an earlier one had room for new items, so the source has none.
            is_short = not entries or len(entries) < start.largest_page
            reached_end = reached_end or is_short
            largest_page = max(start.largest_page, len(entries))
            self._page = Page(entries, start._replace(fetch_after=after, largest_page=largest_page), self._seen)
            has_new = not all(entry.is_repeat for entry in self._page.waiting)
            has_known_key = any(entry.key_hash in self._seen.key_hashes for entry in entries)
            if has_new or (self._page.waiting and (is_short or has_known_key) and not had_only_repeats):
                return
            # The page has only repeats, and new items may follow its last key. Ask for them only if the cursor would
            # recognise everything since that key's first place, because the source may go on from there.
            last = self._page.entries[-1].key if entries else position and position.key
            if not self._page.waiting and f" {key_hash(last)}" in f" {start.recent}":
                after = last
        self._page = Page([], start, self._seen)
        if not reached_end:
            raise RunFailed(
                f"The cursor does not advance: fetch({asked[0]!r}) gave nothing new. Return only later items."
            )

    def _fetch(self, after: Any) -> list[Entry]:
        """Call fetch(), and return the items that have a usable key."""
        page, fetched, size = [], 0, 0
        for fetched, item in enumerate(self._feed.fetch(after), 1):
            if entry := self._encode(item):
                page.append(entry)
                size += len(entry.payload)
            if fetched >= MOST_ITEMS or size >= MOST_PAGE_BYTES:
                break
        page = self._without_stray_keys(page, after)
        whole = fetched < MOST_ITEMS and size < MOST_PAGE_BYTES
        if len(page) >= (2 if after is None else 10) and all(entry.error for entry in page):
            # The fault is in fetch() and not in the items, which would be gone for good behind the cursor.
            self.rejected = {}
            raise RunFailed(
                f"No item of a page of {fetched} can be stored, so the cursor stays before it: {page[-1].error}"
            )
        if fetched and not page and fetched >= min(max(self._last_fetch[1] or 10, 2), 10):
            error, self.rejected = next(iter(self.rejected.values())), {}
            raise RunFailed(f"No item of a page of {fetched} has a key, so the cursor cannot move past it: {error!r}")
        self._last_fetch = (after, fetched if whole else 0)
        if not whole and has_numeric_keys(page) and any(one.key > other.key for one, other in pairwise(page)):
            raise RunFailed(
                f"fetch() gave more than the limit of {MOST_ITEMS:,} items or {MOST_PAGE_BYTES // 10**6} MB for a "
                "page, and out of order. Return smaller pages, oldest first."
            )
        return page

    def _encode(self, item: Any) -> Entry | None:
        """Return the item's key and JSON. An item with no usable key is rejected, and None is returned."""
        payload, fault = _UNSTORED, None
        try:
            payload = _json("item", item, MOST_ITEM_BYTES)
        except ValueError as error:
            fault = error
        try:
            key = self._feed.key(item)
            if key in (None, "") or (isinstance(key, float) and not math.isfinite(key)):
                raise ValueError(f"key() returned {key!r}. Return the item's cursor.")
            stored_key = _json("key", key, MOST_KEY_BYTES)
        except Exception as error:
            if isinstance(error, RetryLater | StopBatch) or database.fault(error):
                raise
            self.rejected[_keyless(item, payload)] = error
            return None
        return Entry(json.loads(stored_key), payload, fault)

    def _without_stray_keys(self, page: list[Entry], after: Any) -> list[Entry]:
        """In a feed of numbers, a key such as "n/a" would become a cursor that fetch() can never go on from."""
        strays = [entry for entry in page if not _is_number(entry.key)]
        if not strays or not (isinstance(after, int | float) or 2 * len(strays) < len(page)):
            return page
        if not isinstance(after, int | float) and not any(isinstance(entry.key, int | float) for entry in page):
            return page  # All the keys are text, and some happen to be digits.
        for entry in strays:
            if entry.error:
                self.rejected[_ref(entry)] = entry.error
            else:
                error = ValueError(f"key() returned {reprlib.repr(entry.key)}, but this feed's keys are numbers.")
                self.rejected[_keyless(json.loads(entry.payload), entry.payload)] = error
        return [entry for entry in page if _is_number(entry.key)]


def _ref(entry: Entry) -> Ref:
    """A repeat gets a ledger entry of its own, apart from the first item with its key."""
    key = entry.key if isinstance(entry.key, str) else json.dumps(entry.key)
    if entry.is_repeat and entry.payload == _UNSTORED:
        return Ref(f"(repeated) {key}", _UNSTORED)
    return Ref(key, entry.payload, by_payload=entry.is_repeat)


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
