"""Every declared task, with the TASKS setting applied."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from types import CodeType
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver

from maintenance import conf, queues
from maintenance.declare import refusals, validate
from maintenance.declare.batch import Purge
from maintenance.rules import values, waits
from maintenance.rules.job_id import JobId
from maintenance.rules.options import LIMITS, OPTIONS, PURGE_OPTIONS, WATCHDOG, Task


class UnknownTask(LookupError):
    """No task has this name."""


@dataclass(frozen=True)
class Declaration:
    name: str
    body: Any
    options: Mapping[str, Any]
    origin: CodeType  # The code that declared the task. A module that is imported again has a new code object.
    line: int
    code: str
    default_interval: float | None = None  # A ready-made task's at_least_every, unless TASKS gives it a cron.

    @property
    def file(self) -> str:
        return self.origin.co_filename


class _Resolved(NamedTuple):
    tasks: dict[str, Task]
    override_errors: list[str]
    refused: dict[str, list[refusals.Refusal]]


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
    others = {each.name: each.options.get("former_names", ()) for each in declared.values() if each is not old}
    _check_former_names(_build(new, {}), others)
    declared[new.name.lower()] = new
    forget()


def tasks() -> Mapping[str, Task]:
    """Return the tasks by name. The watchdog comes last, so that it sees what the others have just done."""
    return _resolve().tasks


def clusters() -> set[str]:
    return {task.cluster for task in tasks().values()}


def errors() -> list[str]:
    """Return everything that is wrong in the TASKS setting."""
    unknown = [f"MAINTENANCE['TASKS'] names {name!r}, but there is no such task." for name in unknown_names()]
    return [*override_errors(), *unknown]


def override_errors() -> list[str]:
    return _resolve().override_errors


def unknown_names() -> list[str]:
    used = {_key_in_settings(each) for each in declared.values()}
    return [name for name in conf.get().TASKS if name not in used]


def refused() -> Mapping[str, list[refusals.Refusal]]:
    """Return the reasons why tasks may not run, by task name."""
    return _resolve().refused


def declared_with(body: Any) -> Task:
    """Return the task whose function or class this is."""
    found = [task for task in tasks().values() if declared[task.name.lower()].body == body]
    shown = getattr(body, "__name__", repr(body))
    if not found:
        raise UnknownTask(f"{shown} is not a task. Pass a name, or the class or function that @task declares.")
    if len(found) > 1:
        raise UnknownTask(f"{shown} is several tasks. Pass one name: {', '.join(task.name for task in found)}.")
    return found[0]


def find(name: str) -> Task | None:
    """As `get`, but it returns None for a stored name whose code is gone."""
    with suppress(UnknownTask):
        return get(name) if JobId.parse(name).task in tasks() else None
    return None


def get(name: str) -> Task:
    """Return a task by its name, or one of its jobs by "<task>/<key>"."""
    if not isinstance(name, str):
        raise TypeError(f"Pass the task's name, such as 'shop.expire_carts', not {name!r}.")
    if (job := JobId.parse(name)).is_job:
        if not (task := get(job.task)).has_jobs:
            raise UnknownTask(f"{task.name} has neither for_each nor form, so it has no job {name!r}.")
        return task.as_job(job)
    if name not in tasks():
        if new := next((task.name for task in tasks().values() if name in task.former_names), None):
            raise UnknownTask(f"{name} has been renamed. Use its new name, {new!r}.")
        raise UnknownTask(
            f"No task is named {name!r}. {values.suggest(name, tasks())} "
            "Tasks are found in the maintenance_tasks.py of each installed app."
        )
    return tasks()[name]


@receiver(setting_changed)
def forget(**kwargs: object) -> None:
    _resolve.cache_clear()


@cache
def _resolve() -> _Resolved:
    resolved = _Resolved({}, [], {})
    for each in sorted(declared.values(), key=lambda each: (each.name == WATCHDOG, each.name)):
        overrides = conf.get().TASKS.get(_key_in_settings(each), {})
        try:
            if not isinstance(overrides, Mapping):
                raise ValueError('give a dict of options, such as {"probability": 0.01}.')
            task = _build(each, overrides)
            if "former_names" in overrides:
                others = {other.name: other.options.get("former_names", ()) for other in declared.values()}
                others |= {name: other.former_names for name, other in resolved.tasks.items()}
                _check_former_names(task, {name: names for name, names in others.items() if name != each.name})
        except ValueError as error:
            # The watchdog stays on, because it is what reports this error.
            off = _may_mean_off(overrides) and each.name != WATCHDOG
            meanwhile = "The task is switched off" if off else "The task keeps its declared options"
            resolved.override_errors.append(
                f"MAINTENANCE['TASKS'][{each.name!r}]: {error} {meanwhile} until this is corrected."
            )
            task = _build(each, {"enabled": False} if off else {})
        if found := refusals.find(task):
            resolved.refused[each.name] = found
            task = refusals.failing_instead(task, found[0])
        resolved.tasks[each.name] = task
    sharing = [task for task in resolved.tasks.values() if task.shares_chance_budget]
    resolved.tasks.update({task.name: replace(task, chance_gap=waits.chance_gap(len(sharing))) for task in sharing})
    return resolved


def _key_in_settings(each: Declaration) -> str:
    """An entry of TASKS under a former name still applies, or a rename could switch a task back on."""
    names = (each.name, *each.options.get("former_names", ()))
    return next((name for name in names if name in conf.get().TASKS), each.name)


def _check_former_names(task: Task, others: Mapping[str, Sequence[str]]) -> None:
    """Raise ValueError if two tasks would use one name's state. `others` has the former names of each other task."""
    own = {name.lower(): name for name in task.former_names}
    for name in task.former_names:
        try:
            validate.name(name)
        except ValueError as error:
            raise ValueError(f"in former_names, {error}") from None
    if task.name.lower() in own:
        raise ValueError(
            "former_names has the task's own name. Remove it. If only the case has changed, use `maintenance rename`."
        )
    for other, former_names in others.items():
        if other.lower() in own:
            raise ValueError(f"former_names has {other!r}, which is still a task. Remove that task or this entry.")
        for name in former_names:
            if name.lower() == task.name.lower():
                raise ValueError(f"{other} has this name in its former_names. Remove this task or that entry.")
            if name.lower() in own:
                raise ValueError(f"{other} has {name!r} in its former_names too. Only one task can take its state.")


def _may_mean_off(overrides: object) -> bool:
    """Whether an entry of TASKS that cannot be applied may have been written to switch its task off."""
    if not isinstance(overrides, Mapping):
        return not overrides or isinstance(overrides, str)
    try:
        if "enabled" in overrides:
            return not values.flag(overrides["enabled"])
    except ValueError:
        return True
    switches = ("enabled", "disabled", "paused", "active")
    return any(get_close_matches(str(key).lower(), switches, cutoff=0.75) for key in overrides)


def _build(each: Declaration, overrides: Mapping[str, Any]) -> Task:
    is_batch = isinstance(each.body, type)
    is_purge = is_batch and issubclass(each.body, Purge)
    attributes = LIMITS | (PURGE_OPTIONS if is_purge else {}) if is_batch else {}
    parsers = OPTIONS | attributes
    given = {"atomic": is_batch, **each.options, **validate.parsed(overrides, parsers)}
    if not given.get("cron"):
        given.setdefault("at_least_every", each.default_interval)
    given["timezone"] = given.get("timezone") or settings.TIME_ZONE or "UTC"
    given["cluster"] = given.get("cluster") or queues.get().default_cluster()
    limits = {key: given.pop(key) for key in attributes if key in given}
    given |= {"name": each.name, "body": each.body, "file": each.file, "code": each.code, "is_purge": is_purge}
    task = Task(release=conf.get().RELEASE, limits=limits, **given)
    validate.together(task)
    return task
