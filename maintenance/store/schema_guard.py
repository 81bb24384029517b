"""Keeps a run's statements out of the public schema when the django-tenants schema that they were meant for has gone.

PostgreSQL silently skips a missing schema in the search path, so a tenant's DELETE would reach public's table of the
same name. A check before the statement would leave a gap in which the schema could be dropped. So the check follows
the statement, in the same transaction, and a failed check rolls the statement back. A statement that did reach the
tenant's table holds a lock on it, for which DROP SCHEMA has to wait.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.conf import settings
from django.db import Error, ProgrammingError

from maintenance import compat

_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\n]*|/\*.*?\*/)*(\w*)", re.DOTALL)
_USE_NO_TABLE = {"SET", "SAVEPOINT", "RELEASE", "ROLLBACK", "BEGIN", "COMMIT"}
_READ_OR_WRITE_ROWS = {"SELECT", "INSERT", "UPDATE", "DELETE", "WITH", "MERGE", "TRUNCATE"}
_NO_SUCH_SCHEMA = "3F000"
_IDLE = 0  # This is libpq's status for a connection that is in no transaction.


class SchemaGone(ProgrammingError):
    """The schema that the connection is in does not exist."""


def public() -> str:
    return str(getattr(settings, "PUBLIC_SCHEMA_NAME", "public"))


@contextmanager
def installed(tenant_connections: list[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        for each in tenant_connections:
            stack.enter_context(compat.wrapped(each, _guard))
        yield


def _guard(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: dict[str, Any]) -> Any:
    connection = context["connection"]
    if connection.schema_name == public() or (verb := _verb(sql, connection)) in _USE_NO_TABLE:
        return execute(sql, params, many, context)
    if verb not in _READ_OR_WRITE_ROWS:  # Some of the others, such as VACUUM, cannot run inside a transaction.
        _require_schema(connection)
        return execute(sql, params, many, context)
    with _in_transaction(connection):
        result = execute(sql, params, many, context)
        _require_schema(connection)
    return result


def _verb(sql: Any, connection: Any) -> str:
    if hasattr(sql, "as_string"):  # It was composed with the driver's `sql` module.
        sql = sql.as_string(connection.connection)
    match = _FIRST_WORD.match(sql.decode(errors="replace") if isinstance(sql, bytes) else str(sql))
    return match[1].upper() if match else ""


@contextmanager
def _in_transaction(connection: Any) -> Iterator[None]:
    if not connection.autocommit or connection.connection.info.transaction_status != _IDLE:
        yield
        return
    try:
        _send(connection, "BEGIN")
        yield
    except BaseException:
        with suppress(Error):
            _send(connection, "ROLLBACK")
        raise
    _send(connection, "COMMIT")


def _require_schema(connection: Any) -> None:
    """The check is an SQL error, which aborts the transaction even if the task catches the exception."""
    try:
        _send(connection, "SELECT quote_ident(%s)::regnamespace", [connection.schema_name])
    except Error as error:
        if _NO_SUCH_SCHEMA not in (getattr(error.__cause__, name, None) for name in ("sqlstate", "pgcode")):
            raise
        raise SchemaGone(
            f"The schema {connection.schema_name!r} does not exist, so a statement that was meant for it was refused. "
            "It could have reached the public schema's tables."
        ) from None


def _send(connection: Any, sql: str, params: list[str] | None = None) -> None:
    """Use a cursor of the driver's, which leaves the statement's own results alone and passes through no wrapper."""
    with connection.wrap_database_errors, connection.connection.cursor() as cursor:
        cursor.execute(sql, params)
