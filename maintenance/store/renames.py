"""Moves a task's rows to a new name, and marks the former name so that nothing runs under it again."""

import json

from maintenance.models import Control, Incident, TaskState
from maintenance.rules.job_id import JobId, Kind
from maintenance.rules.state import Renamed, State
from maintenance.store import database, jobs, subjects, turns


def lock(tasks: list[str]) -> None:
    """Lock the rows of these tasks and of their jobs until the transaction ends."""
    subjects.lock(tasks)
    subjects.lock([name for task in tasks for name in turns.of(task).values_list("name", flat=True)])


def move(state: State, job: JobId, replaced: State | None) -> None:
    """Give a task or job its new name. What was asked of the new name so far still stands."""
    subjects.move(state, job, replaced, paused=bool(replaced and replaced.own_pause))
    control = database.rows(Control).filter(name=job.name)
    if replaced and replaced.nudges > replaced.nudges_served:
        control.update(nudges=state.nudges + 1, nudged_at=replaced.nudged_at)
    if not job.is_job:
        control.update(subject=None)
    # A problem that has had its alert must not get a second one under the new name.
    database.rows(Incident).filter(task=job.name).delete()
    database.rows(Incident).filter(task=state.name).update(task=job.name)


def move_workers(old: str, new: str) -> None:
    """The row of a worker that has died holds its range of the pass, which the next run takes back from there."""
    replaced = {state.key: state for state in jobs.read_where(jobs.of_task(new, Kind.WORKER))}
    for state in jobs.read_where(jobs.of_task(old, Kind.WORKER)):
        subjects.move(state, JobId(new, state.key, Kind.WORKER), replaced.get(state.key), paused=False)


def mark(former: State, renamed: Renamed) -> None:
    """Leave a row under the former name that says where the task went. `former` is the row as it last was."""
    jobs.add([former.id])
    # A process that has read the row before, or that froze in a run, must find it changed.
    numbers = {"revision": former.revision + 1, "fence": former.fence + 1}
    database.rows(TaskState).filter(name=former.name).update(**numbers)
    database.rows(Control).filter(name=former.name).update(subject=json.dumps(renamed._asdict()), paused=former.paused)


def unmark(name: str) -> None:
    database.rows(Control).filter(name=name).update(subject=None)
