"""A task's action log: the admin's entries for the task, for its jobs, and for their failed items."""

from collections.abc import Iterable
from typing import Any

from django.contrib.admin.models import LogEntry
from django.db.models import Q, QuerySet

from maintenance import text
from maintenance.models import FailedItem, TaskState
from maintenance.rules.job_id import JobId


def entries(name: str) -> QuerySet[LogEntry]:
    """A dismissed item's row is gone, so its task is read from the entry, which has "<task>: <key>"."""
    of_task, of_items = Q(object_id=name), Q(object_repr__startswith=f"{name}: ")
    if not JobId.parse(name).is_job:
        of_task, of_items = (each | Q(object_repr__startswith=f"{name}/") for each in (of_task, of_items))
    of_task &= Q(content_type__model=TaskState._meta.model_name)
    of_items &= Q(content_type__model=FailedItem._meta.model_name)
    found = LogEntry.objects.filter(of_task | of_items, content_type__app_label="maintenance")
    return found.select_related("user", "content_type").order_by("-action_time", "-pk")


def rows(name: str, page: Iterable[LogEntry], *, with_keys: bool) -> list[dict[str, Any]]:
    found = []
    for entry in page:
        is_item = bool(entry.content_type and entry.content_type.model == FailedItem._meta.model_name)
        about = entry.object_repr[len(name) :].removeprefix("/").removeprefix(": ")
        about = text.readable_key(about) if is_item else about
        found.append({"entry": entry, "is_item": is_item, "about": about if with_keys or not is_item else ""})
    return found
