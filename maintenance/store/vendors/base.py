"""What the package asks of a database, with the answers that are right for most databases."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from enum import Enum, auto
from typing import Any, NamedTuple

from django.db import transaction

from maintenance.rules.periods import OpenTransaction


class Fault(Enum):
    """The kinds of error that come from the state of the database, and not from a mistake in the statement."""

    ROW_LOCKED = auto()  # Another transaction holds the row.
    CONFLICT = auto()  # Another transaction wrote the row after this one began.
    BUSY = auto()  # The whole database is locked.
    TIMEOUT = auto()  # The statement was slow, or waited for a lock.
    LOST = auto()  # The database is out of reach or full. An item can cause this, by being too large for example.
    READ_ONLY = auto()  # The database refuses all writes, as during a failover. No item causes this.


class NoDiskWait(Enum):
    """When a commit may return before it is on disk.

    If the server then crashes, the transaction is lost whole, with its cursor, and the same page is done again.
    """

    NEVER = auto()
    IF_READ_ONLY = auto()  # Only if the transaction has written nothing but the state row.
    ALWAYS = auto()


class Sessions(NamedTuple):
    """How many other sessions are running a statement on a server."""

    active: int
    uncertain: float = 0  # Up to this many more may be active, but that cannot be seen.
    why_uncertain: str = ""


class Vendor:
    now = ""  # SQL for the seconds since the epoch.
    one_writer = False  # Whether a transaction blocks every other write.
    locks_any_query = True  # Whether FOR UPDATE can be combined with grouping and outer joins.
    chains_writes = False  # Whether one statement can update a row and insert another.

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    @staticmethod
    def fault(error: BaseException) -> Fault | None:
        return None

    def may_be_too_large(self, error: BaseException) -> bool:
        """Whether the server may have closed the connection over the size of a statement."""
        return False

    def is_usable(self) -> bool:
        """Whether an open connection, which worked a moment ago, still does."""
        return bool(self.connection.is_usable())

    def renew_session(self) -> bool:
        """Make an open connection as good as a new one, if the database can. Return whether it did."""
        return False

    def atomic(self) -> AbstractContextManager[object]:
        """A transaction that will write."""
        return transaction.atomic(using=str(self.connection.alias))

    def short_reads(self) -> AbstractContextManager[object]:
        """Wrap a task's code, so that a slow loop over `iterator()` keeps no visitor from writing."""
        return nullcontext()

    def short_lock_timeout(self) -> AbstractContextManager[object]:
        """Wait at most a second for a lock. PostgreSQL sets this limit in `timeouts_clause` instead."""
        return nullcontext()

    def timeouts_clause(self, *, short_wait: bool, idle_seconds: float | None) -> str:
        """A condition for an UPDATE's WHERE that sets timeouts at no extra round trip."""
        return ""

    def no_disk_wait_clause(self, when: NoDiskWait) -> str:
        """A condition for the WHERE of a transaction's last UPDATE, which lets its commit return early."""
        return ""

    def giving_way(self) -> AbstractContextManager[object]:
        """Make statements fail at a locked row instead of waiting. It is for a transaction that holds many rows.

        The visitor who holds that row may be waiting for one of ours. The database would often break that deadlock by
        failing the visitor.
        """
        return nullcontext()

    def exact_template(self, field: Any) -> str:
        """SQL that selects a column in a form which, sent back as a parameter, compares equal to it."""
        return "%(expressions)s"

    def charsets(self, table: str, column: str) -> tuple[str, ...]:
        """The character sets that text passes through on its way into this column."""
        return ()

    def compares_exactly(self, name: str) -> bool:
        """Whether the database can store this job's name, and never takes it for a different name."""
        return True

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """Make reads inside the block fail with an OperationalError once they have taken that long."""
        yield

    def active_sessions(self) -> Sessions:
        raise NotImplementedError(f"There is no way to count the sessions of {self.connection.display_name}.")

    def open_transactions(self) -> list[OpenTransaction]:
        """The transactions that other sessions have open in this database."""
        return [OpenTransaction()]

    def sorted_length(self, field: Any) -> int | None:
        """How many leading characters of this column ORDER BY compares, or None if it compares them all."""
        return None

    def heartbeat_prefix(self) -> str | None:
        """The start of the path of heartbeat files, where a heartbeat cannot be a row."""
        return None

    def settings_warning(self) -> tuple[str, str] | None:
        """A message and a hint, if this connection's settings would let a task fail visitors."""
        return None

    def end_session(self, other: Any) -> None:
        """Stop the query of another thread's driver connection, and roll its transaction back."""
        other.close()

    def close(self) -> None:
        self.connection.close()

    @contextmanager
    def _session_setting(self, change: str, restore: str) -> Iterator[None]:
        """Run `change` before the block and `restore` after it, without adding to Django's query log."""
        self.connection.ensure_connection()
        with closing(self.connection.connection.cursor()) as cursor:
            with self.connection.wrap_database_errors:
                cursor.execute(change)
            try:
                yield
            finally:
                with suppress(self.connection.Database.Error):
                    cursor.execute(restore)


@contextmanager
def disconnecting(descriptor: int) -> Iterator[None]:
    """Shut a connection's socket after the block: the server rolls back, and a thread that waits on it wakes."""
    with socket.socket(fileno=socket.dup(descriptor)) as copy:
        try:
            yield
        finally:
            with suppress(OSError):
                copy.shutdown(socket.SHUT_RDWR)
