"""A key-value table. Each value is JSON, and is stored under a kind, a task and a key."""

import json
from collections import defaultdict
from enum import StrEnum
from typing import Any, NamedTuple

from django.db.models import QuerySet

from maintenance.models import KeyValue
from maintenance.store import clock, database
from maintenance.text import digest


class Kind(StrEnum):
    """What a row's value holds."""

    OBSERVED = "observed"  # The state that a task last passed to run.observe().
    NOTIFIED = "notified"  # Nothing: the row shows that run.notify() has had its key.
    RELEASE = "release"  # The RELEASE setting at the last sync.
    STALE = "stale"  # A process that runs old code, since when, and for which tasks.
    TRIGGER_TIMES = "trigger_times"  # When traffic or a worker lately started the watchdog.
    FIRST_CHANCES = "first_chances"  # For each task whose code has had no good run, when it could first have run.
    REPLICA = "replica"  # The times of our writes that a replica was last seen to lack.
    PLACEMENT = "placement"  # Where a task with isolate=None runs.
    CHECK_IN = "check_in"  # A task's last cron slot, and the status that Sentry has for it.
    PERIOD = "period"  # The run.since and run.until that a task has last been given.
    PARTLY_DELETED = "partly_deleted"  # A row that a purge has begun to delete from the leaves up.
    CANCELLED = "cancelled"  # The time of the pause with which a backfill was cancelled.
    LISTING = "listing"  # A page of the orphan files that an open pass has found, or a summary of those pages.
    SWEPT = "swept"  # Nothing: the row shows that orphan files have been removed from a folder before.
    FILES_FAILED = "files_failed"  # Nothing: without this row, no report needs to look for files that are stuck.
    SITE = "site"  # Who the real site is.
    COPY = "copy"  # Which copy of that site this is, and when it was found out.


class Known(NamedTuple):
    value: Any
    seen: float


def rows() -> QuerySet[KeyValue]:
    return database.rows(KeyValue)


def get(kind: Kind, key: str = "", task: str = "", *, using: str = "") -> Known | None:
    matching = rows().using(using or database.alias()).filter(kind=kind.value, task=task, digest=digest(key))
    found = matching.values_list("value", "seen").first()
    return Known(json.loads(found[0]), found[1]) if found else None


def put(kind: Kind, value: Any, key: str = "", task: str = "") -> None:
    identity = {"kind": kind.value, "task": task, "digest": digest(key)}
    content = {"value": json.dumps(value), "seen": clock.now()}
    if not rows().filter(**identity).update(**content):
        rows().bulk_create([KeyValue(**identity, **content)], ignore_conflicts=True)


def replace(kind: Kind, stored: str | None, value: Any) -> bool:
    """Write the site's one value of this kind if its JSON is still `stored`, or if there is none and `stored` is None.

    Returns whether the row now has this value.
    """
    identity = {"kind": kind.value, "task": "", "digest": digest("")}
    content = {"value": json.dumps(value), "seen": clock.now()}
    if stored is not None:
        return bool(rows().filter(**identity, value=stored).update(**content))
    rows().bulk_create([KeyValue(**identity, **content)], ignore_conflicts=True)
    return rows().filter(**identity, value=content["value"]).exists()


def of_kinds(*kinds: Kind) -> dict[Kind, list[Known]]:
    found = defaultdict(list)
    for row in rows().filter(kind__in=[kind.value for kind in kinds]):
        found[Kind(row.kind)].append(Known(json.loads(row.value), row.seen))
    return found
