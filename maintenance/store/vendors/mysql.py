from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from maintenance.store.vendors.base import Fault, Vendor, disconnecting
from maintenance.store.vendors.nowait import never_wait

_FAULTS = {
    Fault.ROW_LOCKED: (1205, 1213, 3572),  # lock timeout, deadlock, NOWAIT
    Fault.TIMEOUT: (1969, 3024),
    Fault.CONFLICT: (1020,),
    # A full disk, too many connections, a shutdown, too large a packet, a killed connection, and the client's own four.
    Fault.LOST: (1021, 1040, 1053, 1153, 1203, 1927, 2002, 2003, 2006, 2013),
}


class MySQL(Vendor):
    now = "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)"

    @staticmethod
    def fault(error: BaseException) -> Fault | None:
        code = error.args[0] if error.args else None
        return next((fault for fault, codes in _FAULTS.items() if code in codes), None)

    def may_be_too_large(self, error: BaseException) -> bool:
        return error.args[:1] in ((1153,), (2006,))

    def short_lock_timeout(self) -> AbstractContextManager[object]:
        return self._lock_timeout(1)

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        # InnoDB looks for a deadlock at once, so the only safe wait is none, which only MariaDB has a setting for.
        if self.connection.mysql_is_mariadb:
            with self._lock_timeout(0):
                yield
        else:
            with self._lock_timeout(1), self.connection.execute_wrapper(never_wait):
                yield

    def end_session(self, other: Any) -> None:
        stream = getattr(other, "_sock", other)  # PyMySQL has a socket, and mysqlclient may have fileno()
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
        return name.isascii() and name == name.lower()  # the usual collations ignore case and accents

    def time_limit(self, seconds: float) -> Any:
        mariadb = self.connection.mysql_is_mariadb
        name, limit = ("max_statement_time", seconds) if mariadb else ("max_execution_time", int(seconds * 1000))
        return self._session_setting(
            f"SET @maintenance_time = @@{name}, {name} = {limit}", f"SET {name} = @maintenance_time"
        )

    def active_sessions(self) -> int:
        with self.connection.cursor() as cursor:
            cursor.execute("SHOW GLOBAL STATUS LIKE 'Threads_running'")  # which needs no grant, unlike the process list
            others = int(cursor.fetchone()[1]) - 1
            cursor.execute("SELECT @@event_scheduler")  # MySQL counts that thread as running even while it is idle
            return max(others - int(cursor.fetchone()[0] == "ON" and not self.connection.mysql_is_mariadb), 0)

    def sorted_length(self, field: Any) -> int | None:
        long = field.get_internal_type() in ("TextField", "BinaryField") or (field.max_length or 0) > 255
        return 255 if long else None  # max_sort_length is 1,024 bytes

    def _lock_timeout(self, seconds: int) -> AbstractContextManager[object]:
        return self._session_setting(
            f"SET @maintenance_wait = @@innodb_lock_wait_timeout, innodb_lock_wait_timeout = {seconds}",
            "SET innodb_lock_wait_timeout = @maintenance_wait",
        )
