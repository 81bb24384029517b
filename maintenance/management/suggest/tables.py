"""Finds the large tables and counts their old rows, within a few seconds for the whole site."""

import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import Error, connections, router
from django.db.models import DateTimeField, Model, QuerySet
from django.utils import timezone

from maintenance import text
from maintenance.batch.deleting import sizes
from maintenance.batch.deleting.sizes import Deadline, Size
from maintenance.management.suggest.known_apps import OldRows

LARGE = 10_000  # Rows.
_SECONDS_IN_ALL, _SECONDS_FOR_ONE_COUNT = 10.0, 1.0
_UNKNOWN = Size(None, exact=False)


class Tables:
    def __init__(self) -> None:
        self.notes: list[str] = []  # What could not be looked at, and why.
        self._names = {alias: self._table_names(alias) for alias in connections}
        self._end = time.monotonic() + _SECONDS_IN_ALL

    def aliases(self, model: type[Model]) -> Iterator[str]:
        """Yield each database that has rows of its own for this model. A replica has none."""
        written, read = router.db_for_write(model), router.db_for_read(model)
        for alias, names in self._names.items():
            is_replica = alias == read or connections[alias].settings_dict["TEST"].get("MIRROR")
            is_shard = not is_replica and router.allow_migrate_model(alias, model)
            if model._meta.db_table in names and (alias == written or is_shard):
                yield alias

    def is_large(self, model: type[Model], alias: str) -> bool:
        beyond = model._base_manager.using(alias).order_by().values_list("pk")[LARGE - 1 : LARGE]
        try:
            return bool(Deadline(alias, _SECONDS_FOR_ONE_COUNT).read(lambda: list(beyond)))
        except (Error, sizes.TooMuch) as error:
            self._note_unread(model, alias, error)
            return False

    def count(self, rows: QuerySet[Any], *, counts_left: int = 1) -> Size:
        """The time that is left is shared with the counts that are still to come."""
        seconds = min(_SECONDS_FOR_ONE_COUNT, (self._end - time.monotonic()) / counts_left)
        try:
            return sizes.size([rows], Deadline(rows.db, seconds))
        except Error as error:  # The table may be waiting for a migration.
            self._note_unread(rows.model, rows.db, error)
            return _UNKNOWN

    def _note_unread(self, model: type[Model], alias: str, error: Exception) -> None:
        cause = text.describe(error) if isinstance(error, Error) else "it is locked or slow"
        note = f"The table of {model._meta.label} in the database {alias!r} could not be read: {cause}"
        if note not in self.notes:
            self.notes.append(note)

    def _table_names(self, alias: str) -> set[str]:
        connection: Any = connections[alias]
        name = str(connection.settings_dict["NAME"])
        if connection.settings_dict["ENGINE"] == "django.db.backends.dummy":
            return set()
        # To connect would create the file.
        is_file = connection.vendor == "sqlite" and not connection.is_in_memory_db() and not name.startswith("file:")
        try:
            names = [] if is_file and not Path(name).exists() else connection.introspection.table_names()
        except Error as error:
            self.notes.append(f"The database {alias!r} could not be read: {text.describe(error)}")
            return set()
        if not names:
            self.notes.append(f"The database {alias!r} has no tables yet, so none was measured.")
        return set(names)


def older(rows: QuerySet[Any], call: OldRows) -> QuerySet[Any]:
    """Return the rows that the call would delete now."""
    cutoff = timezone.now() - timedelta(days=call.days)
    has_time = isinstance(rows.model._meta.get_field(call.date_field), DateTimeField)
    edge = cutoff if has_time else (timezone.localtime(cutoff) if settings.USE_TZ else cutoff).date()
    return rows.filter(**call.where, **{f"{call.date_field}__lt": edge})
