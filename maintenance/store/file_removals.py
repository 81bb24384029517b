"""The queue of files that purges have yet to remove. batch/files/removal.py works it off."""

import json
from collections.abc import Collection, Iterator
from typing import NamedTuple

from django.db.models import Count, Max, Q, QuerySet, Value
from django.db.models.functions import Coalesce

from maintenance import text
from maintenance.models import FailedItem, FileRemoval
from maintenance.store import clock, database, key_values, schemas
from maintenance.store.key_values import Kind

ORPHAN = "(file)"  # An orphan file has this in the ledger, in place of a model's label.
_PAGE = 500
_SHORTEST_WAIT = 60.0


class Stuck(NamedTuple):
    task: str
    files: int
    error: str


def rows() -> QuerySet[FileRemoval]:
    return database.rows(FileRemoval)


def add(task: str, field: str, location: str, alias: str, names: Collection[str]) -> None:
    """The run that adds these names removes their files itself, so the watchdog leaves them alone at first."""
    now = clock.now()
    shared = {
        "task": task,
        "field": field,
        "location": json.dumps(location),
        "database": alias,
        "schemas": json.dumps(schemas.current()),
        "queued_at": now,
        "retry_at": now + _SHORTEST_WAIT,
    }
    rows().bulk_create([FileRemoval(name=json.dumps(name), **shared) for name in names], batch_size=_PAGE)


def of_task(task: str) -> QuerySet[FileRemoval]:
    """What a task's own run takes on. It does not wait for the retry of a removal that has failed."""
    return rows().filter(Q(tried_at=0) | Q(failing_since__isnull=False) | Q(retry_at__lte=clock.now()), task=task)


def due() -> QuerySet[FileRemoval]:
    return rows().filter(retry_at__lte=clock.now())


def finish(ids: list[int]) -> None:
    for page in _pages(ids):
        page.delete()


def postpone(ids: list[int], wait: float, error: BaseException | None = None, *, tried: bool = True) -> None:
    """Files that were not `tried` keep their place in line, so that some bad files cannot starve the others."""
    now = clock.now()
    changes = {
        "retry_at": now + max(wait, _SHORTEST_WAIT),
        "failing_since": Coalesce("failing_since", Value(now)) if error else None,
        # The error is stored as ASCII, because it may quote a name that the table's character set cannot hold.
        "error": text.describe(error).encode("ascii", "backslashreplace").decode() if error else "",
    }
    for page in _pages(ids):
        page.update(**changes, **({"tried_at": now} if tried else {}))
    if ids and error:
        key_values.put(Kind.FILES_FAILED, True)


def stuck(before: float) -> list[Stuck]:
    """For each task or job, the removals that have been failing since before that time."""
    by_task = rows().filter(failing_since__lt=before).values_list("task").annotate(Count("pk"), Max("error"))
    return [Stuck(*row) for row in by_task.order_by("task")]


def abandon_all() -> None:
    """Forget each file that was waiting to be removed. A site that is adopted may share its storage with production."""
    rows().delete()
    database.rows(FailedItem).filter(model=ORPHAN).delete()
    key_values.rows().filter(kind__in=[Kind.LISTING.value, Kind.SWEPT.value]).delete()


def _pages(ids: list[int]) -> Iterator[QuerySet[FileRemoval]]:
    return (rows().filter(pk__in=ids[start : start + _PAGE]) for start in range(0, len(ids), _PAGE))
