"""Deletes jobs that are long over. Their task keeps their totals, since Prometheus reads a fall as a restart."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from django.db.models import QuerySet

from maintenance import conf
from maintenance.models import Control
from maintenance.rules import admission, expect
from maintenance.rules.options import Task
from maintenance.rules.state import State, Tallies
from maintenance.store import clock, database, jobs, subjects
from maintenance.store.summaries import TOTALS

_PAGE = 200


class Totals(NamedTuple):
    counts: dict[str, int]
    tallies: Tallies


def totals(task: str) -> Totals:
    return decode(_control(task).values_list("expired_totals", flat=True).first())


def decode(column: str | None) -> Totals:
    stored = json.loads(column or "{}")
    return Totals(stored.get("counts", {}), Tallies(**stored.get("tallies", {})))


def pages(task: Task) -> Iterator[Callable[[], None]]:
    """Yield a function for each page of the task's jobs that have left or finished, which deletes that page."""
    if task.once:  # A subject may come back, and only its job tells which of its rows have been handled.
        return
    before = clock.now() - conf.get().KEEP_FAILURES
    last_active = "COALESCE(s.last_run + s.last_duration, s.first_seen)" if task.form else "c.left_at"
    old = jobs.of_task(task.name) & jobs.Condition(f"{last_active} < %s", [before]) & ~jobs.CLAIMED
    names = jobs.names(old)
    for start in range(0, len(names), _PAGE):
        page = names[start : start + _PAGE]
        yield lambda page=page: _expire(task, page, old)  # type: ignore[misc]


def _expire(task: Task, names: list[str], old: jobs.Condition) -> None:
    with database.writing():
        subjects.lock(names)  # A run or a request for one that came just now must not be deleted with its job.
        if over := [each for each in jobs.read_where(old & jobs.named(names)) if _is_over(task, each)]:
            _add_to_totals(task, over)
            subjects.forget([state.name for state in over])


def _is_over(task: Task, state: State) -> bool:
    return not task.form or not (admission.causes(task.as_job(state.id), state) or state.quarantined)


def _add_to_totals(task: Task, states: list[State]) -> None:
    known = totals(task.name)
    counts = Counter(known.counts)
    for state in states:
        counts.update({name: getattr(state, name) for name in TOTALS})
    summed = Tallies.summed([known.tallies, *(state.tallies for state in states)])
    recent = [entry for entry in summed.output if entry[0] > clock.now() - expect.window(task.expect)]
    kept = replace(summed, hours={}, output=recent)
    _control(task.name).update(expired_totals=json.dumps({"counts": counts, "tallies": vars(kept)}))


def _control(task: str) -> QuerySet[Control]:
    return database.rows(Control).filter(name=task)
