"""Items that a person has released from quarantine. They count as a problem until they succeed or are dismissed."""

from collections.abc import Collection

from django.db.models import QuerySet

from maintenance.models import FailedItem
from maintenance.store import database, facts
from maintenance.store.facts import Kind


def remember(chosen: QuerySet[FailedItem]) -> None:
    by_task: dict[str, set[int]] = {}
    for name, pk in chosen.filter(retry_at__isnull=True).values_list("task", "pk"):
        by_task.setdefault(name, set()).add(pk)
    for name, ids in by_task.items():
        if known := facts.get(Kind.RELEASED, task=name):
            ids |= still_waiting(name, known.value["ids"])
        facts.put(Kind.RELEASED, {"task": name, "ids": sorted(ids)}, task=name)


def still_waiting(name: str, ids: Collection[int]) -> set[int]:
    waiting = database.rows(FailedItem).filter(task=name, retry_at__isnull=False)
    return set(waiting.filter(pk__range=(min(ids), max(ids))).values_list("pk", flat=True)) & set(ids)
