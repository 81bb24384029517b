"""A QuerySet as a source of items."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import IntegerField, Max, QuerySet

from maintenance.declare.batch import Batch
from maintenance.engine.ordering import Ordering
from maintenance.engine.source import GONE
from maintenance.process import log
from maintenance.rules.state import Place
from maintenance.store.ledger import Ref


@dataclass(frozen=True)
class Span:
    """A page that is known by its bounds, with no row loaded."""

    ranges: list[QuerySet[Any]]
    size: int
    last: list[str]

    def __len__(self) -> int:
        return self.size

    def delete(self) -> None:
        for rows in self.ranges:
            rows.delete()


class Rows:
    def __init__(self, batch: Batch) -> None:
        rows: Any = batch.items()
        self.ordering = Ordering(rows, batch.order_by)
        # Never a replica: one that lags would hand back rows that are already done.
        self.alias: str = rows._db or router.db_for_write(rows.model)
        self._rows: QuerySet[Any] = rows.using(self.alias).order_by(*self.ordering.terms)
        self._bounded: QuerySet[Any] | None = None
        if column := self.ordering.unindexed():
            _warn_once(type(batch).__name__, column)

    def can_resume(self, place: Place) -> bool:
        return place.order == self.ordering.signature

    def begin(self, place: Place) -> dict[str, Any] | None:
        last = self._rows.prefetch_related(None).order_by(*self.ordering.reversed_terms).first()
        if last is None:
            return None
        top, key = None, self.ordering.key
        if len(key) == 1 and key[0] is not self.ordering.columns[0] and isinstance(key[0].codec, IntegerField):
            # Under another ordering, new rows can land before the end for ever. Their keys give them away.
            top = self._rows.model._base_manager.using(self.alias).aggregate(top=Max("pk"))["top"]
        return {"order": self.ordering.signature, "after": None, "end": self.cursor(last), "top": top}

    def ranges(self, place: Place) -> list[QuerySet[Any]]:
        """What is left of the pass, as queries to read in turn."""
        if self._bounded is None:
            self._bounded = self._rows.filter(self.ordering.up_to(place.end))
            if place.top is not None:
                self._bounded = self._bounded.filter(pk__lte=place.top)
        if place.after is None:
            return [self._bounded]
        return [self._bounded.filter(condition) for condition in self.ordering.after(place.after)]

    def page(self, place: Place, size: int) -> list[Any]:
        found: list[Any] = []
        for rows in self.ranges(place):
            found += rows[: size - len(found)]
            if len(found) == size:
                break
        if len(self._rows.query.alias_map) > 1 or len(self.ordering.columns) > 1:
            # A join can repeat a row, and so can a row that moves between two of the queries.
            return list({row.pk: row for row in found}.values())
        return found

    def span(self, place: Place, size: int) -> Span | None:
        """The next page by its bounds. None for a lone row, and where a join could count a row twice."""
        if size < 2 or len(self._rows.query.alias_map) > 1:
            return None
        ranges: list[QuerySet[Any]] = []
        count = 0
        for rows in self.ranges(place):
            if edge := rows.prefetch_related(None)[size - count - 1 : size - count].first():
                last = self.cursor(edge)
                return Span([*ranges, rows.filter(self.ordering.up_to(last))], size, last)
            if held := rows.count():
                ranges.append(rows)
                count += held
            if count >= size:  # rows came in between the two queries
                return None
        return Span(ranges, count, place.end) if count > 1 else None

    def is_at_end(self, place: Place) -> bool:
        return bool(place.after == place.end)

    def cursor(self, item: Any) -> list[str]:
        return self.ordering.cursor(item)

    def ref(self, cursor: Any) -> Ref:
        key = self.ordering.key_of(cursor)
        payload = json.dumps(key)
        return Ref(key[0] if len(key) == 1 else payload, payload, self.ordering.meta.label_lower)

    def load(self, payloads: Sequence[str]) -> list[Any]:
        keys = []
        for payload in payloads:
            # A key that no longer fits the model belongs to no row.
            with suppress(ValidationError, ValueError, TypeError):
                parts = zip(self.ordering.key, json.loads(payload), strict=True)
                key = tuple(column.codec.to_python(part) for column, part in parts)
                keys.append(key[0] if len(key) == 1 else key)
        found = {self.ref(self.cursor(row)).payload: row for row in self._rows.filter(pk__in=keys)}
        return [found.get(payload, GONE) for payload in payloads]


@cache
def _warn_once(batch: str, column: str) -> None:
    log.warning("%s is ordered by %r, which has no index, so each page sorts the table. Add an index.", batch, column)
