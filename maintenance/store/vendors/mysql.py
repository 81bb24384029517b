from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from django.db import OperationalError

from maintenance import compat
from maintenance.rules.periods import OpenTransaction
from maintenance.store.vendors.base import Fault, Sessions, Vendor, disconnecting
from maintenance.store.vendors.nowait import never_wait

_FAULTS = {
    Fault.ROW_LOCKED: (1205, 1213, 3572),  # lock timeout, deadlock, NOWAIT
    Fault.TIMEOUT: (1969, 3024),
    Fault.CONFLICT: (1020,),
    # The server is read-only, by an option, for the transaction, in InnoDB, or as a Galera node that is not ready.
    Fault.READ_ONLY: (1290, 1792, 1836, 1036, 1874, 1047),
    # A full disk, too many connections, a shutdown, too large a packet, a killed connection, and the client's own four.
    Fault.LOST: (1021, 1040, 1053, 1153, 1203, 1927, 2002, 2003, 2006, 2013),
}
_FORBIDDEN_BY_OPTION, _NEEDS_PRIVILEGE = 1290, 1227
_NEEDS_PROCESS = "its account cannot tell other accounts' sessions from binlog readers without the PROCESS privilege"


class MySQL(Vendor):
    now = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)"

    @staticmethod
    def fault(error: BaseException) -> Fault | None:
        code = error.args[0] if error.args else None
        # The error for a forbidden file path shares its code with "read-only". Only the option that it names differs.
        if code == _FORBIDDEN_BY_OPTION and "--secure-file-priv" in str(error):
            return None
        return next((fault for fault, codes in _FAULTS.items() if code in codes), None)

    def may_be_too_large(self, error: BaseException) -> bool:
        return error.args[:1] in ((1153,), (2006,))

    def short_lock_timeout(self) -> AbstractContextManager[object]:
        return self._lock_timeout(1)

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        # InnoDB looks for a deadlock at once, so any wait is unsafe. Only MariaDB has a setting for not waiting.
        if self.connection.mysql_is_mariadb:
            with self._lock_timeout(0):
                yield
        else:
            with self._lock_timeout(1), compat.wrapped(self.connection, never_wait):
                yield

    def end_session(self, other: Any) -> None:
        stream = getattr(other, "_sock", other)  # PyMySQL has a socket, and mysqlclient may have fileno().
        then_disconnect = disconnecting(stream.fileno()) if hasattr(stream, "fileno") else nullcontext()
        with then_disconnect, self.connection.cursor() as cursor:
            cursor.execute("KILL CONNECTION %s", [other.thread_id()])

    def exact_template(self, field: Any) -> str:
        # As a double, a float has all its digits, and an enum is the number that it sorts by.
        numeric = str(field.db_type(self.connection)).lower().startswith(("float", "double", "real", "enum"))
        return "(%(expressions)s + 0e0)" if numeric else "%(expressions)s"

    def charsets(self, table: str, column: str) -> tuple[str, ...]:
        name = self.connection.ops.quote_name(column)
        with self.connection.cursor() as cursor:
            cursor.execute(f"SELECT CHARSET(MAX({name})), @@character_set_connection FROM {table} WHERE 1 = 0")
            return tuple(cursor.fetchone())

    def compares_exactly(self, name: str) -> bool:
        return name.isascii() and name == name.lower()  # The usual collations ignore case and accents.

    def time_limit(self, seconds: float) -> Any:
        mariadb = self.connection.mysql_is_mariadb
        name, limit = ("max_statement_time", seconds) if mariadb else ("max_execution_time", int(seconds * 1000))
        return self._session_setting(
            f"SET @maintenance_time = @@{name}, {name} = {limit}", f"SET {name} = @maintenance_time"
        )

    def active_sessions(self) -> Sessions:
        with self.connection.cursor() as cursor:
            cursor.execute(
                "SELECT COUNT(*) FROM information_schema.PROCESSLIST WHERE ID <> CONNECTION_ID() AND INFO IS NOT NULL "
                "AND COMMAND NOT IN ('Sleep', 'Daemon', 'Binlog Dump', 'Binlog Dump GTID')"
            )
            listed = int(cursor.fetchone()[0])
            if self._sees_all_sessions(cursor):
                return Sessions(listed)
            # The list had only our own account's sessions. Threads_running has everyone's, but it includes the idle
            # event scheduler and binlog readers. Only MariaDB counts those readers, and only if they are replicas.
            cursor.execute("SHOW GLOBAL STATUS WHERE Variable_name IN ('Threads_running', 'Slaves_connected')")
            status = {name: int(value) for name, value in cursor.fetchall()}
            cursor.execute("SELECT @@event_scheduler = 'ON', @@log_bin")
            has_scheduler, has_binlog = cursor.fetchone()
        running = max(status["Threads_running"] - 1 - has_scheduler - status.get("Slaves_connected", 0), listed)
        return Sessions(listed, running - listed, _NEEDS_PROCESS) if has_binlog else Sessions(running)

    def open_transactions(self) -> list[OpenTransaction]:
        with self.connection.cursor() as cursor:
            if not self._sees_all_sessions(cursor):
                return [OpenTransaction()]
            # InnoDB shows the start in the server's own time zone, whatever the session's is.
            cursor.execute(
                f"SELECT ID, {self.now}, trx_rows_modified > 0, "
                "TIMESTAMPDIFF(SECOND, '1970-01-01', CONVERT_TZ(trx_started, 'SYSTEM', '+00:00')) "
                "FROM information_schema.INNODB_TRX JOIN information_schema.PROCESSLIST ON ID = trx_mysql_thread_id "
                "WHERE ID <> CONNECTION_ID() AND DB = DATABASE()"
            )
            return [
                OpenTransaction(str(session), float(started), float(now - started), bool(has_written))
                for session, now, has_written, started in cursor.fetchall()
            ]

    def _sees_all_sessions(self, cursor: Any) -> bool:
        """Whether the account has the PROCESS privilege, without which this table cannot be read."""
        try:
            cursor.execute("SELECT 1 FROM information_schema.INNODB_CMP LIMIT 1")
        except OperationalError as error:
            if error.args[0] != _NEEDS_PRIVILEGE:
                raise
            return False
        return True

    def sorted_length(self, field: Any) -> int | None:
        long = field.get_internal_type() in ("TextField", "BinaryField") or (field.max_length or 0) > 255
        return 255 if long else None  # max_sort_length is 1,024 bytes

    def _lock_timeout(self, seconds: int) -> AbstractContextManager[object]:
        return self._session_setting(
            f"SET @maintenance_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = {seconds}",
            "SET innodb_lock_wait_timeout = @maintenance_wait",
        )
