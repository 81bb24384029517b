"""How long a statement waits for a lock, in each database's own terms."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import connections

from maintenance.store import database


@contextmanager
def impatient() -> Iterator[str]:
    """Wait at most a second for a lock. Yields a condition to add to the statement's WHERE."""
    each = database.connection()
    if each.vendor == "postgresql":
        yield "" if each.in_atomic_block else " AND set_config('lock_timeout', '1s', true) IS NOT NULL"
        return
    with _waiting_at_most(each, seconds=1):
        yield ""


@contextmanager
def giving_way(name: str) -> Iterator[None]:
    """Inside a transaction that holds many rows: fail soon at a locked one, whose holder may be waiting for ours.

    Left to break that deadlock, the database would often fail the visitor. PostgreSQL looks for one after a second
    of waiting. InnoDB looks at once, so there the only safe wait is none, which MySQL does not offer.
    """
    each: Any = connections[name]
    if each.vendor == "mysql":
        with _waiting_at_most(each, seconds=0 if each.mysql_is_mariadb else 1):
            yield
        return
    if each.vendor == "postgresql" and len(each.atomic_blocks) == 1:  # or it would outlast us, in a test's transaction
        with each.cursor() as cursor:
            cursor.execute("SET LOCAL lock_timeout = '100ms'")
    yield


@contextmanager
def _waiting_at_most(each: Any, seconds: int) -> Iterator[None]:
    each.ensure_connection()
    with ExitStack() as stack:
        # These are settings of the driver's connection, so they bypass Django's query log.
        cursor = each.connection.cursor()
        stack.callback(cursor.close)
        with each.wrap_database_errors:
            if each.vendor == "sqlite":
                (before,) = cursor.execute("PRAGMA busy_timeout").fetchone()
                cursor.execute(f"PRAGMA busy_timeout = {seconds * 1000}")
                restore = f"PRAGMA busy_timeout = {before}"
            else:
                cursor.execute(
                    f"SET @maintenance_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = {seconds}"
                )
                restore = "SET innodb_lock_wait_timeout = @maintenance_wait"
        try:
            yield
        finally:
            with suppress(each.Database.Error):
                cursor.execute(restore)
