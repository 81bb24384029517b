"""Forgets or renames what is stored of a task whose code is gone, and says first what that would do."""

import json
from collections.abc import Collection
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.declare import registry
from maintenance.declare.batch import Batch
from maintenance.jobs import names as job_names
from maintenance.jobs.refusals import Held, Refused
from maintenance.models import FailedItem, Run, TaskState
from maintenance.rules import admission, commands, values
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import parameters
from maintenance.store import database, jobs, renames, shares, subjects, turns


class Stored(NamedTuple):
    """A summary of what is stored for a task and its jobs."""

    name: str
    jobs: int
    runs: int  # Runs that are in the history.
    failed_items: int
    cursors: int  # Cursors of open passes and of feeds.
    finished: bool  # Whether a task with once=True has finished.

    def __str__(self) -> str:
        parts = [
            (self.jobs, ngettext("%(n)d job", "%(n)d jobs", self.jobs)),
            (self.runs, ngettext("%(n)d recorded run", "%(n)d recorded runs", self.runs)),
            (self.failed_items, ngettext("%(n)d failed item", "%(n)d failed items", self.failed_items)),
            (self.cursors, ngettext("%(n)d saved position", "%(n)d saved positions", self.cursors)),
            (self.finished, _("the record that it has finished, which a migration may depend on")),
        ]
        return ", ".join([_("its statistics"), *(message % {"n": count} for count, message in parts if count)])


class Renaming(NamedTuple):
    carried: Stored
    replaced_runs: int  # Idle or failed runs under the new name, which the task's totals will no longer count.


def would_forget(name: str) -> Stored:
    """Return what `forget` would delete, or raise the refusal that `forget` would raise."""
    return _stored(name, _removable_states(name))


def forget(names: Collection[str]) -> list[Stored]:
    """Delete what is stored under these names, except alerts. If one name is refused, nothing is deleted."""
    with database.writing():
        found = {name: _removable_states(name, lock=True) for name in names}
        lost = [_stored(name, states) for name, states in found.items()]
        for name in found:
            shares.retire(Task(name=name, body=Batch))
        subjects.forget([state.name for states in found.values() for state in states])
    return lost


def would_rename(old: str, new: str) -> Renaming:
    """Return what `rename` would carry over and replace, or raise the refusal that `rename` would raise."""
    return _renaming(old, new, lock=False)[0]


def rename(old: str, new: str) -> Renaming:
    with database.writing():
        renaming, states, replaced = _renaming(old, new, lock=True)
        if JobId.parse(new).is_job:
            job = job_names.get(new)
            renames.move(states[0], job.id, next(iter(replaced), None))
            subjects.put(job.id, job_names.present_jobs(job)[job.id])
            turns.put_in_line([job.name])
        else:
            move_task(old, registry.get(new))
    return renaming


def move_task(old: str, task: Task) -> None:
    """Give `task` what is stored under the name `old`, in place of its own. The caller has locked the rows of both."""
    in_the_way = {state.name: state for state in _states(task.id, lock=False)}
    renames.move_workers(old, task.name)
    for state in _states(JobId(old), lock=False):
        job = subjects.job_id(task.name, _key(task, state)) if state.id.is_job else task.id
        renames.move(state, job, in_the_way.get(job.name))


def has_progress(name: str) -> bool:
    """Whether this task or job has done any work under this name, the record of which a rename would overwrite."""
    if not (states := _states(JobId.parse(name), lock=False)):
        return False
    worked = any(
        each.processed or each.finished_at or each.progress.open or each.progress.cursor.after for each in states
    )
    return worked or _rows_of(FailedItem, name).exists() or _rows_of(Run, name).filter(status="succeeded").exists()


def _renaming(old: str, new: str, *, lock: bool) -> tuple[Renaming, list[State], list[State]]:
    target = _job_to_rename_to(new) if JobId.parse(new).is_job else _task_to_rename_to(old, new)
    if JobId.parse(old).is_job != target.is_job:
        raise Refused("A task can only be renamed to a task, and a job to a job. Name a job as <task>/<key>.")
    states = _removable_states(old, lock=lock, case_changed=old != new and old.lower() == new.lower())
    if (renamed := states[0].renamed) and not renamed.state_stayed:
        raise Refused(f"{states[0].task} has been renamed to {renamed.to} already, and nothing is left to carry over.")
    replaced = _states(target, lock=lock)
    _refuse_if_running(replaced)
    if has_progress(target.name):
        raise Refused(
            f"{new} has made progress of its own, which a rename would overwrite. "
            f"To keep that progress and delete the old task's records, {commands.step('forget', old)}."
        )
    return Renaming(_stored(old, states), sum(each.runs for each in replaced)), states, replaced


def _task_to_rename_to(old: str, new: str) -> JobId:
    if new not in registry.tasks():
        others = [name for name in registry.tasks() if name != old]
        advice = "Give the task its new name in the code first, and run this from that code."
        raise Refused(f"No task is named {new!r}. {advice} {values.suggest(new, others) if others else ''}".strip())
    return JobId(new)


def _job_to_rename_to(new: str) -> JobId:
    job = job_names.get(new)
    if not job.for_each:
        raise Refused(f"A job of {job.task_name} is named by its values, so it cannot be renamed. Start a new one.")
    if job.id not in job_names.present_jobs(job):
        raise Refused(f"The task does not list a job named {new}. Give its object the new key first.")
    return job.id


def _removable_states(name: str, *, lock: bool = False, case_changed: bool = False) -> list[State]:
    job = subjects.stored_id(name)
    task, states = registry.tasks().get(job.task), _states(job, lock=lock)
    if states and states[0].renamed:  # Nothing runs under a former name, even where some code still declares it.
        return states
    if task and not job.is_job:
        raise Refused(f"{name} is still in the site's code, so its records are in use. Remove its code, or pause it.")
    if task and task.has_jobs and states and not states[0].left_at:
        (_refuse_if_work_is_left if task.form else _refuse_unless_left)(task, states[0])
    if not states:
        gone = [each for each, state in jobs.read_tasks().items() if each not in registry.tasks() and not state.renamed]
        hint = values.suggest(name, gone) if gone else "Every stored task is still in the site's code."
        raise Refused(f"Nothing is stored under the name {name!r}. {hint}")
    # On MySQL, a task whose name has only changed its case is still using the row.
    if not (task or case_changed) and any(each.name == states[0].name for each in _rows_in_use(name)):
        raise Refused(f"{name} is still in the site's code, with different capitals, so its records are in use.")
    _refuse_if_running(states)
    return states


def _refuse_if_work_is_left(task: Task, state: State) -> None:
    """A form's job has no subject that could leave, so it may be forgotten once it has no work left."""
    if admission.causes(task.as_job(state.id), state) or state.quarantined:
        raise Refused(f"{state.name} still has work to do. Cancel it and dismiss its failed items first.")


def _refuse_unless_left(task: Task, state: State) -> None:
    """Ask for_each whether the subject has left, since it may have left after the job's last run."""
    job = state.name
    try:
        present = job_names.present_jobs(task)
    except job_names.CannotList as error:
        raise Refused(f"{job} may still be in use. {error}") from error
    if state.id in present:
        raise Refused(f"Its task still lists {job}, so its records are in use. To stop it, pause it.")
    if not present:
        advice = f"If {job} is really gone, {commands.step('run', job)} first."
        raise Refused(f"Its task lists no jobs at all, which may be a fault. {advice}")


def _rows_in_use(name: str) -> QuerySet[TaskState]:
    same = [each for each in registry.tasks() if each.lower() == name.lower()]
    return database.rows(TaskState).filter(name__in=same)


def _states(job: JobId, *, lock: bool) -> list[State]:
    """Return the row under exactly this name, and then its jobs. While they are locked, no run can claim them."""
    if lock:
        subjects.lock([job.name, *turns.of(job.name).values_list("name", flat=True)])
    found = [*jobs.read_named([job.name]).values(), *jobs.read_jobs(job.name)]
    # MySQL also finds a name that differs only in its case.
    return [state for state in found if state.id == job or (state.id.is_job and state.task == job.name)]


def _refuse_if_running(states: list[State]) -> None:
    if running := next((state for state in states if state.running and state.owner), None):
        raise Held(f"{running.name} is running. Try again once that run has ended.")


def _stored(name: str, states: list[State]) -> Stored:
    stored = states[0].name if states[0].id.is_job else name
    cursors = [each for each in states if each.progress.open or each.progress.cursor.order == "feed"]
    counts = (_rows_of(model, stored).count() for model in (Run, FailedItem))
    job_count = sum(each.name != stored for each in states)
    return Stored(name, job_count, next(counts), next(counts), len(cursors), any(each.finished_at for each in states))


def _key(task: Task, state: State) -> str:
    """Return the job's whole key. A stored name may hold a key that was shortened to fit beside the old task name."""
    subject = json.loads(state.subject or "{}")
    if "params" in subject and task.form:
        return parameters.whole_key(task, state)
    return str(subject.get("key", state.key))


def _rows_of(model: Any, name: str) -> QuerySet[Any]:
    return database.rows(model).filter(Q(task=name) | Q(task__in=turns.of(name).values("name")))
