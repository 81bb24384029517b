"""Whether the database takes writes."""

from contextlib import nullcontext

from django.db import Error, transaction

from maintenance.models import TaskState
from maintenance.store import database


def write_error() -> Error | None:
    """Try an UPDATE that matches no row. A standby, a read-only mode and a missing privilege all refuse it."""
    connection = database.connection()
    savepoint = transaction.atomic(using=connection.alias) if connection.in_atomic_block else nullcontext()
    try:
        with database.unless_busy(), database.vendor().short_lock_timeout(), savepoint, connection.cursor() as cursor:
            cursor.execute(f"UPDATE {TaskState._meta.db_table} SET revision = revision WHERE 1 = 0")
    except Error as error:
        return error
    return None
