"""Paging by key: which orderings are safe, and which rows lie before or after a position in one."""

from typing import Any

from django.core.exceptions import FieldDoesNotExist, ImproperlyConfigured
from django.db.models import F, JSONField, Model, OrderBy, Q, QuerySet

from maintenance import compat
from maintenance.batch.sources.columns import Column
from maintenance.rules.progress import Position
from maintenance.store.vendors.base import Vendor


class Keyset:
    def __init__(self, rows: QuerySet[Any], order_by: Any, vendor: Vendor) -> None:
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
        self.key = [columns[field.attname] for field in self.meta.pk_fields]
        self.columns = [each if each in self.key else each.as_sorted_by(vendor) for each in columns.values()]
        self.annotations = {column.annotation: column.select(vendor) for column in self.columns if column.annotation}
        self.order_by = [OrderBy(column.expression, column.descending) for column in self.columns]
        self.terms = [f"{'-' * column.descending}{column.name}" for column in self.columns]
        self.signature = " ".join([self.meta.label_lower, *self.terms])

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
        """The rows after a position, as ranges in order. Joined by OR, they would rescan every tie."""
        ranges, same = [], Q()
        for column, value in zip(self.columns, exact, strict=True):
            ranges.append(same & column.beyond(value, later=True))
            same &= column.equal(value)
        return ranges[::-1]

    def up_to(self, exact: Any) -> Q:
        *leading, (last, value) = zip(self.columns, exact, strict=True)
        bound = last.beyond(value, later=False, or_equal=True)
        for column, value in reversed(leading):
            # Spelt so that the first column bounds an index scan, which an OR at the top would not.
            bound = column.beyond(value, later=False, or_equal=True) & (column.beyond(value, later=False) | bound)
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


def refuse_unpageable(rows: Any) -> None:
    if not isinstance(rows, QuerySet):
        raise _refusal(
            f"it is a {type(rows).__name__}. Return a QuerySet, such as Model.objects.all(), or write a Feed"
        )
    query = rows.query
    faults = {
        "its slice skips rows, and which ones would change as the batch works. Filter on a field instead. To keep "
        "the newest rows and delete the rest, use maintenance.contrib.keep_newest(model, field, count)": query.low_mark,
        "it is sliced. Filter on a field instead. To spread the work on all rows over several runs, remove the "
        "slice and set max_items": query.is_sliced,
        "union(), intersection() and difference() cannot be filtered by key. Combine Q objects": query.combinator,
        "values() and values_list() lose the key. Use only()": not compat.yields_models(rows),
        "distinct() on fields fixes the ordering. Filter on a subquery": query.distinct_fields,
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
