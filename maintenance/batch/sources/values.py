"""Strings and integers as a source of items.

They are handled in sorted order, so that the last one says where to go on, however the rest have changed meanwhile.
"""

import json
import reprlib
import time
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Model, QuerySet

from maintenance import compat
from maintenance.batch.sources import locking
from maintenance.batch.sources.base import GONE, Source
from maintenance.batch.sources.queryset import items_since_long_ago
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.rules.progress import Cursor, Position
from maintenance.store.ledger import Ref

Value = str | int

_PER_LOOK_AHEAD = 10
_MOST_PER_QUERY = 10_000
_PER_SKIP = 500  # After a page whose values have all left, this many are looked up at a time.


class SortedSource(Source):
    """Each item is its own key."""

    @abstractmethod
    def following(self, cursor: Cursor, skip: int, count: int) -> list[Any]:
        """Return at most `count` of the items after the cursor, leaving out the first `skip`."""

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        return self.following(cursor, 0, size)

    def further_on(self, cursor: Cursor, distance: int | None) -> list[Any]:
        if distance is not None:
            return self.following(cursor, distance, _PER_LOOK_AHEAD)
        return self.following(cursor, max((self.items_left(cursor) or 0) - _PER_LOOK_AHEAD, 0), _PER_LOOK_AHEAD)[::-1]

    def position(self, item: Any) -> Position:
        return Position(item)

    def refs(self, positions: Sequence[Position]) -> list[Ref]:
        return [Ref(str(each.key), json.dumps(each.key), self.model, by_payload=True) for each in positions]

    def keys_of(self, entries: Sequence[FailedItem]) -> list[Any]:
        """An entry from a time when the task had another kind of item has the key GONE."""
        return [json.loads(entry.payload) if entry.model == self.model else GONE for entry in entries]


class ValueSource(SortedSource):
    """What items() returned. Each run calls it anew, so an item that has left since the last run is not handled."""

    order, model = "values", "(value)"

    def __init__(self, batch: Batch, given: Any, called_at: float) -> None:
        super().__init__()
        self._batch, self._rows = batch, None
        if isinstance(given, QuerySet):
            # Items are never read from a replica, because one that lags would hand back values that are already done.
            self.alias = compat.write_alias(given)
            given = locking.unlocked(given)  # The handler gets no row, and a lock would end with the listing.
            query = given.query
            if len(query.values_select) == 1 and not (query.is_sliced or query.combinator or query.distinct_fields):
                # A visitor can take a row out at any time, so each value is looked up just before its call.
                self._rows, self.fresh_for = given.using(self.alias), 0.0
        self._values = self._sorted(given)
        self._listed_in = time.monotonic() - called_at

    @property
    def shortest_run(self) -> float:
        return 2 * self._listed_in

    def begin(self, last: Cursor) -> Cursor | None:
        return Cursor(self.order, end=Position(self._values[-1])) if self._values else None

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        if self._rows is None:
            return super().page(cursor, size)
        skip, size, column = 0, min(size, _MOST_PER_QUERY), self._rows.query.values_select[0]
        while values := self.following(cursor, skip, _PER_SKIP if skip else size):
            present = set(self._rows.filter(**{f"{column}__in": values}))
            if matching := [value for value in values if value in present]:
                return matching[:size]
            skip += len(values)
        return []

    def following(self, cursor: Cursor, skip: int, count: int) -> list[Any]:
        start, stop = self._bounds(cursor)
        return self._values[start + skip : min(start + skip + count, stop)]

    def items_left(self, cursor: Cursor) -> int:
        start, stop = self._bounds(cursor)
        return max(stop - start, 0)

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        found = [(key, _find(self._values, key)) for key in self.keys_of(entries)]
        return [_find(self._since_long_ago, key) if value is GONE else value for key, value in found]

    @cached_property
    def _since_long_ago(self) -> list[Value]:
        return next(iter(items_since_long_ago(self._batch, self._sorted)), [])

    def _bounds(self, cursor: Cursor) -> tuple[int, int]:
        """The pass ends where it would have ended when it began, so that a growing list cannot keep it open."""
        start, stop = (_index_after(self._values, each.key) if each else 0 for each in (cursor.after, cursor.end))
        return start, stop

    def _sorted(self, given: Any) -> list[Value]:
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise ImproperlyConfigured(
                f"items() returned {reprlib.repr(given)}. Return a QuerySet, such as Model.objects.all(), or a list "
                "or generator of strings or integers."
            )
        values = set()
        for value in given.using(self.alias) if isinstance(given, QuerySet) else given:
            if isinstance(value, bool) or not isinstance(value, str | int):
                raise ImproperlyConfigured(
                    f"items() gave {reprlib.repr(value)}, which is neither a string nor an integer, so nothing was "
                    f"handled. {_advice(value, given)}"
                )
            values.add(value)
            if not len(values) % 1000:
                self._batch.run.check_in()
        return sorted(values, key=_rank)


def _rank(value: Value) -> tuple[bool, Value]:
    """Integers come before strings."""
    return isinstance(value, str), value


def _index_after(values: list[Value], value: Value) -> int:
    return bisect_right(values, _rank(value), key=_rank)


def _find(values: list[Value], key: Any) -> Any:
    """Return the listed value, which may be a member of an enum where the stored key is plain, or GONE."""
    index = 0 if key is GONE else _index_after(values, key)
    return values[index - 1] if index and values[index - 1] == key else GONE


def _advice(value: Any, given: Any) -> str:
    if isinstance(value, Model):
        return "Return a QuerySet as it is, with no list() or iterator()."
    if isinstance(value, PathLike):
        return "Give str(path) for each path."
    if value is None:
        return "Leave out None, as with exclude(field=None)."
    if isinstance(value, tuple | dict) and isinstance(given, QuerySet):
        return "Use only() in place of values() and values_list(), or list one field with flat=True."
    if isinstance(value, tuple | dict | list):
        return "Give each item's key, and look the rest up in process(). For an outside source, write a Feed."
    return "Give str(value) for each value."
