"""What a batch would do, found without taking its lock or calling a handler."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import cast

from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare import validate
from maintenance.declare.batch import Feed
from maintenance.rules import admission
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run.context import RunContext
from maintenance.store import clock


@dataclass(frozen=True)
class Preview:
    items: int | None = None  # None where it cannot be counted: a function or a feed
    plan: str = ""
    warning: str = ""


def preview(task: Task, state: State) -> Preview:
    if not task.is_batch or issubclass(task.body, Feed):
        return Preview()
    batch = task.body()
    slot = admission.owed_slot(task, state)
    facts = {"last_success": state.watermark, "scheduled_for": slot}
    times = {name: clock.to_datetime(moment) if moment else None for name, moment in facts.items()}
    batch.run = cast(RunContext, SimpleNamespace(trigger="command", check_in=lambda: None, **times))
    limits, source, cursor = validate.limits(batch, task.limits), QuerySetSource(batch), state.progress.cursor
    resumes = state.progress.open and limits.resume and cursor.order == source.order
    if (start := cursor if resumes else source.begin(cursor)) is None:
        return Preview(0)
    ranges, column = source.ranges(start), source.keyset.unindexed()
    return Preview(
        items=sum(each.count() for each in ranges),
        plan=ranges[-1][: limits.page_size].explain(),
        warning=f"It is ordered by {column!r}, which has no index." if column else "",
    )
