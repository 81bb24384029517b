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

from maintenance import compat
from maintenance.batch.sources import locking
from maintenance.batch.sources.base import GONE, Handled, Handler, ItemLeft, Source
from maintenance.batch.sources.columns import Column
from maintenance.batch.sources.keyset import Keyset
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules.progress import Cursor, Position
from maintenance.run.endings import RunFailed
from maintenance.store import clock, vendors
from maintenance.store.ledger import Ref

_POSITIONS_REMEMBERED = 100
_LONG_AGO = 2 * 86400.0


class QuerySetSource(Source):
    fresh_for = 1.0

    def __init__(self, batch: Batch) -> None:
        self._batch, given = batch, batch.items()
        self.keyset = Keyset(given, batch.order_by)
        self.order, self.model = self.keyset.signature, self.keyset.meta.label_lower
        # Never a replica: one that lags would hand back rows that are already done.
        self.alias = compat.chosen_alias(given) or router.db_for_write(given.model)
        self.locks = self.deletes or given.query.select_for_update
        self._table: QuerySet[Any] = given.model._base_manager.using(self.alias)
        self._given = self._prepared(given)
        self._rows = locking.unlocked(self._given)
        self._bounds: Q | None = None
        self._passed: deque[Any] = deque(maxlen=_POSITIONS_REMEMBERED)
        if column := self.keyset.unindexed():
            _warn_once(type(batch).__name__, column)

    def begin(self, last: Cursor) -> Cursor | None:
        if (end := self._rows.prefetch_related(None).reverse().first()) is None:
            return None
        top, key = None, self.keyset.key
        if len(key) == 1 and key[0] is not self.keyset.columns[0] and isinstance(key[0].field, IntegerField):
            # Under another ordering, new rows can land before the end for ever. Their keys give them away.
            top = self._table.aggregate(top=Max("pk"))["top"]
        return Cursor(self.order, None, self.position(end), top)

    def ranges(self, cursor: Cursor, rows: QuerySet[Any] | None = None) -> list[QuerySet[Any]]:
        """What is left of the pass, as queries to read in turn."""
        if self._bounds is None:
            self._bounds = self.keyset.up_to(self._exact(cursor.end))
            if cursor.top is not None:
                self._bounds &= Q(pk__lte=cursor.top)
        conditions = self.keyset.after(self._exact(cursor.after)) if cursor.after else [Q()]
        return [(self._rows if rows is None else rows).filter(self._bounds & each) for each in conditions]

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        found: list[Any] = []
        for rows in self.ranges(cursor):
            found += rows[: size - len(found)]
            if len(found) == size:
                break
        if len(self._rows.query.alias_map) > 1 or len(self.keyset.columns) > 1:
            # A join can repeat a row, and so can a row that moves between two of the queries.
            found = list({str(self.keyset.exact_key(row)): row for row in found}.values())
        self._require_advance(cursor.after, found[:1] + found[-1:])
        return found

    def position(self, item: Any) -> Position:
        return self.keyset.position(item)

    def key(self, position: Position) -> str:
        parts = self.keyset.key_of(position.key)
        return str(parts[0]) if len(parts) == 1 else json.dumps(parts)

    def ref(self, position: Position) -> Ref:
        texts, exact = self.keyset.key_of(position.key), self.keyset.key_of(position.exact)
        by_text = self._table.filter(self.keyset.among([self._from_text(self.keyset.key, texts)]))
        found_by_text = not any(column.annotation for column in self.keyset.key) or by_text.exists()
        return Ref(self.key(position), json.dumps(texts if found_by_text else {"exact": exact}), self.model)

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        keys, found = [], {}
        for entry in entries:
            # A key that no longer fits the model belongs to no row.
            with suppress(ValidationError, ValueError, TypeError):
                if entry.model == self.model:
                    key = json.loads(entry.payload)
                    keys.append(key["exact"] if isinstance(key, dict) else self._from_text(self.keyset.key, key))
        for rows in [self._given, *self._since_long_ago] if keys else ():
            for row in locking.unlocked(rows).filter(self.keyset.among(keys)):
                texts = self.keyset.key_of(self.position(row).key)
                found[json.dumps(texts)] = found[json.dumps({"exact": self.keyset.exact_key(row)})] = row
        return [found.get(entry.payload, GONE) if entry.model == self.model else GONE for entry in entries]

    def handle(self, items: Any, handler: Handler, *, retry: bool) -> Handled:
        if not self.locks:
            return super().handle(items, handler, retry=retry)
        keys = [self.keyset.exact_key(item) for item in items]
        for rows in [self._current(), *(self._since_long_ago if retry else ())]:
            fresh = {str(self.keyset.exact_key(row)): row for row in locking.read(rows, self.keyset.among(keys))}
            if locked := [fresh[key] for key in map(str, keys) if key in fresh]:
                return self._handle_locked(locked, handler, rows)
        if retry:
            raise ItemLeft
        return Handled(0)

    def _current(self) -> QuerySet[Any]:
        """What a row must match under lock."""
        return self._given

    def _handle_locked(self, locked: list[Any], handler: Handler, rows: QuerySet[Any]) -> Handled:
        handler(locked)
        return Handled(len(locked))

    @cached_property
    def _since_long_ago(self) -> list[QuerySet[Any]]:
        """Where else a failed item may be: in items() as it would be had `run.last_success` not moved on."""
        run = self._batch.run
        if (real := run.last_success) is None:
            return []
        run.last_success = clock.to_datetime(_LONG_AGO)
        try:
            return [self._prepared(self._batch.items())]
        finally:
            run.last_success = real

    def _prepared(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        exact = {
            each.annotation: each.select(vendors.of(self.alias)) for each in self.keyset.columns if each.annotation
        }
        return rows.using(self.alias).annotate(**exact).order_by(*self.keyset.terms)  # type: ignore[no-any-return]

    def _from_text(self, columns: list[Column], texts: list[str]) -> list[Any]:
        return [column.from_text(text, connections[self.alias]) for column, text in zip(columns, texts, strict=True)]

    def _exact(self, position: Any) -> Any:
        if position.exact:
            return position.exact
        # Release 0.1 stored only the text. The row knows best, if it has not moved.
        key = self._from_text(self.keyset.key, self.keyset.key_of(position.key))
        row = self._prepared(self._table).filter(self.keyset.among([key])).first()
        if row is not None and (found := self.position(row)).key == position.key:
            return found.exact
        return self._from_text(self.keyset.columns, position.key)

    def _require_advance(self, after: Position | None, rows: list[Any]) -> None:
        if after and after.exact not in self._passed:
            self._passed.append(after.exact)
        for position in map(self.position, rows):
            if position.exact in self._passed:
                raise RunFailed(
                    f"The cursor does not advance: the row at {position.key} came again. The database sorts "
                    f"{', '.join(self.keyset.terms)} differently from how it compares them. Order by other columns."
                )


@cache
def _warn_once(batch: str, column: str) -> None:
    log.warning("%s is ordered by %r, which has no index, so each page sorts the table. Add an index.", batch, column)
