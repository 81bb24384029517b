"""Tells whether someone has changed a row while its dependants were being deleted."""

import re
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models import QuerySet

from maintenance.text import digest


def lock_and_take(row: QuerySet[Any], columns: set[str]) -> str | None:
    """Lock the one row of a plain QuerySet, and return a digest of these columns. Return None if the row has gone."""
    fields = row.model._meta.concrete_fields
    # The weaker lock of PostgreSQL still lets visitors add rows that refer to this one.
    locking = row.select_for_update(no_key=connections[row.db].features.has_select_for_no_key_update)
    # All columns are selected, so that the tables of multi-table parents are locked too. The values are left as the
    # driver gives them, because a custom field may turn equal values into objects that differ.
    query = locking.values_list(*(field.attname for field in fields)).query
    if (values := query.get_compiler(row.db).execute_sql("single")) is None:
        return None
    chosen = [value for field, value in zip(fields, values, strict=True) if field.column in columns]
    return digest(repr([bytes(value) if isinstance(value, memoryview) else value for value in chosen]))


def columns_read_by(rows: QuerySet[Any]) -> set[str]:
    """Return the columns of the model that the filter may read. Only the SQL shows those in subqueries and raw SQL."""
    columns = {field.column for field in rows.model._meta.concrete_fields}
    try:
        sql = rows.order_by().values("pk").query.get_compiler(rows.db).as_sql()[0]
    except EmptyResultSet:
        return columns
    return {column for column in columns if re.search(rf"(?<!\w){re.escape(column)}(?!\w)", sql, re.IGNORECASE)}
