"""Locks several rows for a write that is made outside the batch's own transaction."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from django.db import Error, connections

from maintenance import compat
from maintenance.store import database, vendors
from maintenance.store.vendors.base import Fault

_PATIENCE = 5.0  # Rows that visitors write all the time may never be free together, so the tries have to end.
_PATIENCE_IN_TRANSACTION = 0.25  # The handler's transaction keeps its earlier locks, and a visitor may want one.
_PAUSE = 0.02


@contextmanager
def all_at_once(alias: str, lock_or_fail: Callable[[], object], *, may_fail: bool) -> Iterator[None]:
    """Run the block in a transaction that has locked its rows without waiting for any.

    To wait for one row while holding another could deadlock with a visitor. So the locking is rolled back and tried
    again, which spares the handler from repeating what it has done outside the database.

    With `may_fail`, the error is raised in the end, and the block gives way too. The page is then done again in halves.
    Without it the write would be lost, so the block runs all the same, and waits as any other statement does.
    """
    patience = _PATIENCE_IN_TRANSACTION if compat.in_own_transaction(connections[alias]) else _PATIENCE
    until, began = time.monotonic() + patience, False
    while not began:
        is_last_try = time.monotonic() > until
        try:
            with database.writing(alias):
                if may_fail or not is_last_try:
                    lock_or_fail()
                began = True
                with vendors.of(alias).giving_way() if may_fail else nullcontext():
                    yield
        except Error as error:
            if began or is_last_try or database.fault(error) is not Fault.ROW_LOCKED:
                raise
            time.sleep(_PAUSE)
