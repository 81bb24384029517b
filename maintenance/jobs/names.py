"""Finds the task or job that a person or a site's code names."""

from collections.abc import Mapping
from dataclasses import replace

from maintenance import text
from maintenance.declare import registry
from maintenance.declare.registry import UnknownTask
from maintenance.rules import admission, values
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import inputs, parameters
from maintenance.store import clock, jobs, subjects, turns


class CannotList(Exception):
    """The task's for_each raised an exception, so its jobs are not known."""


def get(name: str) -> Task:
    """Return the task or job with this name. This makes no query, so the job may not exist."""
    task = registry.get(name)
    return task.as_job(subjects.stored_id(name))


def find(name: str, params: parameters.Given | None = None) -> Task:
    """Return a task, or a job that is stored or whose subject for_each returns.

    With `params`, validate them, and store and return the job for those values.
    """
    task = get(name)
    if params is not None and (task.form or params):
        task, stored = _with_params(task, params)
        subjects.put(task.id, stored)
    elif task.is_job and not turns.of(task.task_name).filter(name=task.name, left_at=None).exists():
        present = present_jobs(task)
        if task.id in present:
            subjects.put(task.id, present[task.id])
        elif not turns.of(task.task_name).filter(name=task.name).exists():
            raise _no_job(task, name, present)
    return task


def to_run(name: str, params: parameters.Given | None = None) -> Task:
    """Return what to run. A task with a form runs only as a job, so without `params` its empty form is validated."""
    task = registry.get(name)
    return find(name, {} if params is None and task.form and not task.is_job else params)


def would_run(task: Task, params: parameters.Given | None = None) -> list[tuple[Task, State]]:
    """Return the jobs that a forced run would serve, each with its state. No job is stored."""
    if params or (task.form and not task.is_job):
        job, subject = _with_params(task, params or {})
        present = {job.id: subject}
    elif not (task.is_job or task.has_jobs):
        return [(task, jobs.read(task.name))]
    else:
        present = present_jobs(task)
    task_state, now = jobs.read(task.task_name), clock.now()
    known = jobs.read_named([task.name]) if task.is_job else {state.name: state for state in jobs.read_jobs(task.name)}
    if task.is_job and task.id not in present:
        if task.name not in known:
            raise _no_job(task, task.name, present)
        return [(task, replace(known[task.name], left_at=now if task.for_each else None))]
    found = []
    for each in [task.id] if task.is_job else present:
        state = known.get(each.name) or replace(State.unseen(each, now), paused=task_state.paused)
        found.append((task.as_job(each), replace(state, subject=present[each], left_at=None)))
    return found


def opens_round(task: Task) -> bool:
    """Return whether the task is due to start a new round, in which each of its jobs runs."""
    return not task.once and admission.decide(replace(task, opens_round=True), jobs.read(task.name)).starts


def _with_params(task: Task, params: parameters.Given) -> tuple[Task, str]:
    if task.is_job and task.form:
        raise parameters.InvalidParams(f"{task.name} has its parameters already. Name the task, {task.task_name}.")
    key, stored = parameters.job_for(task, params)
    return task.as_job(subjects.job_id(task.name, key)), stored


def listed(task: Task) -> dict[JobId, str]:
    """Return a job for each subject that for_each returns now, with the JSON to store for that subject."""
    return {subjects.job_id(task.task_name, key): stored for key, stored in inputs.subjects(task).items()}


def present_jobs(task: Task) -> dict[JobId, str]:
    try:
        return listed(task)
    except Exception as error:
        raise CannotList(f"The for_each of {task.task_name} failed: {text.describe(error)}") from error


def _no_job(task: Task, given: str, present: Mapping[JobId, str]) -> UnknownTask:
    known = [job.name for job in present] or list(turns.of(task.task_name).values_list("name", flat=True)[:1000])
    hint = values.suggest(given, known[:1000]) if known else ""
    return UnknownTask(f"{task.task_name} has no job {given!r}. {hint}".strip())
