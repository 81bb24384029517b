import math
import select
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import OperationalError
from django.db.backends.signals import connection_created

from maintenance import compat
from maintenance.rules.periods import OpenTransaction
from maintenance.store.vendors.base import Fault, NoDiskWait, Sessions, Vendor, disconnecting

_FAULTS = {
    Fault.ROW_LOCKED: ("55P03", "40P01"),  # lock timeout, deadlock
    Fault.TIMEOUT: ("57014",),
    Fault.CONFLICT: ("40001",),
    Fault.READ_ONLY: ("25006",),
    Fault.LOST: ("08", "40", "53", "57P0", "25P03"),  # connection, rollback, resources, shutdown, idle timeout
}
_QUEUED_AFTER = 0.01  # A transaction that takes this many seconds longer than usual to begin has waited in a queue.
_POOL_IS_FULL = "it is behind a connection pooler whose connections are all in use, and more clients are waiting"


class PostgreSQL(Vendor):
    now = "date_part('epoch', clock_timestamp())"
    locks_any_query = False
    chains_writes = True

    @staticmethod
    def fault(error: BaseException) -> Fault | None:
        if not type(cause := error.__cause__).__module__.startswith("psycopg"):
            return None
        if code := getattr(cause, "sqlstate", None) or getattr(cause, "pgcode", None):
            return next((fault for fault, codes in _FAULTS.items() if code.startswith(codes)), None)
        # psycopg's own errors have no code, and their words vary: "SSL SYSCALL error: EOF detected".
        return Fault.LOST if isinstance(error, OperationalError) else None

    def is_usable(self) -> bool:
        # A session that has been ended leaves something to read, so a silent socket needs no query.
        with suppress(OSError, ValueError, self.connection.Database.Error):
            if not select.select([self.connection.connection.fileno()], [], [], 0)[0]:
                return True
        return super().is_usable()

    def renew_session(self) -> bool:
        connection = self.connection
        # Another backend may set up its sessions in ways that cannot be repeated from here.
        if not connection.settings_dict["ENGINE"].startswith("django.") or not connection.autocommit:
            return False
        with connection.wrap_database_errors, connection.connection.cursor() as cursor:
            if self._is_behind_pooler(cursor):
                return False  # A pooler lends the same session to visitors.
            cursor.execute("DISCARD ALL")
        connection.init_connection_state()
        connection_created.send(sender=type(connection), connection=connection)
        return True

    def timeouts_clause(self, *, short_wait: bool, idle_seconds: float | None) -> str:
        depth, limits = compat.atomic_depth(self.connection), {}
        if depth > 1:  # Inside a test's transaction, the timeouts would outlast our savepoint.
            return ""
        if short_wait and not (depth and idle_seconds is None):
            limits["lock_timeout"] = 1000
        if idle_seconds:
            limits["idle_in_transaction_session_timeout"] = min(int(max(idle_seconds, 1) * 1000), 2**31 - 1)
        return "".join(f" AND set_config('{name}', '{limit}', true) IS NOT NULL" for name, limit in limits.items())

    def no_disk_wait_clause(self, when: NoDiskWait) -> str:
        if when is NoDiskWait.NEVER or compat.atomic_depth(self.connection) != 1:
            return ""
        off = "set_config('synchronous_commit', 'off', true) IS NOT NULL"
        # A transaction gets its id at its first write or row lock, and an UPDATE tests its WHERE before it writes.
        read_only = f"CASE WHEN txid_current_if_assigned() IS NULL THEN {off} ELSE true END"
        return f" AND {off if when is NoDiskWait.ALWAYS else read_only}"

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """The timeout is set just before the first statement, because many pages make none."""
        depth = compat.atomic_depth(self.connection)
        is_set, before = not depth, None

        def set_timeout_first(execute: Callable[..., Any], *query: Any) -> Any:
            nonlocal is_set, before
            if not is_set:
                is_set = True
                with self.connection.cursor() as cursor:
                    if depth > 1:  # The timeout would outlast our savepoint, unless that is rolled back.
                        cursor.execute("SHOW lock_timeout")
                        before = cursor.fetchone()
                    # A visitor who has waited a second looks for a deadlock once, and must not find us waiting too.
                    cursor.execute("SET LOCAL lock_timeout = '10ms'")
            return execute(*query)

        with compat.wrapped(self.connection, set_timeout_first):
            yield
        if before:
            with self.connection.cursor() as cursor:
                cursor.execute("SELECT set_config('lock_timeout', %s, true)", before)

    def end_session(self, other: Any) -> None:
        # Unlike pg_terminate_backend(), this needs no free connection, no privilege and no true process id.
        if not other.closed:
            with disconnecting(other.fileno()):
                other.cancel_safe(timeout=2) if hasattr(other, "cancel_safe") else other.cancel()

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        with self.atomic(), self.connection.cursor() as cursor:
            cursor.execute(f"SET LOCAL statement_timeout = {int(seconds * 1000)}")
            yield
            self.connection.set_rollback(True)  # A rollback ends the setting even inside a test's transaction.

    def active_sessions(self) -> Sessions:
        """The server cannot see clients that wait at a pooler, so the count is complete only if none do."""
        with self.connection.cursor() as cursor:
            cursor.execute(
                "SELECT count(*) FROM pg_stat_activity "
                "WHERE state = 'active' AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
            )
            active, pooled = int(cursor.fetchone()[0]), self._is_behind_pooler(cursor)
        # One slow start proves nothing, because the pooler may have been opening a connection.
        if pooled and self._waits_for_pooler() and self._waits_for_pooler():
            return Sessions(active, math.inf, _POOL_IS_FULL)
        return Sessions(active)

    def open_transactions(self) -> list[OpenTransaction]:
        """Without pg_read_all_stats, the sessions of other roles show that they have written, but not since when."""
        with self.connection.cursor() as cursor:
            cursor.execute(
                "SELECT pid::text, date_part('epoch', xact_start), "
                "coalesce(date_part('epoch', clock_timestamp() - xact_start), 0), backend_xid IS NOT NULL "
                "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
                "AND usesysid IS NOT NULL AND (xact_start IS NOT NULL OR backend_xid IS NOT NULL)"
            )
            return [OpenTransaction(*row) for row in cursor.fetchall()]

    def _is_behind_pooler(self, cursor: Any) -> bool:
        """A pooler such as PgBouncer gives its clients an invented process id when they connect."""
        cursor.execute("SELECT pg_backend_pid()")
        return bool(cursor.fetchone()[0] != self.connection.connection.info.backend_pid)

    def _waits_for_pooler(self) -> bool:
        """Whether a new transaction has to queue. Its first statement is timed against its second, which never does."""
        took = []
        with self.atomic(), self.connection.cursor() as cursor:
            for _ in range(2):
                began = time.monotonic()
                cursor.execute("SELECT 1")
                took.append(time.monotonic() - began)
        return took[0] - 2 * took[1] > _QUEUED_AFTER  # The first statement makes a second round trip, for its BEGIN.

    def charsets(self, table: str, column: str) -> tuple[str, ...]:
        with self.connection.cursor() as cursor:
            cursor.execute("SELECT current_setting('server_encoding')")
            return tuple(cursor.fetchone())

    def exact_template(self, field: Any) -> str:
        return "(%(expressions)s)::text"  # Sent back as a literal, the text takes the column's type.
