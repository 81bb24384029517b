"""What differs between databases, with one file for each."""

from typing import Any

from django.db import connections

from maintenance.store.vendors.base import Vendor
from maintenance.store.vendors.mysql import MySQL
from maintenance.store.vendors.postgresql import PostgreSQL
from maintenance.store.vendors.sqlite import SQLite

ALL: dict[str, type[Vendor]] = {"postgresql": PostgreSQL, "mysql": MySQL, "sqlite": SQLite}


def of(alias: str) -> Vendor:
    connection: Any = connections[alias]
    return ALL.get(connection.vendor, Vendor)(connection)
