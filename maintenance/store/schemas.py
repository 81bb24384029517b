"""What django-tenants needs. It keeps the current schema on each thread's connection."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.conf import settings
from django.db import connections


@contextmanager
def restored(*, start_in_public: bool) -> Iterator[None]:
    """Around a run, which must neither inherit a visitor's tenant nor leave its own to the next run on this thread."""
    every: Any = connections.all() if "django_tenants" in sys.modules else []
    before = [(each, each.tenant, each.include_public_schema) for each in every if hasattr(each, "set_tenant")]
    for each, *_ in before if start_in_public else ():
        each.set_schema_to_public()
    try:
        yield
    finally:
        for each, tenant, include_public in before:
            each.set_tenant(tenant, include_public)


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
