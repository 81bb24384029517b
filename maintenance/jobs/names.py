"""Finds the task or job that a person or a site's code names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maintenance import text
from maintenance.declare import registry
from maintenance.declare.registry import UnknownTask
from maintenance.rules import admission, values
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import inputs
from maintenance.store import clock, jobs, subjects, turns


class CannotList(Exception):
    """for_each raised."""


def get(name: str) -> Task:
    """Makes no query, so a job that it returns may not exist."""
    task = registry.get(name)
    return task.as_job(subjects.stored_id(name))


def find(name: str, params: Mapping[str, Any] | None = None) -> Task:
    """A job must exist, or have a subject that for_each returns. With `params`, it is the job for those values."""
    task = get(name)
    if params is not None and (params or task.form):
        task, stored = _with_params(task, params)
        subjects.put(task.id, stored)
    elif task.is_job and not turns.of(task.task_name).filter(name=task.name, left_at=None).exists():
        present = present_jobs(task)
        if task.id in present:
            subjects.put(task.id, present[task.id])
        elif not turns.of(task.task_name).filter(name=task.name).exists():
            raise _no_job(task, name, present)
    return task


def to_run(name: str, params: Mapping[str, Any] | None = None) -> Task:
    """A task with a form runs only as one of its jobs, so no values are a set of values too."""
    task = registry.get(name)
    return find(name, {} if params is None and task.form and not task.is_job else params)


def would_run(task: Task, params: Mapping[str, Any] | None = None) -> list[tuple[Task, State]]:
    """Return the jobs that a forced run would serve, each with its state. No job is stored."""
    if params or (task.form and not task.is_job):
        job, subject = _with_params(task, params or {})
        present = {job.id: subject}
    elif not (task.is_job or task.has_jobs):
        return [(task, jobs.read(task.name))]
    else:
        present = present_jobs(task)
    own, now = jobs.read(task.task_name), clock.now()
    known = jobs.read_named([task.name]) if task.is_job else {state.name: state for state in jobs.read_jobs(task.name)}
    if task.is_job and task.id not in present:
        if task.name not in known:
            raise _no_job(task, task.name, present)
        return [(task, replace(known[task.name], left_at=now if task.for_each else None))]
    found = []
    for each in [task.id] if task.is_job else present:
        state = known.get(each.name) or replace(State.unseen(each, now), paused=own.paused)
        found.append((task.as_job(each), replace(state, subject=present[each], left_at=None)))
    return found


def opens_round(task: Task) -> bool:
    """Whether it is due to make all of its jobs due."""
    return not task.once and admission.decide(replace(task, opens_round=True), jobs.read(task.name)).starts


def _with_params(task: Task, params: Mapping[str, Any]) -> tuple[Task, str]:
    if task.is_job and task.form:
        raise inputs.InvalidParams(f"{task.name} has its parameters already. Name the task, {task.task_name}.")
    key, stored = inputs.job_for(task, params)
    return task.as_job(subjects.job_id(task.name, key)), stored


def listed(task: Task) -> dict[JobId, str]:
    """Each job that for_each asks for now, with its subject as it is stored."""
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
