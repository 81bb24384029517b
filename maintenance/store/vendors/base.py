"""What the package asks of a database, with the answers that most give."""

import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from enum import Enum, auto
from typing import Any

from django.db import transaction


class Fault(Enum):
    """An error that says nothing against the statement which met it."""

    ROW_LOCKED = auto()  # another transaction holds the row
    CONFLICT = auto()  # another transaction wrote the row after this one began
    BUSY = auto()  # the whole database is locked
    TIMEOUT = auto()  # the statement was slow, or waited for a lock
    LOST = auto()  # it is out of reach, full or read-only


class Vendor:
    now = ""  # SQL for the seconds since the epoch
    one_writer = False  # whether a transaction blocks every other write
    locks_any_query = True  # whether FOR UPDATE goes with grouping and outer joins
    chains_writes = False  # whether one statement can update a row and insert another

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
        """Make an open connection as good as a new one, if the database can. Says whether it did."""
        return False

    def atomic(self) -> AbstractContextManager[object]:
        """A transaction that will write."""
        return transaction.atomic(using=str(self.connection.alias))

    def short_reads(self) -> AbstractContextManager[object]:
        """Around a task's code, so that a slow loop over `iterator()` keeps no visitor from writing."""
        return nullcontext()

    def short_lock_timeout(self) -> AbstractContextManager[object]:
        """Wait at most a second for a lock. A database that has `timeouts_clause` does it there."""
        return nullcontext()

    def timeouts_clause(self, *, short_wait: bool, idle_seconds: float | None) -> str:
        """A condition for an UPDATE's WHERE that sets timeouts at no extra round trip."""
        return ""

    def giving_way(self) -> AbstractContextManager[object]:
        """Inside a transaction that holds many rows: fail soon at a locked one, whose holder may be waiting for ours.

        Left to break that deadlock, the database would often fail the visitor.
        """
        return nullcontext()

    def exact_template(self, field: Any) -> str:
        """SQL that selects a column in a form which, sent back as a parameter, compares equal to it."""
        return "%(expressions)s"

    def charsets(self, table: str, column: str) -> tuple[str, ...]:
        """The character sets that text passes through on its way into this column."""
        return ()

    def compares_exactly(self, name: str) -> bool:
        """Whether a name's column can hold this, and tells it from every other such name."""
        return True

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        """Around reads, which fail with an OperationalError once they have taken that long."""
        yield

    def active_sessions(self) -> int:
        """How many other sessions are running a statement on this server."""
        raise NotImplementedError(f"There is no way to count the sessions of {self.connection.display_name}.")

    def sorted_length(self, field: Any) -> int | None:
        """How much of this column's values ORDER BY can be trusted to see, if not all."""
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
        """These belong to the driver's connection, so they bypass Django's query log."""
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
