"""The private parts of Django that protection relies on."""

from typing import Any

# The method with which save() updates one table, and what it may return to say that the row was there.
SAVE_UPDATE, SAVE_UPDATED = "_do_update", [()]


def savepoints(connection: Any) -> list[str]:
    return [name for name in connection.savepoint_ids if name]


def write_alias(rows: Any) -> str:
    """The database that a QuerySet's update() would use."""
    writing = rows.all()
    writing._for_write = True
    return str(writing.db)
