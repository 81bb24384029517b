"""A QuerySet as a source of items."""

import json
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache, partial
from types import SimpleNamespace
from typing import Any, TypeVar

from django.core.exceptions import ValidationError
from django.db import connections, router
from django.db.models import IntegerField, Max, Q, QuerySet

from maintenance import compat
from maintenance.batch.sources import estimate, locking, queries
from maintenance.batch.sources.base import GONE, ItemLeft, Source
from maintenance.batch.sources.by_key import ByKey
from maintenance.batch.sources.columns import Column
from maintenance.batch.sources.keyset import Keyset
from maintenance.batch.sources.orderings import refuse_unpageable
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules.backlog import Count
from maintenance.rules.progress import Cursor, Position, Progress
from maintenance.run.endings import RunFailed
from maintenance.store import clock, vendors
from maintenance.store.ledger import Ref

T = TypeVar("T")

_POSITIONS_REMEMBERED = 100
_ROWS_PER_LOOK_AHEAD = 10
_LONG_AGO = 2 * 86400.0  # Two days after the epoch, which is in 1970 in every time zone.


class QuerySetSource(Source):
    fresh_for = 1.0
    sorts_each_page = True  # Whether each page is read by its own ordered query, which needs an index.

    def __init__(self, batch: Batch, given: Any = None) -> None:
        """`given` is what items() returned, if the caller has already called it."""
        super().__init__()
        self._batch, given = batch, batch.items() if given is None else given
        refuse_unpageable(given)
        # Items are never read from a replica, because one that lags would hand back rows that are already done.
        self.alias = compat.chosen_alias(given) or router.db_for_write(given.model)
        self.keyset = Keyset(given, batch.order_by, vendors.of(self.alias))
        self._own_order, self._key_order = self.keyset, self.keyset.by_key()
        self._filter_shifts = True  # Until it is seen otherwise, each call of items() may match other rows.
        self.order, self.model = self.keyset.signature, self.keyset.meta.label_lower
        self.locks = self.deletes or locking.is_asked_for(given)
        self.waits = not self.deletes and locking.may_wait(given)
        self._table: QuerySet[Any] = given.model._base_manager.using(self.alias)
        self._given = self._prepared(given)
        self._rows = locking.unlocked(self._given)
        # matching() returns at most two QuerySets, and each keeps its compiled query here.
        self._by_key = lru_cache(2)(partial(ByKey, keyset=self.keyset))
        self._bounds, self._bounded_by = Q(), Cursor()
        self._passed: deque[Any] = deque(maxlen=_POSITIONS_REMEMBERED)
        if self.sorts_each_page and (column := self.keyset.unindexed()):
            _warn_once(type(batch).__name__, column)

    @property
    def auto_now(self) -> str:
        """The name of an auto_now field that decides the ordering, if there is one."""
        columns = self._own_order.columns if self._own_order.rows_can_move else []
        return next((column.name for column in columns if getattr(column.field, "auto_now", False)), "")

    def begin(self, last: Cursor) -> Cursor | None:
        self._follow(Cursor())
        if (end := self._rows.prefetch_related(None).reverse().first()) is None:
            return None
        top, key = None, self.keyset.key
        if len(key) == 1 and key[0] is not self.keyset.columns[0] and isinstance(key[0].field, IntegerField):
            # Unless ordered by key, new rows could land before the end for ever. The highest key keeps them out.
            top = self._table.aggregate(top=Max(key[0].attribute, output_field=IntegerField()))["top"]
        first, highest = self.keyset.columns[0], None
        if first.nulls_last and first.exact(end) is None:
            # NULL is no bound on the values, so a handler that raises one would meet its row again for ever.
            row = self._rows.prefetch_related(None).filter(~first.equal(None)).reverse().first()
            highest = row and first.exact(row)
        return Cursor(self.order, None, self.position(end), top, highest)

    def highest_key(self) -> list[Any] | None:
        row = self._key_order.ordered(self._table).only("pk").reverse().first()
        return None if row is None else self._key_order.exact_key(row)

    def still_matching(self, keys: list[list[Any]]) -> list[str]:
        """Return, as text, those of these exact keys whose rows this run or the next would find in items()."""
        wanted, found = set(map(str, keys)), self._keys_in(self._given, keys)
        if self._filter_shifts and wanted - found:
            # With a filter such as `updated__lt=now()`, a row that was just saved matches again in the next run.
            more = self._keys_in(self._prepared(self._batch.items()), keys) - found
            self._filter_shifts, found = bool(more), found | more
        return sorted(wanted & found)

    def ranges(self, cursor: Cursor, rows: QuerySet[Any] | None = None) -> list[QuerySet[Any]]:
        """What is left of the pass, as queries to read in turn."""
        self._follow(cursor)
        if (bounded_by := cursor._replace(after=None)) != self._bounded_by:
            self._bounds, self._bounded_by = self.keyset.up_to(self._exact(cursor.end)), bounded_by
            if cursor.top is not None:
                self._bounds &= self.keyset.key[0].at_most(cursor.top)
            if cursor.last_value is not None:
                first = self.keyset.columns[0]
                self._bounds &= first.up_to(cursor.last_value, Q()) | first.equal(None)
        conditions = self.keyset.after(self._exact(cursor.after)) if cursor.after else [Q()]
        return [(self._rows if rows is None else rows).filter(self._bounds & each) for each in conditions]

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        found: list[Any] = []
        for rows in self.ranges(cursor):
            found += rows[: size - len(found)]
            if len(found) == size:
                break
        if queries.has_joins(self._rows) or len(self.keyset.columns) > 1:
            # A join can repeat a row, and so can a row that moves between two of the queries.
            found = list({str(self.keyset.exact_key(row)): row for row in found}.values())
        self._require_advance(cursor.after, found[:1] + found[-1:])
        return found

    def cut(self, cursor: Cursor, size: int) -> tuple[Position | None, int]:
        """The position of the `size`th item after the cursor, and `size`. If there are fewer, None and their count."""
        self._passed.clear()  # A worker's ranges come in any order.
        held = 0
        for rows in self.ranges(cursor):
            if edge := rows.prefetch_related(None)[size - held - 1 : size - held].first():
                self._require_advance(cursor.after, [edge])
                return self.position(edge), size
            held = min(held + rows.count(), size - 1)
        return None, held

    def items_left(self, cursor: Cursor) -> int | None:
        return estimate.rows_left(self.ranges(cursor), self.keyset.columns[0], cursor, vendors.of(self.alias))

    def backlog(self, progress: Progress) -> Count | None:
        self._follow(progress.cursor)
        vendor, after = vendors.of(self.alias), progress.cursor.after
        if (whole := estimate.count([self._rows], vendor)) is None:
            return None
        if self.deletes or not after:
            return Count(whole, spans_passes=self.deletes)
        if (ahead := estimate.count([*map(self._rows.filter, self.keyset.after(self._exact(after)))], vendor)) is None:
            return None
        handled_rows_leave = whole - ahead < progress.counts.done / 2
        return Count(whole if handled_rows_leave else ahead, spans_passes=handled_rows_leave)

    def further_on(self, cursor: Cursor, distance: int | None) -> list[Any]:
        for rows in self.ranges(cursor)[:: 1 if distance else -1]:
            if found := list(
                rows[distance : distance + _ROWS_PER_LOOK_AHEAD] if distance else rows.reverse()[:_ROWS_PER_LOOK_AHEAD]
            ):
                return found
            distance = distance and max(distance - rows.count(), 1)
        return []

    def position(self, item: Any) -> Position:
        return self.keyset.position(item)

    def refs(self, positions: Sequence[Position]) -> list[Ref]:
        keys = [(self.keyset.key_of(each.key), self.keyset.key_of(each.exact)) for each in positions]
        by_text = {str(exact) for _, exact in keys}
        if any(column.annotation for column in self.keyset.key):
            by_text = {str(self.keyset.exact_key(row)) for row in self._by_text([texts for texts, _ in keys])}
        refs = []
        for texts, exact in keys:
            shown, found = texts[0] if len(texts) == 1 else json.dumps(texts), str(exact) in by_text
            refs.append(Ref(shown, json.dumps(texts if found else {"exact": exact}), self.model, by_payload=not found))
        return refs

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        keys, rows = [], list[Any]()
        for entry in entries:
            # A key that no longer fits the model belongs to no row.
            with suppress(ValidationError, ValueError, TypeError):
                if entry.model == self.model:
                    key = json.loads(entry.payload)
                    keys.append(key["exact"] if isinstance(key, dict) else self._from_text(self.keyset.key, key))
        for matching in [*self._since_long_ago, self._given] if keys else ():
            rows += locking.unlocked(matching).filter(self.keyset.among(keys))
        found = {ref.payload: row for ref, row in zip(self.refs([*map(self.position, rows)]), rows, strict=True)}
        return [found.get(entry.payload, GONE) if entry.model == self.model else GONE for entry in entries]

    def lock(self, items: Sequence[Any], *, retry: bool) -> Sequence[Any]:
        return self._lock(items, retry)[0] if self.locks else items

    def matching(self, *, retry: bool) -> list[QuerySet[Any]]:
        """The QuerySets in which an item may be found, with items() first."""
        return [self._given, *(self._since_long_ago if retry else ())]

    def read_again(self, keys: list[list[Any]], *, retry: bool) -> list[Any]:
        """Return fresh copies of the rows with these exact keys that still match. It takes no lock."""
        return self._read(keys, retry, lambda rows: self._by_key(rows).read(keys))[0] if keys else []

    def _lock(self, items: Sequence[Any], retry: bool) -> tuple[list[Any], QuerySet[Any]]:
        keys = [self.keyset.exact_key(item) for item in items]
        return self._read(keys, retry, lambda rows: locking.read(rows, self.keyset.among(keys)))

    def _read(
        self, keys: list[list[Any]], retry: bool, read: Callable[[QuerySet[Any]], Iterable[Any]]
    ) -> tuple[list[Any], QuerySet[Any]]:
        """Return the rows with these keys, in that order, and the query that they match."""
        for rows in self.matching(retry=retry):
            fresh = {str(self.keyset.exact_key(row)): row for row in read(rows)}
            if found := [fresh[key] for key in map(str, keys) if key in fresh]:
                return found, rows
        if retry:
            raise ItemLeft
        return [], rows

    @cached_property
    def _since_long_ago(self) -> list[QuerySet[Any]]:
        return items_since_long_ago(self._batch, self._prepared)

    def _prepared(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        return self._own_order.ordered(rows.using(self.alias))

    def _follow(self, cursor: Cursor) -> None:
        """Page in the order that this cursor belongs to. A backfill's last look goes by primary key."""
        if cursor.after is None:
            self._passed.clear()  # Each of a backfill's sweeps starts from the top, and may meet the same rows.
        if (keyset := self._key_order if cursor.is_last_look else self._own_order) is not self.keyset:
            self.keyset, self._rows = keyset, keyset.ordered(self._rows)

    def _keys_in(self, rows: QuerySet[Any], keys: list[list[Any]]) -> set[str]:
        names = [column.annotation or column.attribute for column in self.keyset.key]
        chosen = locking.unlocked(rows).prefetch_related(None).filter(self.keyset.among(keys)).order_by()
        return {str([each.exact(SimpleNamespace(**row)) for each in self.keyset.key]) for row in chosen.values(*names)}

    def _from_text(self, columns: list[Column], texts: list[str]) -> list[Any]:
        return [column.from_text(text, connections[self.alias]) for column, text in zip(columns, texts, strict=True)]

    def _by_text(self, keys: list[list[str]]) -> QuerySet[Any]:
        rows = self.keyset.with_exact_values(self._table, [each for each in self.keyset.columns if each.attribute])
        return rows.filter(self.keyset.among([self._from_text(self.keyset.key, key) for key in keys]))

    def _exact(self, position: Any) -> Any:
        if position.exact:
            return position.exact
        # Release 0.1 stored only the values' text. The row has the exact values, unless it has changed since.
        row = self._by_text([self.keyset.key_of(position.key)]).first()
        if row is not None and (found := self.position(row)).key == position.key:
            return found.exact
        return self._from_text(self.keyset.columns, position.key)

    def _require_advance(self, after: Position | None, rows: list[Any]) -> None:
        """Fail the run if one of these rows is at a position that the cursor has passed, to avoid an endless loop."""
        if after and after.exact not in self._passed:
            self._passed.append(after.exact)
        for position in map(self.position, rows):
            if position.exact in self._passed:
                raise RunFailed(
                    f"The cursor does not advance: the row at {position.key} came again. The database sorts "
                    f"{', '.join(self.keyset.terms)} differently from how it compares them. Order by other columns."
                )


def items_since_long_ago(batch: Batch, read: Callable[[Any], T]) -> list[T]:
    """Read items() with a very old `run.last_success`, so that a filter on that time leaves no failed item out.

    Return a list of that one result, or an empty list if the task has never succeeded.
    """
    if (real := batch.run.last_success) is None:
        return []
    batch.run.last_success = clock.to_datetime(_LONG_AGO)
    try:
        return [read(batch.items())]
    finally:
        batch.run.last_success = real


@cache
def _warn_once(batch: str, column: str) -> None:
    log.warning("%s is ordered by %r, which has no index, so each page sorts the table. Add an index.", batch, column)
