"""Locks several rows for a write that is made outside the batch's own transaction."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import Error, connections

from maintenance import compat
from maintenance.store import database, vendors
from maintenance.store.vendors.base import Fault

_PATIENCE = 5.0  # After this many seconds the page fails, and is halved. A single item then waits in the queue.
_PATIENCE_IN_TRANSACTION = 0.25  # The handler's transaction keeps its earlier locks, and a visitor may want one.
_PAUSE = 0.02


@contextmanager
def all_at_once(alias: str, lock: Callable[[], object]) -> Iterator[None]:
    """Run the block in a transaction in which `lock` has succeeded, and which never waits for a row.

    To wait for one row while holding another could deadlock with a visitor. So `lock` is rolled back and tried again,
    which spares the handler from repeating what it has done outside the database.
    """
    patience = _PATIENCE_IN_TRANSACTION if compat.in_own_transaction(connections[alias]) else _PATIENCE
    until, locked = time.monotonic() + patience, False
    while not locked:
        try:
            with database.writing(alias), vendors.of(alias).giving_way():
                lock()
                locked = True
                yield
        except Error as error:
            if locked or database.fault(error) is not Fault.ROW_LOCKED or time.monotonic() > until:
                raise
            time.sleep(_PAUSE)
