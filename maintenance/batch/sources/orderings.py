"""Turns a QuerySet's ordering into columns that can be paged by, or refuses it with the reason."""

from datetime import date
from typing import Any

from django.core.exceptions import FieldError, ImproperlyConfigured
from django.db.models import AutoField, BigAutoField, F, Func, JSONField, OrderBy, QuerySet, Value
from django.db.models.expressions import CombinedExpression
from django.db.models.functions import Left, Now, Random

from maintenance import compat, text
from maintenance.batch.sources import queries
from maintenance.batch.sources.columns import Column
from maintenance.store.vendors.base import Vendor


def columns(rows: QuerySet[Any], order_by: Any, vendor: Vendor) -> list[Column]:
    """Return the ordering's columns. The primary key is added at the end, unless the ordering has it."""
    found: dict[str, Column] = {}
    key = [field.attname for field in rows.model._meta.pk_fields]
    for term in map(_as_order_by, [order_by] if isinstance(order_by, str) else order_by or rows.query.order_by):
        is_key = term.expression == F("pk")
        for each in [OrderBy(F(name), term.descending) for name in key] if is_key else [term]:
            column = _column(rows, each, vendor, len(found))
            found.setdefault(column.attribute or column.name, column)
    # The key follows the direction of the last column, so that one index can serve them all.
    descending = [False, *(column.descending for column in found.values())][-1]
    for name in key:
        found.setdefault(name, _column(rows, OrderBy(F(name), descending), vendor, len(found)))
    return list(found.values())


def term_for(column: Column, vendor: Vendor) -> OrderBy:
    # The place of NULLs is stated only if it is not the default, because MySQL then cannot use an index.
    if column.nulls_last in (None, _puts_nulls_last(vendor, column.descending)):
        return OrderBy(column.expression, column.descending)
    return OrderBy(column.expression, column.descending, **{"nulls_last" if column.nulls_last else "nulls_first": True})


def _puts_nulls_last(vendor: Vendor, descending: bool) -> bool:
    """Whether the database sorts NULLs last when the ordering does not say where they go."""
    return bool(vendor.connection.features.nulls_order_largest != descending)


def _as_order_by(term: Any) -> Any:
    if term == "?":
        return OrderBy(Random())
    if isinstance(term, str):
        return OrderBy(F(term.removeprefix("-")), term.startswith("-"))
    return term if isinstance(term, OrderBy) else OrderBy(term)


def _column(rows: QuerySet[Any], term: Any, vendor: Vendor, index: int) -> Column:
    expression, meta = term.expression, rows.model._meta
    name = str(getattr(expression, "name", "")) if type(expression) is F else ""
    own = next((each for each in meta.concrete_fields if name in (each.name, each.attname)), None)
    field = own or _output_field(rows, expression)
    while field.is_relation:  # A foreign key orders by its value, and not by the other model's ordering.
        field = field.target_field
    if field.generated:
        field = field.output_field.clone()
        field.set_attributes_from_name(name or "value")
    if isinstance(field, JSONField):
        raise _refusal(f"it is ordered by JSON ({expression!r}), which databases do not compare alike. Cast() it")
    # An expression is put in brackets, because a comparison inside it would otherwise run into ours.
    expression = F(own.attname) if own else Func(expression, template="(%(expressions)s)", output_field=field)
    if own not in meta.pk_fields and (length := vendor.sorted_length(field)):
        # MySQL sorts long values by their start, so the cursor must compare only that much too.
        expression = Left(expression, length)
    name = own.attname if own else name or text.digest(_kinds(term.expression))[:8]
    nulls_last = None
    if not own or own.null or own.generated:
        nulls_last = bool(term.nulls_last) or (_puts_nulls_last(vendor, term.descending) and not term.nulls_first)
    return Column(
        name=name + (":nulls_first" if term.nulls_first else ":nulls_last" if term.nulls_last else ""),
        attribute=own.attname if own else "",
        annotation="" if own and type(field) in (AutoField, BigAutoField) else f"_exact_{index}",
        expression=expression,
        field=field,
        descending=term.descending,
        nulls_last=nulls_last,
    )


def _kinds(expression: Any) -> str:
    """What an expression is made of, without values such as today's date, which would restart the pass in each run."""
    return " ".join(getattr(part, "name", None) or type(part).__name__ for part in queries.parts(expression))


def _counts_from_a_date(node: Any) -> bool:
    sides = (node.lhs, node.rhs) if isinstance(node, CombinedExpression) else ()
    return any(isinstance(side, Value) and isinstance(side.value, date) for side in sides)


def _output_field(rows: QuerySet[Any], expression: Any) -> Any:
    try:
        query = rows.annotate(_ordering=expression).query
        resolved = query.annotations["_ordering"]
        field = resolved.output_field
    except (FieldError, TypeError) as error:
        raise _refusal(f"it cannot be ordered by {expression!r}: {str(error).rstrip('.')}") from None
    parts = queries.parts(resolved)
    if resolved.contains_over_clause or any(isinstance(part, Now | Random) for part in parts):
        raise _refusal(f"it is ordered by {expression!r}, which gives no key to resume from. Order by fields")
    if any(map(_counts_from_a_date, parts)):
        raise _refusal(
            f"{expression!r} is a distance from a date such as now(), so its values would shift from run to run, "
            "under the cursor. Order by the date field itself"
        )
    for part in () if resolved.contains_aggregate else parts:
        join: Any = query.alias_map.get(getattr(part, "alias", ""))
        while link := getattr(join, "join_field", None):
            if link.one_to_many or link.many_to_many:
                raise _refusal(f"a row has many values of {expression!r}. Order by an annotation such as Min() of it")
            join = query.alias_map[join.parent_alias]
    return field


def refuse_unpageable(rows: Any) -> None:
    if not isinstance(rows, QuerySet):
        raise _refusal(
            f"it is a {type(rows).__name__}. Return a QuerySet, such as Model.objects.all(). To work on paths or "
            "other strings or integers, return them from the items() of a plain Batch"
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
