"""What django-tenants needs. It keeps the current schema on each thread's connection."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.apps import apps
from django.conf import settings
from django.db import connections

from maintenance.store import schema_guard


class Schema(NamedTuple):
    """The schema that a connection is in, in a form that can be sent to another process."""

    alias: str
    name: str
    include_public: bool = True
    tenant_type: str | None = None
    has_row: bool = True  # Whether connection.tenant is the tenant's row, and not django-tenants' stand-in for it.


def tenant_connections() -> list[Any]:
    return (
        [each for each in connections.all() if hasattr(each, "set_tenant")] if "django_tenants" in sys.modules else []
    )


def current() -> tuple[Schema, ...]:
    """Return the schema of each connection that is not in public."""
    return tuple(
        Schema(
            each.alias,
            each.schema_name,
            each.include_public_schema,
            getattr(each.tenant, "tenant_type", None),
            has_row=hasattr(each.tenant, "pk"),
        )
        for each in tenant_connections()
        if each.schema_name != schema_guard.public()
    )


def enter(chosen: Iterable[Schema]) -> None:
    for schema in chosen:
        connection: Any = connections[schema.alias]
        rows = apps.get_model(str(getattr(settings, "TENANT_MODEL", "")))._base_manager.using(schema.alias)
        if schema.has_row and (tenant := rows.filter(schema_name=schema.name).first()):
            connection.set_tenant(tenant, schema.include_public)
        else:
            connection.set_schema(schema.name, schema.include_public, schema.tenant_type)


@contextmanager
def restored(*, start_in_public: bool) -> Iterator[None]:
    """Around a site's code, which must neither inherit a visitor's tenant nor leave its own on this thread."""
    before = [(each, each.tenant, each.include_public_schema) for each in tenant_connections()]
    for each, *_ in before if start_in_public else ():
        each.set_schema_to_public()
    try:
        yield
    finally:
        for each, tenant, include_public in before:
            each.set_tenant(tenant, include_public)


@contextmanager
def around_run(*, start_in_public: bool) -> Iterator[None]:
    with restored(start_in_public=start_in_public), schema_guard.installed(tenant_connections()):
        yield


def exists(alias: str, schema: str, table: str = "") -> bool:
    """Whether there is such a schema or, with `table`, whether that schema has such a table of its own."""
    with connections[alias].cursor() as cursor:
        if table:
            cursor.execute("SELECT to_regclass(quote_ident(%s) || '.' || %s)", [schema, _quoted(alias, table)])
        else:
            cursor.execute("SELECT to_regnamespace(quote_ident(%s))", [schema])
        return cursor.fetchone()[0] is not None


def _quoted(alias: str, table: str) -> str:
    return connections[alias].ops.quote_name(table)


def misplaced() -> str:
    """What is wrong with this app's place in django-tenants' settings, if anything."""
    if not apps.is_installed("django_tenants"):
        return ""
    shared, own = getattr(settings, "SHARED_APPS", ()), getattr(settings, "TENANT_APPS", ())
    if getattr(settings, "HAS_MULTI_TYPE_TENANTS", False):
        by_type = {name: each["APPS"] for name, each in getattr(settings, "TENANT_TYPES", {}).items()}
        shared = by_type.pop(getattr(settings, "PUBLIC_SCHEMA_NAME", "public"), ())
        own = [app for listed in by_type.values() for app in listed]
    config = type(apps.get_app_config("maintenance"))
    ours = {"maintenance", f"{config.__module__}.{config.__name__}"}
    if ours.isdisjoint(shared):
        return "is not among SHARED_APPS, so the public schema has none of its tables"
    return "" if ours.isdisjoint(own) else "is among TENANT_APPS, so a tenant's tables would hide the shared ones"
