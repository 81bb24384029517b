"""Finds the task or job that a person or a site's code names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maintenance import text
from maintenance.declare import registry
from maintenance.declare.registry import UnknownTask
from maintenance.rules import admission, values
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import inputs
from maintenance.store import clock, jobs, subjects, turns


class CannotList(Exception):
    """for_each raised."""


def get(name: str) -> Task:
    """Makes no query, so a job that it returns may not exist."""
    task = registry.get(name)
    return replace(task, name=subjects.stored_name(name)) if task.is_job else task


def find(name: str, params: Mapping[str, Any] | None = None) -> Task:
    """A job must exist, or have a subject that for_each returns. With `params`, it is the job for those values."""
    task = get(name)
    if params is not None and (params or task.form):
        task, stored = _with_params(task, params)
        subjects.put(task.name, stored)
    elif task.is_job and not turns.of(task.task_name).filter(name=task.name, left_at=None).exists():
        present = present_jobs(task)
        if task.name in present:
            subjects.put(task.name, present[task.name])
        elif not turns.of(task.task_name).filter(name=task.name).exists():
            raise _no_job(task, name, present)
    return task


def to_run(name: str, params: Mapping[str, Any] | None = None) -> Task:
    """A task with a form runs only as one of its jobs, so no values are a set of values too."""
    return find(name, {} if params is None and registry.get(name).form and "/" not in name else params)


def would_run(task: Task, params: Mapping[str, Any] | None = None) -> list[tuple[Task, State]]:
    """The jobs that a forced run would serve, each with its state. No job is stored."""
    if params or (task.form and not task.is_job):
        job, subject = _with_params(task, params or {})
        present = {job.name: subject}
    elif not (task.is_job or task.has_jobs):
        return [(task, jobs.read(task.name))]
    else:
        present = present_jobs(task)
    own, now = jobs.read(task.task_name), clock.now()
    known = {state.name: state for state in jobs.read_jobs(task.task_name, [task.name] if task.is_job else None)}
    if task.is_job and task.name not in present:
        if task.name not in known:
            raise _no_job(task, task.name, present)
        return [(task, replace(known[task.name], left_at=now if task.for_each else None))]
    found = []
    for name in [task.name] if task.is_job else present:
        state = known.get(name) or State(name=name, first_seen=now, now=now, paused=own.paused)
        found.append((replace(task, name=name), replace(state, subject=present[name], left_at=None)))
    return found


def opens_round(task: Task) -> bool:
    """Whether it is due to make all of its jobs due."""
    return not task.once and admission.decide(replace(task, opens_round=True), jobs.read(task.name)).starts


def _with_params(task: Task, params: Mapping[str, Any]) -> tuple[Task, str]:
    if task.is_job and task.form:
        raise inputs.InvalidParams(f"{task.name} has its parameters already. Name the task, {task.task_name}.")
    key, stored = inputs.job_for(task, params)
    return replace(task, name=subjects.job_name(task.name, key)), stored


def listed(task: Task) -> dict[str, str]:
    """Each job that for_each asks for now, with its subject as it is stored."""
    return {subjects.job_name(task.task_name, key): stored for key, stored in inputs.subjects(task).items()}


def present_jobs(task: Task) -> dict[str, str]:
    try:
        return listed(task)
    except Exception as error:
        raise CannotList(f"The for_each of {task.task_name} failed: {text.describe(error)}") from error


def _no_job(task: Task, given: str, present: Mapping[str, str]) -> UnknownTask:
    known = list(present or turns.of(task.task_name).values_list("name", flat=True)[:1000])
    hint = values.suggest(given, known[:1000]) if known else ""
    return UnknownTask(f"{task.task_name} has no job {given!r}. {hint}".strip())
