"""The run history."""

import json
from typing import Any

from django.db.models import F, Max, Q, QuerySet
from django.dispatch import Signal

from maintenance.models import Run
from maintenance.rules.options import Task
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner
from maintenance.store import charsets, database
from maintenance.store.vendors.base import Vendor

# Sent once for each run, by whoever has recorded its end. Arguments: task, owner, outcome.
run_ended = Signal()

# A run in which items failed is filtered and kept as a failure, whatever its status.
WENT_WRONG = Q(status="failed") | Q(items_failed__gt=0)


def runs() -> QuerySet[Run]:
    return database.rows(Run)


def of(name: str) -> QuerySet[Run]:
    """The runs of a task and its jobs, or of one job."""
    return runs().filter(Q(task=name) | Q(parent=name))


def ended_since(moment: float) -> Q:
    """Pick the runs that were still going at this time, or began later."""
    # The end of a run is not a column. The longest duration bounds the start instead, so that an index can be used.
    longest = runs().aggregate(longest=Max("duration"))["longest"] or 0.0
    return Q(started__gte=moment - longest) & Q(started__gte=moment - F("duration"))


def row(task: Task, owner: RunOwner, outcome: Outcome) -> dict[str, Any]:
    """The values of a run's columns, for jobs.update() to insert."""
    result = outcome.result
    counters = {charsets.storable(Run, "error", key): amount for key, amount in outcome.counters.items()}
    from_outside = {
        "error": result.error,
        "traceback": outcome.traceback,
        "output": outcome.output,
        "host": owner.host,
        "release": owner.release,
        "started_by": owner.started_by,
    }
    return {
        "task": task.name,
        "parent": task.task_name if task.is_job else "",
        "started": owner.started,
        "duration": outcome.duration,
        "status": result.status.value,
        "reason": result.reason.value,
        "trigger": owner.trigger,
        "processed": result.processed,
        "items_failed": result.items_failed,
        "counters": json.dumps(counters),
        "deletes": json.dumps(outcome.deletes),
        "blocked": outcome.blocked,
        "pid": owner.pid,
        "process_started": owner.process_started,
        "code": owner.code,
        **{column: charsets.fitted(Run, column, words) for column, words in from_outside.items()},
    }


def add(task: Task, owner: RunOwner, outcome: Outcome) -> None:
    vendor, values = database.vendor(), row(task, owner, outcome)
    with vendor.connection.cursor() as cursor:
        cursor.execute(insert(vendor, values), list(values.values()))


def insert(vendor: Vendor, values: dict[str, Any]) -> str:
    """Return an INSERT ... SELECT of these values. A caller can make it conditional by adding a FROM clause."""
    columns = ", ".join(map(vendor.connection.ops.quote_name, values))
    return f"INSERT INTO {Run._meta.db_table} ({columns}) SELECT {', '.join(['%s'] * len(values))}"
