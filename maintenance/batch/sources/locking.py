"""Reads rows again under lock, so that a visitor's write is either seen or comes after ours."""

from typing import Any

from django.db.models import Q, QuerySet
from django.db.models.sql.constants import LOUTER

from maintenance.batch.sources import queries
from maintenance.store import vendors


def is_asked_for(rows: QuerySet[Any]) -> bool:
    return rows.query.select_for_update


def may_wait(rows: QuerySet[Any]) -> bool:
    return not (rows.query.select_for_update_nowait or rows.query.select_for_update_skip_locked)


def unlocked(rows: QuerySet[Any]) -> QuerySet[Any]:
    copy = rows.all()
    copy.query.select_for_update = False
    return copy


def is_one_table(rows: QuerySet[Any]) -> bool:
    """Whether a row matches by its own columns alone. Only then does a statement that waited for it test it afresh."""
    query: Any = rows.query
    parts = [part for each in (query.where, *query.annotations.values()) for part in queries.parts(each)]
    joined = queries.has_joins(rows) or query.select_related or rows.model._meta.concrete_model._meta.parents
    return not (joined or query.group_by or query.distinct) and not any(map(_may_read_other_rows, parts))


def read(rows: QuerySet[Any], keys: Q) -> list[Any]:
    """Lock the rows with these keys, and return those that `rows` matches now. Call it in a transaction."""
    query, chosen = rows.query, unlocked(rows).filter(keys)
    no_key = query.select_for_no_key_update
    if is_one_table(rows):
        return list(chosen.select_for_update(no_key=no_key))
    # The rows are locked first and tested second, because a statement sees other tables as they were before it waited.
    list(rows.model._base_manager.using(rows.db).filter(keys).order_by("pk").select_for_update(no_key=no_key))
    if query.select_for_update and _can_lock(chosen):
        chosen = chosen.select_for_update(of=query.select_for_update_of, no_key=no_key)
    return list(chosen)


def _can_lock(rows: QuerySet[Any]) -> bool:
    """PostgreSQL locks neither grouped rows nor the optional side of a join."""
    query = rows.query.clone()
    if vendors.of(rows.db).locks_any_query:
        return True
    query.get_compiler(rows.db).pre_sql_setup()  # This adds the joins of select_related().
    optional = any(getattr(join, "join_type", None) == LOUTER for join in query.alias_map.values())
    return not (query.distinct or query.group_by or (optional and not query.select_for_update_of))


def _may_read_other_rows(part: Any) -> bool:
    """A subquery reads other rows, and raw SQL may."""
    return bool(getattr(part, "subquery", False)) or hasattr(part, "sql") or hasattr(part, "sqls")
