"""What the site's tasks already clean up, found without running them."""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from types import CodeType
from typing import Any, NamedTuple, NoReturn

from django.db import connections
from django.db.models import Model

from maintenance import compat
from maintenance.declare import registry
from maintenance.declare.batch import Purge


class _Work(NamedTuple):
    names: set[str]  # The task's present and former names, in lower case.
    commands: set[str]
    models: set[str]  # The labels of the models that it deletes from.
    alias: str  # The one database that it deletes from, or "" if that is not known.


class Declared:
    def __init__(self) -> None:
        self._tasks = {name: _work_of(name) for name in registry.tasks()}
        self.skipped: set[str] = set()  # The tasks for which a suggestion was left out.

    def covers(self, name: str, commands: Iterable[str], models: Iterable[str], alias: str = "") -> bool:
        """Whether a task has this name, runs one of these commands, or deletes from one of these models."""
        found = {
            task
            for task, work in self._tasks.items()
            if name.lower() in work.names
            or work.commands.intersection(commands)
            or (work.models.intersection(models) and (not alias or work.alias in ("", alias)))
        }
        self.skipped |= found
        return bool(found)


def _work_of(name: str) -> _Work:
    # A refused task's body has been replaced, so the body is taken from the declaration.
    task, body = registry.get(name), registry.declared[name.lower()].body
    names = {each.lower() for each in (name, *task.former_names)}
    if command := getattr(body, "command", None):
        return _Work(names, {command}, set(), "")
    is_purge = task.is_batch and issubclass(body, Purge)
    if is_purge:
        with suppress(Exception), ExitStack() as stack:
            for connection in connections.all():
                stack.enter_context(connection.execute_wrapper(_refuse))
            rows = body().items()
            return _Work(names, set(), {_label(rows.model)}, "" if task.for_each else compat.write_alias(rows))
    used = dict(_names_used(body))
    deletes = is_purge or "delete" in used
    models = {_label(each) for each in used.values() if deletes and inspect.isclass(each) and issubclass(each, Model)}
    return _Work(names, set(used) if "call_command" in used else set(), models, "")


def _refuse(*args: object) -> NoReturn:
    raise RuntimeError("`maintenance suggest` lets no task query the database.")


def _label(model: type[Model]) -> str:
    return (model._meta.concrete_model or model)._meta.label


def _names_used(body: Any) -> Iterator[tuple[str, Any]]:
    """Yield each name and string in the source of a function or a class, with the global that has that name."""
    for member in vars(body).values() if inspect.isclass(body) else [body]:
        function = inspect.unwrap(member) if inspect.isfunction(member) else None
        if inspect.isfunction(function):
            yield from ((name, function.__globals__.get(name)) for name in _words(function.__code__))


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _words(constant)
        elif isinstance(constant, str):
            yield constant
