"""The differences between databases: transactions, connections, and what counts as an outage."""

import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from django.db import (
    DatabaseError,
    Error,
    InterfaceError,
    OperationalError,
    ProgrammingError,
    connections,
    router,
    transaction,
)

from maintenance.models import TaskState

# PostgreSQL: connection, rollback, resources, lock, shutdown, idle timeout, read-only standby.
_SQLSTATES = ("08", "40", "53", "55P03", "57P0", "25P03", "25006")
_BUSY = re.compile(
    r"is locked|lock wait timeout|lock timeout|deadlock|could not serialize|changed since last read", re.I
)
_LOST = re.compile(
    r"(lost|closed the|many) connection|can't connect|connection was killed|gone away"
    r"|closed database|disk is full|disk i/o|unable to open database",
    re.I,
)


def alias() -> str:
    """The database that state is written to, and therefore read from."""
    return router.db_for_write(TaskState)


def connection() -> Any:
    return connections[alias()]


def in_transaction() -> bool:
    return any(each.in_atomic_block for each in connections.all(initialized_only=True))


def is_migrated(model: Any = TaskState) -> bool:
    return model._meta.db_table in connections[router.db_for_write(model)].introspection.table_names()


def writing(*aliases: str) -> AbstractContextManager[object]:
    """One transaction on each database. The last one named commits first."""
    names = aliases or [alias()]
    if len(names) == 1 and connections[names[0]].vendor != "sqlite":
        return transaction.atomic(using=names[0])  # the usual case, which each item pays for
    return _writing_to_all(dict.fromkeys(names))


@contextmanager
def _writing_to_all(aliases: Iterable[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in aliases:
            each: Any = connections[name]
            if each.vendor != "sqlite":
                stack.enter_context(transaction.atomic(using=name))
                continue
            # A deferred transaction that reads and then writes fails at once if anyone wrote between.
            each.ensure_connection()
            mode, each.transaction_mode = each.transaction_mode, "IMMEDIATE"
            try:
                stack.enter_context(transaction.atomic(using=name))
            finally:
                each.transaction_mode = mode
        yield


def is_row_locked(error: BaseException) -> bool:
    """Whether a statement was refused a row that another transaction holds."""
    if not isinstance(error, OperationalError):
        return False
    return _sqlstate(error) in ("55P03", "40P01") or error.args[:1] in ((1205,), (1213,))  # timeout, deadlock


def is_busy(error: BaseException) -> bool:
    return isinstance(error, OperationalError) and bool(_BUSY.search(str(error)))


def is_outage(error: BaseException) -> bool:
    """Whether the database was locked or lost, as opposed to refusing what it was given."""
    if isinstance(error, InterfaceError) or type(error) is Error:
        return True
    if not isinstance(error, DatabaseError):
        return False
    code = _sqlstate(error)
    if code.startswith(_SQLSTATES):
        return True
    # psycopg's own errors have no code, and their words vary: "SSL SYSCALL error: EOF detected".
    if isinstance(error, OperationalError) and not code and type(error.__cause__).__module__.startswith("psycopg"):
        return True
    return is_busy(error) or (isinstance(error, OperationalError | ProgrammingError) and bool(_LOST.search(str(error))))


def _sqlstate(error: BaseException) -> str:
    return str(getattr(error.__cause__, "sqlstate", None) or getattr(error.__cause__, "pgcode", None) or "")


def left_open() -> bool:
    """Whether code that has returned left a transaction behind."""
    return any(
        each.in_atomic_block or (each.connection is not None and each.autocommit != each.settings_dict["AUTOCOMMIT"])
        for each in connections.all(initialized_only=True)
    )


def kept() -> list[Any]:
    """This thread's open connections."""
    return [each for each in connections.all(initialized_only=True) if each.connection is not None]


def drop_dead() -> None:
    """Make sure that any connection which this thread has kept still works."""
    if not all(each.is_usable() for each in kept()):
        reset()


def reset() -> None:
    """Drop this thread's connections, whatever state they were left in."""
    each: Any
    for each in connections.all(initialized_only=True):
        each.in_atomic_block = each.needs_rollback = each.closed_in_transaction = False
        each.atomic_blocks, each.savepoint_ids = [], []
        # Closing would do, except that an in-memory SQLite database is never closed.
        if each.vendor == "sqlite" and each.is_in_memory_db() and each.connection is not None:
            with suppress(Error):
                each.rollback()
                each.set_autocommit(True)
        with suppress(Error):
            each.close()
