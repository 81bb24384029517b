"""A Feed as a source of items."""

import json
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import Any

from maintenance.batch.sources.base import GONE, Source
from maintenance.declare.batch import Feed
from maintenance.models import FailedItem
from maintenance.rules.progress import Cursor, Position
from maintenance.run.endings import RunFailed
from maintenance.store.ledger import Ref

_CURSORS_REMEMBERED = 1000


class FeedSource(Source):
    """Items are held as JSON, so that neither a handler nor a rolled-back page can change them."""

    order = "feed"

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._waiting: dict[str, str] = {}  # the rest of the fetched page: cursor to item, both JSON
        self._keys: dict[int, Any] = {}  # the cursors of the copies last handed out
        self._asked: deque[str] = deque(maxlen=_CURSORS_REMEMBERED)

    def begin(self, last: Cursor) -> Cursor | None:
        after = last.after if last.order == self.order else None
        self._fetch(after and after.key)
        return Cursor(self.order, after) if self._waiting else None

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        after = cursor.after and cursor.after.key
        self._drop_through(_json(after))
        if not self._waiting:
            self._fetch(after)
        pairs = [(json.loads(item), json.loads(key)) for key, item in islice(self._waiting.items(), size)]
        self._keys = {id(item): key for item, key in pairs}
        return [item for item, _ in pairs]

    def position(self, item: Any) -> Position:
        return Position(self._keys[id(item)])

    def refs(self, positions: Sequence[Position]) -> list[Ref]:
        return [Ref(key if isinstance(key, str) else _json(key), self._waiting[_json(key)]) for key, _ in positions]

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        return [GONE if entry.model else json.loads(entry.payload) for entry in entries]

    def _fetch(self, after: Any) -> None:
        self._asked.append(_json(after))
        page = [(self._feed.key(item), item) for item in self._feed.fetch(after)]
        fetched = len(page)
        if any(key is None for key, _ in page):
            raise RunFailed("key() returned None. Return the item's cursor.")
        if all(isinstance(key, int | float) for key, _ in page):
            # Numbers have an order that we can enforce. Any other cursor is opaque.
            page = sorted(page, key=lambda pair: pair[0])
            page = [pair for pair in page if not isinstance(after, int | float) or pair[0] > after]
        self._waiting = {}
        for key, item in page:
            if self._waiting.setdefault(_json(key), _json(item)) != _json(item):
                raise RunFailed(
                    f"Two items have the key {_json(key)}, so the cursor cannot tell them apart. Make key() unique."
                )
        self._drop_through(_json(after))
        if fetched and (not self._waiting or next(reversed(self._waiting)) in self._asked):
            raise RunFailed(f"The cursor does not advance: fetch({after!r}) gave nothing new. Return only later items.")

    def _drop_through(self, cursor: str) -> None:
        if cursor in self._waiting:
            keys = list(self._waiting)
            for key in keys[: keys.index(cursor) + 1]:
                del self._waiting[key]


def _json(value: Any) -> str:
    try:
        return json.dumps(value)
    except (TypeError, ValueError) as error:
        raise RunFailed(f"A feed's items and keys must be JSON-able ({error}). Convert them in fetch().") from None
