"""Lets a site's transactions wait for SQLite's write lock, where Django's default options would fail them.

A transaction that has read cannot wait for the write lock. If it tries to write while a task is writing, SQLite fails
it at once with "database is locked". So on a site that sets no `transaction_mode`, a transaction takes the write lock
just before its first read, where it can still wait.

A transaction that will probably only read must not queue like that, so it can be made *optimistic*. It then reads
without the lock. If SQLite refuses its first write, it begins again with the lock and repeats its reads. When they
give the same rows, the write goes ahead. When they do not, the write could undo someone else's, so it fails.
"""

import hashlib
import re
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

from django.db import OperationalError, connections

from maintenance import compat

_DJANGOS_WAIT_MS = 5_000
_WAIT_MS = 20_000  # This outlasts a slow item, and stays under the 30 s after which gunicorn kills a worker.
_READ = re.compile(r"(?:[\s(]|/\*.*?\*/|--[^\n]*\n)*+(?:SELECT|WITH|VALUES)\b", re.IGNORECASE | re.DOTALL)
_SAVEPOINT = ("SAVEPOINT ", "RELEASE SAVEPOINT ", "ROLLBACK TO SAVEPOINT ")
_STALE = "database is locked: another connection is writing, or has changed rows that this transaction read"


def prepare(connection: Any, **kwargs: Any) -> None:
    """Receives connection_created. Whatever the site's settings choose is left as it is."""
    if connection.vendor != "sqlite" or connection.is_in_memory_db():
        return
    (wait,) = connection.connection.execute("PRAGMA busy_timeout").fetchone()
    if "timeout" not in connection.settings_dict["OPTIONS"] and wait == _DJANGOS_WAIT_MS:
        connection.connection.execute(f"PRAGMA busy_timeout = {_WAIT_MS}")
    if connection.transaction_mode is None and not of(connection):
        # Not appended, because an execute_wrapper() block that is open now will remove the last wrapper.
        compat.execute_wrappers(connection).insert(0, WriteLock(connection))


def of(connection: Any) -> "WriteLock | None":
    return next((each for each in compat.execute_wrappers(connection) if isinstance(each, WriteLock)), None)


class WriteLock:
    """An execute wrapper that follows each transaction from its BEGIN until it has the write lock."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._reset(following=False)

    def _reset(self, *, following: bool) -> None:
        self._following = following
        self._changes_at_begin = self._connection.connection.total_changes
        self._savepoints: list[str] = []
        self._reads: list[tuple[str, Any]] = []
        self.optimistic = False  # A caller may set this for the current transaction, before its first read.
        self.stale = False  # True once the current transaction has been refused a write, and so can never write.

    def __call__(self, execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
        if not self._connection.connection.in_transaction:
            self._reset(following=sql == "BEGIN")
            return execute(sql, params, many, context)
        if not self._following:
            return execute(sql, params, many, context)
        is_read = bool(_READ.match(sql))
        if is_read and not self.optimistic:
            self.take()
            return self(execute, sql, params, many, context)
        if sql.startswith(_SAVEPOINT):
            result = execute(sql, params, many, context)
            self._savepoints.append(sql)
            return result
        if self.stale and not is_read:
            raise _locked()
        params = list(params) if many else params  # An iterator could not be sent a second time.
        try:
            result = execute(sql, params, many, context)
        except OperationalError as error:
            if not (self._reads and _is_busy(error.__cause__) and self._has_only_read()):
                raise
            self._catch_up()
            return execute(sql, params, many, context)
        if is_read:
            self._reads.append((sql, params))
        else:
            self._following = False
        return result

    def take(self) -> None:
        """Take the write lock before the first read. If that fails, the transaction may still read, so it goes on."""
        if not self._following:
            return
        if self._shares_file_with_another_transaction():
            self.optimistic = True  # With the lock, this alias would keep the other one waiting for ever.
            return
        self._following = False
        if self._has_only_read() and not compat.in_test_case(self._connection):
            self._begin_again()

    def _has_only_read(self) -> bool:
        return bool(self._connection.connection.total_changes == self._changes_at_begin)

    def _shares_file_with_another_transaction(self) -> bool:
        own = self._connection
        return any(
            each is not own and each.in_atomic_block and each.settings_dict["NAME"] == own.settings_dict["NAME"]
            for each in connections.all(initialized_only=True)
        )

    def _catch_up(self) -> None:
        """Move a transaction that has only read to the present, with the write lock, if what it read is unchanged."""
        self.stale = True
        before = self._digest_of_reads()
        if not self._begin_again() or self._digest_of_reads() != before:
            raise _locked()
        self.stale = self._following = False

    def _begin_again(self) -> bool:
        """Replace a transaction that has written nothing. Says whether the new one has the write lock."""
        driver, locked = self._connection.connection, True
        with self._connection.wrap_database_errors:
            driver.execute("COMMIT")
            try:
                driver.execute("BEGIN IMMEDIATE")
            except sqlite3.Error:  # The wait timed out, or the database is read-only.
                locked = False
            finally:
                if not driver.in_transaction:
                    driver.execute("BEGIN")
            for statement in self._savepoints:
                driver.execute(statement)
        return locked

    def _digest_of_reads(self) -> bytes:
        digest = hashlib.sha256()
        with self._connection.wrap_database_errors, closing(self._connection.create_cursor()) as cursor:
            for sql, params in self._reads:
                for row in cursor.execute(sql, params):
                    digest.update(repr(row).encode())
                digest.update(b";")
        return digest.digest()


def _is_busy(error: BaseException | None) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _locked() -> OperationalError:
    """The error that SQLite itself gives such a transaction, with its code and a clearer message."""
    cause = sqlite3.OperationalError(_STALE)
    cause.sqlite_errorcode = sqlite3.SQLITE_BUSY
    error = OperationalError(_STALE)
    error.__cause__ = cause
    return error
