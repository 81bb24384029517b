"""What a batch would do, found without taking its lock or calling a handler."""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import TypeVar, cast

from django.utils.translation import gettext as _

from maintenance.batch import sources
from maintenance.batch.brake import judge
from maintenance.batch.deleting import sizes
from maintenance.batch.deleting.sizes import Deadline, TooMuch
from maintenance.batch.sources.base import Source
from maintenance.batch.sources.purge import PurgeSource
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare import validate
from maintenance.declare.batch import Batch, Feed
from maintenance.rules import admission, deletions, run_times
from maintenance.rules.deletions import Deletions
from maintenance.rules.options import Task
from maintenance.rules.progress import Cursor, can_resume
from maintenance.rules.run_times import RunTimes
from maintenance.rules.state import State
from maintenance.run import clean_start, inputs, parameters
from maintenance.run.context import RunContext, given_times, period_datetimes
from maintenance.store import periods, schemas

T = TypeVar("T")


@dataclass(frozen=True)
class Preview:
    items: int | None = None  # None if they were not counted.
    estimate: bool = False
    deletions: Deletions | None = None  # Only a purge has them.
    refusal: str = ""  # Why a purge would delete nothing until its code is changed.
    held: str = ""  # Why the pass would wait for approval.
    plan: str = ""
    warning: str = ""

    def sentences(self, *, samples: bool) -> list[str]:
        said = deletions.sentences(self.deletions, samples=samples) if self.deletions else []
        if self.refusal:
            return [self.refusal, _("This is what it would do with call_delete=False."), *said]
        return [*said, f"{_('It would wait for approval first.')} {self.held}"] if self.held else said


def why_not_possible(task: Task) -> str:
    """Return why the task cannot be previewed, or an empty string if it can."""
    if not task.is_batch:
        return _("It cannot be previewed, because only running a function shows what it does.")
    if issubclass(task.body, Feed):
        return _("It cannot be previewed, because a feed's items are known only once they have been fetched.")
    return ""


def preview(task: Task, state: State, seconds: float = 10.0) -> Preview:
    """Count for about that long. It raises what the task's own code raises, as a run would fail with that too."""
    return Preview() if why_not_possible(task) else _as_in_a_run(task, state, partial(_count, task, state, seconds))


def items_left(task: Task, state: State) -> int | None:
    """Return a quick estimate, which leaves a purge's dependants out."""

    def count(batch: Batch) -> int | None:
        start = _start(task, state, batch, source := sources.of(batch))
        return 0 if start is None else source.items_left(start)

    return None if why_not_possible(task) else _as_in_a_run(task, state, count)


def _as_in_a_run(task: Task, state: State, look: Callable[[Batch], T]) -> T:
    """Call `look` with the batch as a run would find it, so that no request's tenant or user changes its items."""

    def call() -> T:
        slot = run_times.scheduled_for(task, admission.owed_slot(task, state), run_times.pass_opened_at(task, state))
        with schemas.around_run(start_in_public=True), ExitStack() as files:
            batch = validate.new_batch(task)
            batch.run = _stand_in(task, state, files)
            with given_times(batch.run, task, RunTimes(slot, state.last_complete_pass_at)), batch.around_run():
                try:
                    return look(batch)
                except Exception as error:
                    failure = error
                    raise
        raise failure  # around_run() swallowed the error, but a real run would still fail.

    return clean_start.call(call)


def _stand_in(task: Task, state: State, files: ExitStack) -> RunContext:
    """A preview records nothing, so what the task reports or writes to run.output() is dropped."""
    calls = dict.fromkeys(("check_in", "report", "observe", "notify"), lambda *args, **kwargs: None)
    run = SimpleNamespace(trigger="command", scheduled_for=None, last_success=None, **calls)
    run.output = lambda path, mode="w": files.enter_context(open(os.devnull, mode))  # noqa: SIM115
    run.subject = inputs.subject(task, state) if task.for_each else None
    run.params = parameters.read(task, state) if task.form else {}
    run.since, run.until = period_datetimes(periods.preview(task.name, state))
    return cast(RunContext, run)


def _start(task: Task, state: State, batch: Batch, source: Source) -> Cursor | None:
    resumes = validate.limits(batch, task.limits).resume and can_resume(state.progress, source.order)
    return state.progress.cursor if resumes else source.begin(state.progress.cursor)


def _count(task: Task, state: State, seconds: float, batch: Batch) -> Preview:
    source = sources.of(batch)
    rows, deadline = source if isinstance(source, QuerySetSource) else None, Deadline(source.alias, seconds)
    found = Preview(refusal=source.refusal if isinstance(source, PurgeSource) else "")
    nothing = Deletions(model=rows.keyset.meta.label if rows else "") if source.deletes else None
    begin = partial(_start, task, state, batch, source)
    try:
        start = deadline.part(0.6).read(begin, may_be_long=True) if rows else begin()
    except TooMuch:
        return replace(found, estimate=True, deletions=nothing and replace(nothing, estimate=True))
    if start is None:
        return replace(found, items=0, deletions=nothing)

    if doomed := source.preview(start, deadline.seconds_left):
        items = doomed.roots + doomed.blocked
        found = replace(found, items=None if doomed.estimate and not items else items, estimate=doomed.estimate)
    elif rows:
        size = sizes.size(rows.ranges(start), deadline)
        found = replace(found, items=size.rows, estimate=not size.exact)
    else:
        found = replace(found, items=source.items_left(start))
    if rows:
        found = _with_plan(found, rows, start, validate.limits(batch, task.limits).page_size, seconds / 10)
    return replace(found, deletions=doomed, held=judge.would_hold(task, state, batch, source, found.items, doomed))


def _with_plan(found: Preview, source: QuerySetSource, start: Cursor, page_size: int, seconds: float) -> Preview:
    if source.sorts_each_page and (column := source.keyset.unindexed()):
        found = replace(found, warning=f"It is ordered by {column!r}, which has no index.")
    with suppress(TooMuch):  # To explain a query, MySQL may run its subqueries.
        return replace(found, plan=Deadline(source.alias, seconds).read(source.ranges(start)[-1][:page_size].explain))
    return found
