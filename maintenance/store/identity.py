"""Finds out which database this process uses, and which settings it has. See rules.copies."""

import ipaddress
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import NotSupportedError, ProgrammingError, transaction
from django.db.backends.base.creation import TEST_DATABASE_PREFIX
from django.utils.crypto import salted_hmac

from maintenance import compat
from maintenance.models import KeyValue
from maintenance.rules.copies import Database, Here, Settings
from maintenance.store import database


def here(found: Database, salt: str) -> Here:
    key, *fallbacks = (salted_hmac(salt, "site", secret, algorithm="sha256").hexdigest()[:32] for secret in _keys())
    return Here(found, Settings(key=key, hosts=_hosts(), debug=bool(settings.DEBUG)), tuple(fallbacks))


def configuration() -> tuple[object, ...]:
    """What the identity depends on and can be read with no query."""
    given = database.connection().settings_dict
    return given["HOST"], given["PORT"], given["NAME"], _keys(), tuple(settings.ALLOWED_HOSTS), settings.DEBUG


def is_test_database() -> bool:
    """Whether a test runner made this database. Its fixtures may have been dumped from production."""
    if not compat.under_test():
        return False
    connection = database.connection()
    name, chosen = str(connection.settings_dict["NAME"]), connection.settings_dict["TEST"]["NAME"]
    in_memory = connection.vendor == "sqlite" and connection.is_in_memory_db()
    return in_memory or name.startswith(os.path.splitext(str(chosen or TEST_DATABASE_PREFIX))[0])


def read_database() -> Database:
    connection = database.connection()
    return _READERS.get(connection.vendor, _from_settings)(connection)


def _keys() -> list[str | bytes]:
    try:
        return [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    except ImproperlyConfigured:  # A worker that signs nothing may have no key.
        return [""]


def _hosts() -> tuple[str, ...]:
    given = {str(host).strip().lower().strip(".") for host in settings.ALLOWED_HOSTS}
    hosts = {host for host in given if host not in ("*", "testserver") and not _is_local(host)}
    # Containers often add their own IP address, which says nothing about a site that has a name.
    return tuple(sorted({host for host in hosts if not _ip_address(host)} or hosts))


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]"))
    return None


def _is_local(host: str) -> bool:
    if address := _ip_address(host):
        return address.is_loopback or address.is_unspecified
    return host.rpartition(".")[2] in ("", "localhost") or host.startswith("/")


def _address(host: str, port: object) -> str:
    """A local address means another server on each machine, so it includes the machine's name."""
    host = host.lower().rstrip(".")
    return f"{socket.gethostname()} {host}:{port}" if _is_local(host) else f"{host}:{port}"


def _from_settings(connection: Any) -> Database:
    given = connection.settings_dict
    return Database(name=str(given["NAME"]), address=_address(given["HOST"] or "", given["PORT"]))


def _sqlite(connection: Any) -> Database:
    path = next(row[2] for row in _fetch(connection, "PRAGMA database_list") if row[1] == "main")
    path, inode = path and os.path.realpath(path), ""
    with suppress(OSError):
        # A volume keeps its inodes when a new container, with a new host name, mounts it.
        inode = str(os.stat(path).st_ino or "")
    return Database(name=path, address=socket.gethostname(), instance=inode)


def _postgresql(connection: Any) -> Database:
    sql = (
        "SELECT d.datname, c.relnamespace::regnamespace::text, d.oid, c.oid FROM pg_database d, pg_class c "
        "WHERE d.datname = current_database() AND c.oid = %s::regclass"
    )
    name, schema, database_id, table_id = _fetch(connection, sql, KeyValue._meta.db_table)[0]
    reached = connection.connection.info  # The settings may name only a service, or leave the host to PGHOST.
    return Database(
        name=f"{name}.{schema}",
        address=_address(reached.host or "", reached.port),
        server=_if_permitted(connection, "pg_control_system()", "system_identifier"),
        object_ids=f"{database_id} {table_id}",
        instance=_if_permitted(connection, "pg_postmaster_start_time()", "floor(date_part('epoch', f) * 1e6)::bigint"),
    )


def _if_permitted(connection: Any, function: str, expression: str) -> str:
    """The privilege is tested first, because each refusal would be written to the server's log."""
    if _fetch(connection, "SELECT has_function_privilege(to_regprocedure(%s), 'execute')", function)[0][0]:
        with suppress(NotSupportedError, ProgrammingError), transaction.atomic(using=connection.alias):
            return str(_fetch(connection, f"SELECT {expression} FROM {function} f")[0][0])
    return ""


def _mysql(connection: Any) -> Database:
    names = "'server_uuid', 'server_uid', 'hostname', 'port', 'datadir'"
    found = dict(_fetch(connection, f"SHOW GLOBAL VARIABLES WHERE Variable_name IN ({names})"))
    place = " ".join(found.get(name, "") for name in ("hostname", "port", "datadir"))
    started = _mysql_started(connection)
    return Database(
        name=_fetch(connection, "SELECT DATABASE()")[0][0],
        address=_from_settings(connection).address,
        # MySQL has the first. Recent releases of MariaDB have the second.
        server=found.get("server_uuid") or found.get("server_uid") or place,
        instance=started and f"{place} {started}",
    )


def _mysql_started(connection: Any) -> str:
    """The server gives only its uptime, so the clock must show the same second before and after that is read."""
    for _ in range(5):
        before = _fetch(connection, "SELECT UNIX_TIMESTAMP()")
        uptime = _fetch(connection, "SHOW GLOBAL STATUS LIKE 'Uptime'")
        if uptime and before == _fetch(connection, "SELECT UNIX_TIMESTAMP()"):
            return str(int(before[0][0]) - int(uptime[0][1]))
    return ""


def _fetch(connection: Any, sql: str, *params: str) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(sql, params or None)
        return list(cursor.fetchall())


_READERS: dict[str, Callable[[Any], Database]] = {"sqlite": _sqlite, "postgresql": _postgresql, "mysql": _mysql}
