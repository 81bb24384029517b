"""Queues the files of the rows that a purge is about to delete. batch/files/removal.py removes them afterwards."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from django.db import connections
from django.db.models import QuerySet
from django.db.models.deletion import Collector

from maintenance.batch.deleting import relations
from maintenance.batch.files.columns import file_fields
from maintenance.batch.files.locations import Location
from maintenance.run.active import ActiveRun
from maintenance.store import file_removals


def note(run: ActiveRun, collector: Collector, by_database: Mapping[Any, Collection[Any]]) -> None:
    """Store the names of the files of all that the collector holds. Call it in the deleting transaction.

    `by_database` has the keys of the rows that DB_CASCADE will delete. To note a row that then survives does no harm,
    because references are checked before a file is removed.
    """
    for model, instances in collector.data.items():
        _note_rows(run, model, (each.pk for each in instances), collector.using)
    for rows in collector.fast_deletes:
        if file_fields(rows.model):
            keys = rows.prefetch_related(None).order_by().values_list("pk", flat=True)
            _note_rows(run, rows.model, keys, collector.using)
    for model, cascaded in by_database.items():
        _note_rows(run, model, cascaded, collector.using)


def _note_rows(run: ActiveRun, model: Any, keys: Iterable[Any], alias: str) -> None:
    """The names are read again under lock, since an instance may have deferred the field or hold an outdated name."""
    if not (fields := file_fields(model)):
        return
    table: QuerySet[Any] = QuerySet(model, using=alias).order_by()
    if connections[alias].in_atomic_block:
        table = table.select_for_update()
    for chunk in relations.chunks(keys):
        rows = list(table.filter(pk__in=chunk).values_list(*(field.attname for field in fields)))
        for index, field in enumerate(fields):
            if names := dict.fromkeys(str(row[index]) for row in rows if row[index]):
                file_removals.add(run.task.name, str(field), Location(field.storage).root, alias, names)
