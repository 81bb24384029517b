"""Paging by key: which orderings are safe, and how a row's place in one is stored and found again."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db.models import F, JSONField, Model, OrderBy, Q, QuerySet
from django.db.models.query import ModelIterable


@dataclass(frozen=True)
class Column:
    name: str  # the attribute, so that a foreign key orders by its value and not by the other model
    codec: Any  # the field that knows the value's lossless text form
    descending: bool = False

    @classmethod
    def of(cls, field: Any, descending: bool = False) -> "Column":
        codec = field
        while codec.is_relation:
            codec = codec.target_field
        if codec.generated:
            codec = codec.output_field.clone()
            codec.set_attributes_from_name(field.name)
        return cls(field.attname, codec, descending)

    def encode(self, row: Model) -> str:
        return str(self.codec.value_to_string(SimpleNamespace(**{self.codec.attname: getattr(row, self.name)})))

    def compare(self, stored: str, *, later: bool, or_equal: bool = False) -> Q:
        lookup = ("gt" if later != self.descending else "lt") + ("e" if or_equal else "")
        return Q(**{f"{self.name}__{lookup}": self.codec.to_python(stored)})

    def equal(self, stored: str) -> Q:
        return Q(**{self.name: self.codec.to_python(stored)})


class Ordering:
    def __init__(self, rows: QuerySet[Any], order_by: Any) -> None:
        _refuse_unpageable(rows)
        self.meta = rows.model._meta
        terms = [order_by] if isinstance(order_by, str) else list(order_by or rows.query.order_by)
        columns: dict[str, Column] = {}
        for term in terms:
            for column in self._columns(term):
                columns.setdefault(column.name, column)
        # The key follows the direction of the last column, so that one index can serve them all.
        descending = list(columns.values())[-1].descending if columns else False
        for field in self.meta.pk_fields:
            columns.setdefault(field.attname, Column.of(field, descending))
        self.columns = list(columns.values())
        self.key = [columns[field.attname] for field in self.meta.pk_fields]
        self.terms = self._terms(reverse=False)
        self.reversed_terms = self._terms(reverse=True)
        self.signature = " ".join([self.meta.label_lower, *self.terms])

    def cursor(self, row: Model) -> list[str]:
        return [column.encode(row) for column in self.columns]

    def key_of(self, cursor: list[str]) -> list[str]:
        return [cursor[self.columns.index(column)] for column in self.key]

    def after(self, cursor: list[str]) -> list[Q]:
        """The rows after a cursor, as ranges in order. Joined by OR, they would rescan every tie."""
        ranges, same = [], Q()
        for column, stored in zip(self.columns, cursor, strict=True):
            ranges.append(same & column.compare(stored, later=True))
            same &= column.equal(stored)
        return ranges[::-1]

    def up_to(self, cursor: list[str]) -> Q:
        pairs = list(zip(self.columns, cursor, strict=True))
        bound = pairs[-1][0].compare(pairs[-1][1], later=False, or_equal=True)
        for column, stored in reversed(pairs[:-1]):
            # Spelt so that the first column bounds an index scan, which an OR at the top would not.
            bound = column.compare(stored, later=False, or_equal=True) & (column.compare(stored, later=False) | bound)
        return bound

    def unindexed(self) -> str:
        """The first ordering column, if no index has it."""
        field = self.meta.get_field(self.columns[0].name)
        meta = field.model._meta
        groups = [getattr(each, "fields", ()) for each in (*meta.indexes, *meta.constraints)] + list(
            meta.unique_together
        )
        named = {name.lstrip("-") for group in groups for name in group}
        indexed = field.unique or field.db_index or field in meta.pk_fields or named & {field.name, field.attname}
        return "" if indexed else str(field.name)

    def _terms(self, *, reverse: bool) -> list[str]:
        return [f"{'-' if column.descending != reverse else ''}{column.name}" for column in self.columns]

    def _columns(self, term: Any) -> list[Column]:
        if isinstance(term, OrderBy) and isinstance(term.expression, F):
            term = f"{'-' if term.descending else ''}{term.expression.name}"  # type: ignore[attr-defined]
        term = getattr(term, "name", term) if isinstance(term, F) else term
        if not isinstance(term, str) or term == "?":
            raise _refusal(f"it is ordered by {term!r}, which gives no key to resume from. Order by fields")
        name, descending = term.removeprefix("-"), term.startswith("-")
        if name == "pk":
            return [Column.of(field, descending) for field in self.meta.pk_fields]
        try:
            field = self.meta.get_field(name)
        except FieldDoesNotExist:
            field = None
        if field is None or not field.concrete or field.many_to_many or isinstance(field, JSONField):
            raise _refusal(f"{name!r} is not a plain column of {self.meta.label}. Order by the model's own fields")
        if field.null:
            raise _refusal(
                f"the ordering column {name!r} is nullable, and rows with NULL would be skipped. Order by another"
            )
        return [Column.of(field, descending)]


def _refuse_unpageable(rows: Any) -> None:
    if not isinstance(rows, QuerySet):
        raise _refusal(
            f"it is a {type(rows).__name__}. Return a QuerySet, such as Model.objects.all(), or write a Feed"
        )
    query = rows.query
    faults = {
        "it is sliced. Remove the slice, and set max_items or page_size": query.is_sliced,
        "union(), intersection() and difference() cannot be filtered by key. Combine Q objects": query.combinator,
        "values() and values_list() lose the key. Use only()": not issubclass(rows._iterable_class, ModelIterable),
        "distinct() on fields fixes the ordering. Filter on a subquery": query.distinct_fields,
        "pages are read outside the transaction. Move select_for_update() into the handler": query.select_for_update,
        "reverse() hides the ordering. Use order_by with a minus sign": not query.standard_ordering,
        "extra(order_by=) gives no key to resume from. Use order_by": query.extra_order_by,
        "a window function would see one page at a time. Filter on a subquery": query.where.contains_over_clause
        or any(getattr(each, "contains_over_clause", False) for each in query.annotations.values()),
    }
    for fault, found in faults.items():
        if found:
            raise _refusal(fault)


def _refusal(why: str) -> ImproperlyConfigured:
    return ImproperlyConfigured(f"items() cannot be paged safely: {why}.")
