"""The @task decorator."""

import hashlib
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar, Unpack, overload

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from maintenance.declare import registry, validate
from maintenance.rules.options import OPTIONS, TaskOptions

Body = TypeVar("Body", bound=Callable[..., Any])


@overload
def task(body: Body, /, **options: Unpack[TaskOptions]) -> Body: ...
@overload
def task(**options: Unpack[TaskOptions]) -> Callable[[Body], Body]: ...
def task(body: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
    """Declare a function or a Batch class as a task, and return it unchanged."""
    caller = _caller()

    def declare(body: Body) -> Body:
        register(body, options, caller=caller)
        return body

    return declare if body is None else declare(body)


def register(
    body: Any,
    options: Mapping[str, Any],
    *,
    caller: tuple[CodeType, int] | None = None,
    default_interval: float | None = None,
    other_keywords: tuple[str, ...] = (),
) -> None:
    """Validate a declaration and add it to the registry."""
    origin, line = caller or _caller()
    file = origin.co_filename
    if not callable(body):
        if advice := validate.queue_task_advice(body):
            raise ImproperlyConfigured(f"@task at {file}:{line}: {advice}")
        raise ImproperlyConfigured(f"@task at {file}:{line} takes keywords: write @task(probability={body!r}).")
    given = dict(options)
    name = given.pop("name", None)
    name = _default_name(body) if name is None else name
    try:
        validate.name(name)
        validate.body(body)
        parsed = validate.parsed(given, OPTIONS, other_keywords)
        registry.add(registry.Declaration(name, body, parsed, origin, line, code_of(file), default_interval))
    except ValueError as error:
        raise ImproperlyConfigured(f"Task {name!r} at {file}:{line}: {error}") from None


def code_of(file: str) -> str:
    """Return a short hash of the source file's present contents."""
    try:
        return hashlib.sha256(Path(file).read_bytes()).hexdigest()[:12]
    except OSError:
        return "unknown"


def _caller() -> tuple[CodeType, int]:
    """Where the site declared the task, looking past this module and the ready-made tasks."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith((__name__, "maintenance.contrib")):
        frame = frame.f_back
    return frame.f_code, frame.f_lineno


def _default_name(body: Any) -> str:
    module = getattr(body, "__module__", None) or ""
    app = apps.get_containing_app_config(module) if apps.apps_ready else None
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", getattr(body, "__name__", "<unnamed>"))
    return f"{app.label if app else module.partition('.')[0]}.{words.lower()}"
