"""Which jobs a task has, and the names under which they are stored."""

import re
from collections.abc import Collection, Iterator, Mapping

from django.db.models import QuerySet

from maintenance import text
from maintenance.models import Alert, Control, FailedItem, FileRemoval, KeyValue, Run, TaskState
from maintenance.rules.job_id import JobId
from maintenance.rules.state import State
from maintenance.store import clock, database, jobs, turns
from maintenance.store.controls import CHANGED
from maintenance.store.key_values import Kind

_LONGEST_NAME = 150
_PAGE = 500
_HASHED = re.compile(r"~[0-9a-f]{12}\Z")


def job_id(task: str, key: str) -> JobId:
    """A key that the column could not hold, or could not tell from another, ends in a hash of itself instead."""
    exact = key.isprintable() and key == key.strip() != "" and database.vendor().compares_exactly(key)
    if exact and len(task) + len(key) < _LONGEST_NAME and not _HASHED.search(key):
        return JobId.of_job(task, key)
    readable = re.sub(r"[^ -~]", "?", key).strip()[: max(_LONGEST_NAME - len(task) - 14, 0)]
    return JobId.of_job(task, f"{readable}~{text.digest(key)[:12]}")


def stored_id(name: str) -> JobId:
    """Read a name as a person gives it. A job's name may have its whole key, or the key as it is stored."""
    given = JobId.parse(name)
    is_stored = not given.is_job or (_HASHED.search(given.key) and len(name) <= _LONGEST_NAME)
    return given if is_stored else job_id(given.task, given.key)


def sync(task: str, present: Mapping[JobId, str]) -> None:
    """Given each job's subject as it is stored, add the new jobs and mark those that have left or come back."""
    rows, by_name = turns.of(task).values_list("name", "subject", "left_at"), {job.name: job for job in present}
    known = {name: (subject, left_at) for name, subject, left_at in rows}
    if new := [job for job in present if job.name not in known]:
        jobs.add(new, present)
    for name, (subject, left_at) in known.items():
        if name in by_name and (left_at or subject != present[by_name[name]]):
            _rows([name]).update(subject=present[by_name[name]], left_at=None, **turns.IN_LINE, **CHANGED)
    mark_left([name for name, (_, left_at) in known.items() if name not in by_name and not left_at])


def put(job: JobId, subject: str) -> None:
    jobs.add([job], {job: subject})
    _rows([job.name]).update(subject=subject, left_at=None, **CHANGED)


def mark_left(names: list[str]) -> None:
    for page in _pages(names):
        _rows(page).filter(left_at=None).update(left_at=clock.now(), ready_at=None, **CHANGED)


def lock(names: list[str]) -> None:
    """Until this transaction ends, no run can claim these tasks or jobs, and nobody can ask for one."""
    for page in _pages(names):
        for model in (TaskState, Control):
            list(database.rows(model).filter(name__in=page).order_by("name").select_for_update().values_list("name"))


def forget(names: list[str]) -> None:
    """Delete all that is stored under these names, except alerts. The watchdog takes over their queued files."""
    for page in _pages(names):
        with database.writing():
            for model in (FailedItem, Run, KeyValue):
                database.rows(model).filter(task__in=page).delete()
            database.rows(FileRemoval).filter(task__in=page).update(task="")
            for each in (TaskState, Control):
                database.rows(each).filter(name__in=page).delete()


def move(state: State, job: JobId, replaced: State | None, *, paused: bool) -> None:
    """Give all that is stored of one task or job a new name, in place of `replaced`. Call it in a transaction."""
    old, new, numbers = state.name, job.name, {"revision": state.revision + 1}
    if replaced:  # Whoever has read that row must find it changed.
        numbers = {name: max(getattr(state, name), getattr(replaced, name)) + 1 for name in ("revision", "fence")}
        for model in (TaskState, Control):
            database.rows(model).filter(name=new).delete()
        carried = list(database.rows(KeyValue).filter(task=old).values_list("digest", flat=True))
        database.rows(KeyValue).filter(task=new, digest__in=set(carried)).delete()
    database.rows(TaskState).filter(name=old).update(name=new, task=job.task, key=job.key, **numbers)
    parent = job.task if job.is_job else None
    _rows([old]).update(name=new, parent=parent, queued_until=0.0, paused=state.own_pause or paused)
    if replaced and replaced.forced:
        _rows([new]).update(**turns.forced_request(replaced, replaced.forced_at))
    # Sentry knows the new name as another monitor.
    database.rows(KeyValue).filter(task=old, kind=Kind.CHECK_IN.value).delete()
    database.rows(Run).filter(task=old).update(task=new, parent=parent or "")
    for each in (FailedItem, FileRemoval, KeyValue, Alert):
        database.rows(each).filter(task=old).update(task=new)
    turns.put_in_line([new])


def _rows(names: Collection[str]) -> QuerySet[Control]:
    return database.rows(Control).filter(name__in=names)


def _pages(names: list[str]) -> Iterator[Collection[str]]:
    return (names[start : start + _PAGE] for start in range(0, len(names), _PAGE))
