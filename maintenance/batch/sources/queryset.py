"""A QuerySet as a source of items."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

from django.core.exceptions import ValidationError
from django.db import connections, router
from django.db.models import IntegerField, Max, Q, QuerySet

from maintenance.batch.sources import locking
from maintenance.batch.sources.base import GONE
from maintenance.batch.sources.keyset import Keyset
from maintenance.declare.batch import Batch, Purge
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules.result import Reason
from maintenance.rules.state import Place, Position
from maintenance.run.endings import RunFailed
from maintenance.store.ledger import Ref

_POSITIONS_REMEMBERED = 100


class QuerySetSource:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        given: Any = batch.items()
        self.ordering = Keyset(given, batch.order_by)
        self.model: str = self.ordering.meta.label_lower
        # Never a replica: one that lags would hand back rows that are already done.
        self.alias: str = given._db or router.db_for_write(given.model)
        self.locks: bool = given.query.select_for_update or isinstance(batch, Purge)
        self._given = self._prepared(given)
        self._rows = locking.unlocked(self._given)
        self._bounds: Q | None = None
        self._passed: deque[Any] = deque(maxlen=_POSITIONS_REMEMBERED)
        if column := self.ordering.unindexed():
            _warn_once(type(batch).__name__, column)

    def can_resume(self, place: Place) -> bool:
        return place.order == self.ordering.signature

    def begin(self, place: Place) -> dict[str, Any] | None:
        last = self._rows.prefetch_related(None).order_by(*self.ordering.reversed_terms).first()
        if last is None:
            return None
        top, key, end = None, self.ordering.key, self.cursor(last)
        if len(key) == 1 and key[0] is not self.ordering.columns[0] and isinstance(key[0].field, IntegerField):
            # Under another ordering, new rows can land before the end for ever. Their keys give them away.
            top = self._table.aggregate(top=Max("pk"))["top"]
        bounds = {"end": end.key, "end_exact": end.exact, "top": top}
        return {"order": self.ordering.signature, "after": Position(None), **bounds}

    def ranges(self, place: Place, rows: QuerySet[Any] | None = None) -> list[QuerySet[Any]]:
        """What is left of the pass, as queries to read in turn."""
        if self._bounds is None:
            self._bounds = self.ordering.up_to(place.end_exact or self._exact(place.end))
            if place.top is not None:
                self._bounds &= Q(pk__lte=place.top)
        rows = self._rows if rows is None else rows
        if place.after is None:
            return [rows.filter(self._bounds)]
        after = place.after_exact or self._exact(place.after)
        return [rows.filter(self._bounds & condition) for condition in self.ordering.after(after)]

    def page(self, place: Place, size: int) -> list[Any]:
        found: list[Any] = []
        for rows in self.ranges(place):
            found += rows[: size - len(found)]
            if len(found) == size:
                break
        if len(self._rows.query.alias_map) > 1 or len(self.ordering.columns) > 1:
            # A join can repeat a row, and so can a row that moves between two of the queries.
            found = list({str(self.ordering.exact_key(row)): row for row in found}.values())
        if found:
            self._require_advance(place, found[0], found[-1])
        return found

    def is_at_end(self, place: Place) -> bool:
        return place.after is not None and (place.after, place.after_exact) == (place.end, place.end_exact)

    def cursor(self, item: Any) -> Position:
        return self.ordering.position(item)

    def key(self, cursor: Position) -> str:
        parts = self.ordering.key_of(cursor.key)
        return str(parts[0]) if len(parts) == 1 else json.dumps(parts)

    def ref(self, cursor: Position) -> Ref:
        texts, exact = self.ordering.key_of(cursor.key), self.ordering.key_of(cursor.exact)
        by_text = self._table.filter(self.ordering.among([self._key_from_text(texts)]))
        found_by_text = not any(column.annotation for column in self.ordering.key) or by_text.exists()
        return Ref(self.key(cursor), json.dumps(texts if found_by_text else {"exact": exact}), self.model)

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        keys = []
        for entry in entries:
            # A key that no longer fits the model belongs to no row.
            with suppress(ValidationError, ValueError, TypeError):
                if entry.model == self.model:
                    stored = json.loads(entry.payload)
                    keys.append(stored["exact"] if isinstance(stored, dict) else self._key_from_text(stored))
        found = {}
        for rows in filter(lambda rows: rows is not None, (self._given, self._since_ever) if keys else ()):
            for row in locking.unlocked(rows).filter(self.ordering.among(keys)):
                texts = self.ordering.key_of(self.cursor(row).key)
                found[json.dumps(texts)] = found[json.dumps({"exact": self.ordering.exact_key(row)})] = row
        return [found.get(entry.payload, GONE) if entry.model == self.model else GONE for entry in entries]

    def current(self, *, retry: bool = False) -> QuerySet[Any]:
        """What a row must match under lock. A purge asks items() again, since deleting cannot be undone."""
        if retry and self._since_ever is not None:
            return self._since_ever  # type: ignore[no-any-return]
        return self._prepared(self._batch.items()) if isinstance(self._batch, Purge) else self._given

    def lock(self, items: Sequence[Any], rows: QuerySet[Any]) -> list[Any]:
        """Lock these items, and return fresh copies of those that are still among `rows`."""
        keys = [self.ordering.exact_key(item) for item in items]
        fresh = {str(self.ordering.exact_key(row)): row for row in locking.read(rows, self.ordering.among(keys))}
        return [fresh[key] for key in map(str, keys) if key in fresh]

    @cached_property
    def _since_ever(self) -> Any:
        """items() as it would be had `run.last_success` not moved on, or None if it does not depend on that."""
        with self._batch.run._last_success_long_ago() as was_read:
            rows = self._batch.items()
        return self._prepared(rows) if was_read else None

    @property
    def _table(self) -> QuerySet[Any]:
        return self.ordering.meta.base_manager.using(self.alias)  # type: ignore[no-any-return]

    def _prepared(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        connection = connections[self.alias]
        exact = {column.annotation: column.select(connection) for column in self.ordering.columns if column.annotation}
        return rows.using(self.alias).annotate(**exact).order_by(*self.ordering.terms)  # type: ignore[no-any-return]

    def _key_from_text(self, texts: list[str]) -> list[Any]:
        parts = zip(self.ordering.key, texts, strict=True)
        return [column.from_text(text, connections[self.alias]) for column, text in parts]

    def _exact(self, texts: list[str]) -> Any:
        """For a position that release 0.1 stored as text only. Its row knows best, if it has not moved."""
        key = self._key_from_text(self.ordering.key_of(texts))
        row = self._prepared(self._table).filter(self.ordering.among([key])).first()
        if row is not None and (position := self.cursor(row)).key == texts:
            return position.exact
        parts = zip(self.ordering.columns, texts, strict=True)
        return [column.from_text(text, connections[self.alias]) for column, text in parts]

    def _require_advance(self, place: Place, *rows: Any) -> None:
        if place.after_exact and place.after_exact not in self._passed:
            self._passed.append(place.after_exact)
        for position in map(self.cursor, rows):
            if position.exact in self._passed:
                raise RunFailed(
                    Reason.EXCEPTION,
                    f"The cursor does not advance: the row at {position.key} came again. The database sorts "
                    f"{', '.join(self.ordering.terms)} differently from how it compares them. Order by other columns.",
                )


@cache
def _warn_once(batch: str, column: str) -> None:
    log.warning("%s is ordered by %r, which has no index, so each page sorts the table. Add an index.", batch, column)
