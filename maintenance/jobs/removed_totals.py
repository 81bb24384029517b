"""Sums up the jobs of tasks whose code is gone, so that such a task keeps the totals that it had."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from maintenance.declare.batch import Batch
from maintenance.models import Control, FailedItem
from maintenance.rules.job_id import Kind
from maintenance.rules.options import Task
from maintenance.rules.state import State, Tallies
from maintenance.store import database, expiry, jobs, summaries

_OF_LATEST_RUN = ("last_run", "last_duration", "last_status", "last_reason", "last_error")


class Removed(NamedTuple):
    state: State
    jobs: int  # How many of its jobs are still stored.


def with_totals(states: Sequence[State], *, with_tallies: bool = False) -> list[Removed]:
    """Add each task's jobs to its state. Tallies are read from every job, so ask for them only for one task's page."""
    if not states:
        return []
    names = [state.name for state in states]
    their_jobs = jobs.of_tasks(names) & jobs.of_kind(Kind.JOB)
    quarantined = f"(SELECT COUNT(*) FROM {FailedItem._meta.db_table} WHERE task = s.name AND retry_at IS NULL)"
    columns = ["s.task", "COUNT(*)", "MAX(s.last_run)", "MAX(s.last_success)", f"SUM({quarantined})"]
    columns += [f"SUM(s.{name})" for name in summaries.TOTALS]
    sums = {task: row for task, *row in jobs.select(jobs.Condition(", ".join(columns)), their_jobs, "GROUP BY s.task")}
    last_runs = {task: row[1] for task, row in sums.items() if row[1]}
    at_those_times = jobs.Condition(f"s.last_run IN ({', '.join(['%s'] * len(last_runs))})", [*last_runs.values()])
    ran_last = jobs.read_where(their_jobs & at_those_times) if last_runs else []
    latest = {job.task: job for job in ran_last if job.last_run == last_runs.get(job.task)}
    expired = dict(database.rows(Control).filter(name__in=names).values_list("name", "expired_totals"))
    return [
        _summed(own, sums.get(own.name), latest.get(own.name), expired.get(own.name), with_tallies=with_tallies)
        for own in states
    ]


def _summed(own: State, sums: Any, latest: State | None, stored: str | None, *, with_tallies: bool) -> Removed:
    if not (sums or stored):
        return Removed(own, 0)
    count, _last_run, last_success, quarantined, *of_jobs = sums or (0, None, None, 0)
    expired = expiry.decode(stored)
    # The task's own runs only made its jobs due. As on a live task, they count only where they failed.
    totals = Counter({"runs": own.failures, "failures": own.failures})
    totals.update(dict(zip(summaries.TOTALS, map(int, of_jobs), strict=False)))
    totals.update(expired.counts)
    ran = filter(None, [latest, own if own.last_status == "failed" else None])
    last = max(ran, key=lambda each: each.last_run or 0.0, default=State.unseen(own.id, own.now))
    taken: dict[str, Any] = {name: totals[name] for name in summaries.TOTALS}
    taken |= {name: getattr(last, name) for name in _OF_LATEST_RUN}
    tallies = [expired.tallies, *summaries.tallies(Task(name=own.name, body=Batch))] if with_tallies else []
    taken |= {"last_success": last_success, "quarantined": int(quarantined), "tallies": Tallies.summed(tallies)}
    return Removed(replace(own, **taken), count)
