"""Finds the task or job that a person or a site's code names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from maintenance.declare import registry
from maintenance.declare.registry import UnknownTask
from maintenance.rules import values
from maintenance.rules.options import Task
from maintenance.run import inputs
from maintenance.store import subjects, turns


def get(name: str) -> Task:
    """Makes no query, so a job that it returns may not exist."""
    task = registry.get(name)
    return replace(task, name=subjects.stored_name(name)) if task.is_job else task


def find(name: str, params: Mapping[str, Any] | None = None) -> Task:
    """A job must exist, or have a subject that for_each returns. With `params`, it is the job for those values."""
    task = get(name)
    if params is not None and (params or task.form):
        if task.is_job:
            raise inputs.InvalidParams(f"{task.name} has its parameters already. Name the task, {task.task_name}.")
        key, stored = inputs.job_for(task, params)
        task = replace(task, name=subjects.job_name(task.name, key))
        subjects.put(task.name, stored)
    elif task.is_job and not turns.of(task.task_name).filter(name=task.name, left_at=None).exists():
        present = {subjects.job_name(task.task_name, key): stored for key, stored in inputs.subjects(task).items()}
        if task.name in present:
            subjects.put(task.name, present[task.name])
        elif not turns.of(task.task_name).filter(name=task.name).exists():
            known = present or list(turns.of(task.task_name).values_list("name", flat=True)[:1000])
            raise UnknownTask(f"{task.task_name} has no job {name!r}. {values.suggest(name, known) if known else ''}")
    return task


def to_run(name: str, params: Mapping[str, Any] | None = None) -> Task:
    """A task with a form runs only as one of its jobs, so no values are a set of values too."""
    return find(name, {} if params is None and registry.get(name).form and "/" not in name else params)


def every_job(task: Task) -> list[Task]:
    """What a verb acts on: the task itself, and then each of its jobs."""
    stored = turns.of(task.name).order_by("name").values_list("name", flat=True) if task.has_jobs else ()
    return [task, *(replace(task, name=name) for name in stored)]
