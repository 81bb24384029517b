"""Sends the reads of a site's own code to the primary database, where a router would send them to a replica."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db import router
from django.db.models import Model

_wanted: ContextVar[bool] = ContextVar("maintenance_reads_from_primary", default=False)


class _Router:
    """It comes before the site's routers, and has no opinion outside `reads()`."""

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        return router.db_for_write(model, **hints) if _wanted.get() else None


@contextmanager
def reads() -> Iterator[None]:
    """Inside the block, each model is read from the database that it is written to, unless using() names another."""
    if (routers := router.routers) and not isinstance(routers[0], _Router):
        router.routers = [_Router(), *routers]  # This is a new list, since other threads may be reading the old one.
    token = _wanted.set(True)
    try:
        yield
    finally:
        _wanted.reset(token)
