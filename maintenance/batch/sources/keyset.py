"""Paging by key: which rows lie before or after a position in an ordering."""

from copy import copy
from dataclasses import replace
from typing import Any

from django.db.models import Model, Q, QuerySet

from maintenance.batch.sources import orderings
from maintenance.batch.sources.columns import Column
from maintenance.rules.progress import Position
from maintenance.store.vendors.base import Vendor


class Keyset:
    def __init__(self, rows: QuerySet[Any], order_by: Any, vendor: Vendor) -> None:
        self.meta, self._vendor = rows.model._meta, vendor
        self.columns = orderings.columns(rows, order_by, vendor)
        own = {column.attribute: column for column in self.columns}
        self.key = [own[field.attname] for field in self.meta.pk_fields]
        self.terms = [f"{'-' * column.descending}{column.name}" for column in self.columns]
        self.signature = " ".join([self.meta.label_lower, *self.terms])

    @property
    def rows_can_move(self) -> bool:
        """Whether a write can change a row's place in the ordering."""
        return any(column not in self.key for column in self.columns[: len(self.key)])

    def by_key(self) -> "Keyset":
        """Return the ordering by ascending primary key. It can page the rows that this keyset has annotated."""
        other = copy(self)
        other.columns = other.key = [replace(column, descending=False) for column in self.key]
        other.terms = [column.name for column in other.columns]
        return other

    def ordered(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        terms = [orderings.term_for(column, self._vendor) for column in self.columns]
        return self.with_exact_values(rows, self.columns).order_by(*terms)

    def with_exact_values(self, rows: QuerySet[Any], columns: list[Column]) -> QuerySet[Any]:
        exact = {column.annotation: column.select(self._vendor) for column in columns if column.annotation}
        return rows.annotate(**exact)  # type: ignore[no-any-return]

    def position(self, row: Model) -> Position:
        return Position([column.text(row) for column in self.columns], [column.exact(row) for column in self.columns])

    def key_of(self, values: Any) -> list[Any]:
        """The primary key's part of a position's values."""
        return [values[self.columns.index(column)] for column in self.key]

    def exact_key(self, row: Model) -> list[Any]:
        return [column.exact(row) for column in self.key]

    def among(self, keys: list[list[Any]]) -> Q:
        """The rows with these exact keys. For a composite key, other combinations of their parts match too."""
        return Q(*(column.among([key[index] for key in keys]) for index, column in enumerate(self.key)))

    def after(self, exact: Any) -> list[Q]:
        """Match the rows after a position, as conditions to query in turn. One query with OR would rescan every tie."""
        ranges: list[Q] = []
        same = Q()
        for column, value in zip(self.columns, exact, strict=True):
            ranges[:0] = [same & later for later in column.after(value)]
            same &= column.equal(value)
        return ranges

    def up_to(self, exact: Any) -> Q:
        bound = Q()
        for column, value in reversed(list(zip(self.columns, exact, strict=True))):
            bound = column.up_to(value, bound)
        return bound

    def unindexed(self) -> str:
        """The first ordering column, if it is a field that no index has."""
        if not self.columns[0].attribute:
            return ""
        field = self.meta.get_field(self.columns[0].attribute)
        meta = field.model._meta
        groups = [*(getattr(each, "fields", ()) for each in (*meta.indexes, *meta.constraints)), *meta.unique_together]
        named = {name.lstrip("-") for group in groups for name in group}
        indexed = field.unique or field.db_index or field in meta.pk_fields or named & {field.name, field.attname}
        return "" if indexed else str(field.name)
