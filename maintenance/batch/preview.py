"""What a batch would do, found without taking its lock or calling a handler."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from types import SimpleNamespace
from typing import cast

from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare import validate
from maintenance.declare.batch import Batch, Feed
from maintenance.rules import admission, run_times
from maintenance.rules.options import Task
from maintenance.rules.progress import can_resume
from maintenance.rules.run_times import RunTimes
from maintenance.rules.state import State
from maintenance.run import inputs, parameters
from maintenance.run.context import RunContext, given_times


@dataclass(frozen=True)
class Preview:
    items: int | None = None  # None where it cannot be counted: a function or a feed
    plan: str = ""
    warning: str = ""


def preview(task: Task, state: State) -> Preview:
    if not task.is_batch or issubclass(task.body, Feed):
        return Preview()
    batch = task.body()
    slot = run_times.scheduled_for(task, admission.owed_slot(task, state), run_times.pass_opened_at(task, state))
    with ExitStack() as files:
        # A dry run records nothing, so what the task reports or writes to run.output() is dropped.
        calls = dict.fromkeys(("check_in", "report", "observe", "notify"), lambda *args, **kwargs: None)
        run = SimpleNamespace(trigger="command", scheduled_for=None, last_success=None, **calls)
        run.output = lambda path, mode="w": files.enter_context(open(os.devnull, mode))
        run.subject = inputs.subject(task, state) if task.for_each else None
        run.params = parameters.read(task, state) if task.form else {}
        batch.run = cast(RunContext, run)
        with given_times(batch.run, task, RunTimes(slot, state.last_complete_pass_at)), batch.around_run():
            try:
                return _count(task, state, batch)
            except Exception as error:
                failure = error
                raise
    raise failure  # around_run() swallowed the error, but a real run would still fail.


def _count(task: Task, state: State, batch: Batch) -> Preview:
    limits, source, cursor = validate.limits(batch, task.limits), QuerySetSource(batch), state.progress.cursor
    resumes = limits.resume and can_resume(state.progress, source.order)
    if (start := cursor if resumes else source.begin(cursor)) is None:
        return Preview(0)
    ranges, column = source.ranges(start), source.keyset.unindexed()
    return Preview(
        items=sum(each.count() for each in ranges),
        plan=ranges[-1][: limits.page_size].explain(),
        warning=f"It is ordered by {column!r}, which has no index." if column else "",
    )
