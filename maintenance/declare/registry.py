"""Every declared task, with the TASKS setting applied."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from types import CodeType
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from maintenance import conf, queues
from maintenance.declare import validate
from maintenance.rules import values
from maintenance.rules.options import LIMITS, OPTIONS, WATCHDOG, Task


class UnknownTask(LookupError):
    """No task has this name."""


@dataclass(frozen=True)
class Declaration:
    name: str
    body: Any
    options: Mapping[str, Any]
    origin: CodeType  # of the code that declared it: a module that is imported again has a new one
    line: int
    code: str

    @property
    def file(self) -> str:
        return self.origin.co_filename


declared: dict[str, Declaration] = {}


def add(new: Declaration) -> None:
    # Names that differ only in case would share one row on MySQL.
    old = declared.get(new.name.lower())
    reloaded = old and (old.file, old.line) == (new.file, new.line) and old.origin is not new.origin
    if old and not reloaded:
        raise ImproperlyConfigured(
            f"Two tasks are named {new.name!r}: at {old.file}:{old.line} and at {new.file}:{new.line}. "
            "Rename one, or give it name=."
        )
    _build(new, {})
    declared[new.name.lower()] = new
    forget()


def tasks() -> Mapping[str, Task]:
    """By name, with the watchdog last so that it sees what the others just did."""
    return _resolve()[0]


def clusters() -> set[str]:
    return {task.cluster for task in tasks().values()}


def errors() -> list[str]:
    """What is wrong in TASKS. Such a task keeps its declared options."""
    return _resolve()[1]


def declared_with(body: Any) -> Task:
    """The task whose function or class this is."""
    found, shown = [task for task in tasks().values() if task.body == body], getattr(body, "__name__", repr(body))
    if not found:
        raise UnknownTask(f"{shown} is not a task. Pass a name, or the class or function that @task declares.")
    if len(found) > 1:
        raise UnknownTask(f"{shown} is several tasks. Pass one name: {', '.join(task.name for task in found)}.")
    return found[0]


def get(name: str) -> Task:
    """A task, or one of its jobs by the name under which that is stored."""
    if not isinstance(name, str):
        raise TypeError(f"Pass the task's name, such as 'shop.expire_carts', not {name!r}.")
    if "/" in name:
        if not (task := get(name.partition("/")[0])).has_jobs:
            raise UnknownTask(f"{task.name} has neither for_each nor form, so it has no job {name!r}.")
        return replace(task, name=name)
    if name not in tasks():
        raise UnknownTask(
            f"No task is named {name!r}. {values.suggest(name, tasks())} "
            "Tasks are found in the maintenance_tasks.py of each installed app."
        )
    return tasks()[name]


@receiver(setting_changed)
def forget(**kwargs: object) -> None:
    _resolve.cache_clear()


@cache
def _resolve() -> tuple[dict[str, Task], list[str]]:
    resolved, problems = {}, []
    for each in sorted(declared.values(), key=lambda each: (each.name == WATCHDOG, each.name)):
        overrides = conf.get().TASKS.get(each.name, {})
        try:
            if not isinstance(overrides, Mapping):
                raise ValueError('give a dict of options, such as {"probability": 0.01}.')
            resolved[each.name] = _build(each, overrides)
        except ValueError as error:
            problems.append(f"MAINTENANCE['TASKS'][{each.name!r}]: {error}")
            resolved[each.name] = _build(each, {})
    return resolved, problems


def _build(each: Declaration, overrides: Mapping[str, Any]) -> Task:
    is_batch = isinstance(each.body, type)
    parsers = OPTIONS | (LIMITS if is_batch else {})
    given = {"atomic": is_batch, **each.options, **validate.parsed(overrides, parsers)}
    given["timezone"] = given.get("timezone") or settings.TIME_ZONE or "UTC"
    given["cluster"] = given.get("cluster") or queues.get().default_cluster()
    limits = {key: given.pop(key) for key in LIMITS if key in given}
    given |= {"name": each.name, "body": each.body, "file": each.file, "code": each.code}
    task = Task(release=conf.get().RELEASE, limits=limits, **given)
    validate.together(task)
    return task
