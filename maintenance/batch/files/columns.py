"""Finds and reads each column that holds names of files, in each database and django-tenants schema."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import Error, connections, router
from django.db.models import CharField, FileField, IntegerField, Q, QuerySet, UUIDField
from django.db.models.functions import Lower, Right, Trim
from django.db.models.lookups import In

from maintenance import text
from maintenance.run.endings import RunFailed
from maintenance.store import schema_guard, schemas

_FIRST_PAGE, _PAGE = 500, 5000
_PLAIN_ENDING = re.compile(r"[A-Za-z0-9._-]{0,16}\Z")
_TABLES_BY_SCHEMA = (
    "SELECT nspname, relname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace "
    "WHERE relname = ANY(%s) AND relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^pg_'"
)


class Column(NamedTuple):
    field: Any
    alias: str
    schema: str = ""  # Empty unless the column is in a tenant's own schema.


def file_fields(model: Any) -> list[Any]:
    """The file fields in the model's own table. Those that it inherits from a table of its parent's are left out."""
    return [each for each in model._meta.concrete_model._meta.local_concrete_fields if isinstance(each, FileField)]


def all_file_fields() -> list[Any]:
    return [each for model in apps.get_models() if not model._meta.proxy for each in file_fields(model)]


def find(fields: list[Any]) -> list[Column]:
    """Look in each database, whatever the routers say, because using() can put rows wherever there is a table."""
    found: list[Column] = []
    for alias in connections:
        if connections[alias].settings_dict["ENGINE"] != "django.db.backends.dummy":
            with readable(alias):
                tables = _schemas_by_table(alias, [each.model._meta.db_table for each in fields])
            found += [
                Column(each, alias, schema) for each in fields for schema in tables[each.model._meta.db_table.lower()]
            ]
    # A table that should exist is read even if it was not listed. If it is really missing, its rows are unknown.
    for field in set(fields) - {column.field for column in found}:
        meta, alias = field.model._meta, router.db_for_write(field.model)
        if router.allow_migrate_model(alias, field.model) and (not meta.managed or meta.can_migrate(alias)):
            found.append(Column(field, alias))
    return found


@contextmanager
def readable(alias: str) -> Iterator[None]:
    try:
        yield
    except (Error, ImproperlyConfigured) as error:
        raise RunFailed(
            f"The database {alias!r} cannot be read, and its rows may refer to files, so those are kept. "
            f"{text.describe(error)}"
        ) from error


@contextmanager
def entered(column: Column) -> Iterator[None]:
    with readable(column.alias), schemas.restored(start_in_public=True):
        if column.schema:
            schemas.enter([schemas.Schema(column.alias, column.schema)])
        yield


def endings(names: Collection[str]) -> dict[int, set[str]] | None:
    """Return the names' last characters by their number, or None if some name has no ending to search for.

    However a name is spelt, and whichever storage it is relative to, it ends in the same plain characters.
    """
    by_length = defaultdict(set)
    for name in names:
        plain = match[0] if (match := _PLAIN_ENDING.search(name[-16:])) else ""
        if not (length := len(plain) // 4 * 4):
            return None
        by_length[length].add(plain[-length:].lower())
    return by_length


def read(column: Column, wanted: dict[int, set[str]] | None, check_in: Callable[[], None]) -> Iterator[str]:
    """Yield the column's names. In a large table, the database leaves out those that have no `wanted` ending."""
    model, name = column.field.model, column.field.attname
    # No manager is used, because even the base manager can hide rows.
    rows: Any = QuerySet(model, using=column.alias).filter(**{f"{name}__isnull": False}).exclude(**{name: ""})
    narrowed = Q(**{f"{name}__contains": "?"}) if wanted else Q()  # A URL can have a query after the name.
    for length, some in (wanted or {}).items():
        narrowed |= Q(In(Lower(Right(Trim(name), length), output_field=CharField()), sorted(some)))
    if not _can_be_paged(model):
        for value in rows.filter(narrowed).order_by().values_list(name, flat=True).iterator(_PAGE):
            check_in()
            yield str(value)
        return
    # The first page is read whole, so that a small table needs no long list of endings.
    rest = rows = rows.order_by("pk").values_list("pk", name)
    size = _FIRST_PAGE
    while True:
        check_in()
        page = list(rest[:size])
        yield from (str(value) for _, value in page)
        if len(page) < size:
            return
        rest, size = rows.filter(narrowed, pk__gt=page[-1][0]), _PAGE


def _can_be_paged(model: Any) -> bool:
    """Paging would skip rows if the key did not come back exactly, or were not unique, as can happen in a view."""
    key = model._meta.pk
    while key.is_relation:
        key = key.target_field
    return bool(model._meta.managed) and isinstance(key, IntegerField | CharField | UUIDField)


def _schemas_by_table(alias: str, tables: list[str]) -> dict[str, list[str]]:
    connection, found = connections[alias], defaultdict(list)
    if connection not in schemas.tenant_connections():
        for table in connection.introspection.table_names(include_views=True):
            found[table.lower()] = [""]
        return found
    # The catalogue is asked, and not the table of tenants, since a schema may outlive its tenant's row.
    with connection.cursor() as cursor:
        cursor.execute(_TABLES_BY_SCHEMA, [tables])
        for schema, table in cursor.fetchall():
            found[table.lower()].append("" if schema == schema_guard.public() else schema)
    return found
