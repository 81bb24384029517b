import os
import sqlite3
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from django.db import OperationalError

from maintenance import compat
from maintenance.rules.periods import OpenTransaction
from maintenance.store.vendors.base import Fault, Sessions, Vendor

_FAULTS = {
    Fault.BUSY: (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED),
    Fault.LOST: (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN),
}


class SQLite(Vendor):
    now = "((julianday('now') - 2440587.5) * 86400.0)"
    one_writer = True

    @staticmethod
    def fault(error: BaseException) -> Fault | None:
        code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF  # The higher bits only refine the code.
        return next((fault for fault, codes in _FAULTS.items() if code in codes), None)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        # A deferred transaction that reads and then writes fails at once if anyone wrote between.
        self.connection.ensure_connection()
        with ExitStack() as stack:
            mode, self.connection.transaction_mode = self.connection.transaction_mode, "IMMEDIATE"
            try:
                with compat.wrapped(self.connection, _close_cursor_on_error):
                    stack.enter_context(super().atomic())
            finally:
                self.connection.transaction_mode = mode
            yield

    @contextmanager
    def short_reads(self) -> Iterator[None]:
        # Unless the site chose WAL, nobody can commit while a cursor is open. So each result is fetched whole.
        features, driver = self.connection.features, self.connection.connection
        before = features.can_use_chunked_reads
        if driver is None or not _uses_wal(driver):
            features.can_use_chunked_reads = False
        try:
            yield
        finally:
            features.can_use_chunked_reads = before

    def short_lock_timeout(self) -> AbstractContextManager[object]:
        self.connection.ensure_connection()
        (before,) = self.connection.connection.execute("PRAGMA busy_timeout").fetchone()
        return self._session_setting("PRAGMA busy_timeout = 1000", f"PRAGMA busy_timeout = {before}")

    def end_session(self, other: Any) -> None:
        # A rollback waits for a running query, so that query is interrupted. The interrupt is delayed, because while a
        # cursor is open it would fail the rollback too.
        interrupt = threading.Timer(0.2, other.interrupt)
        interrupt.start()
        with suppress(sqlite3.OperationalError):
            other.rollback()
        interrupt.cancel()
        interrupt.join()
        other.rollback()
        other.interrupt()

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        self.connection.ensure_connection()
        driver, until = self.connection.connection, time.monotonic() + seconds
        driver.set_progress_handler(lambda: time.monotonic() > until, 100_000)
        try:
            yield
        finally:
            driver.set_progress_handler(None, 0)

    def active_sessions(self) -> Sessions:
        return Sessions(0)  # SQLite has no server.

    def open_transactions(self) -> list[OpenTransaction]:
        """SQLite lists no transactions. It has one writer at a time, so this waits for that one to finish instead."""
        with self.atomic():
            return []

    def exact_template(self, field: Any) -> str:
        return "+%(expressions)s"  # The plus sign hides the column's type, so the driver does not convert the value.

    def heartbeat_prefix(self) -> str:
        if self.connection.is_in_memory_db():
            return os.path.join(tempfile.gettempdir(), f"maintenance-{os.getpid()}")
        return os.path.realpath(str(self.connection.settings_dict["NAME"]).removeprefix("file:").partition("?")[0])

    def settings_warning(self) -> tuple[str, str] | None:
        given = self.connection.settings_dict["OPTIONS"]
        if str(given.get("transaction_mode")).upper() == "DEFERRED":
            return (
                "SQLite's transaction_mode is DEFERRED, so a visitor can get 'database is locked' when a task writes.",
                'Remove "transaction_mode" from the database\'s OPTIONS.',
            )
        if given.get("timeout", 5) < 1:
            return (
                "SQLite's timeout is under a second, so a visitor can get 'database is locked' when a task writes.",
                'Remove "timeout" from the database\'s OPTIONS, or raise it.',
            )
        return None

    def close(self) -> None:
        # Django never closes an in-memory database, so its transaction has to be ended here.
        if self.connection.is_in_memory_db() and self.connection.connection is not None:
            self.connection.rollback()
            self.connection.set_autocommit(True)
        super().close()


def _close_cursor_on_error(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
    """Close the cursor of a failed BEGIN, which Django leaves to the garbage collector.

    On Python 3.11, the thread that frees such a cursor has to wait until the cursor's connection is idle. That could be
    a visitor's thread with the write lock, while the connection waits for that lock. Both would wait for the timeout.
    """
    try:
        return execute(sql, params, many, context)
    except OperationalError:
        context["cursor"].close()
        raise


def _uses_wal(driver: sqlite3.Connection) -> bool:
    with suppress(sqlite3.Error):
        return bool(driver.execute("PRAGMA journal_mode").fetchone()[0] == "wal")
    return False
