"""An existing management command as a task."""

import io
import shlex
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command, get_commands

from maintenance.contrib.defaults import with_defaults
from maintenance.declare.decorator import TaskOptions, task
from maintenance.engine.context import RunContext
from maintenance.engine.endings import RunFailed
from maintenance.rules import values
from maintenance.rules.result import Reason

_DAILY = 86400
_KEPT = 8000


def run_command(command: str, *arguments: object, **options: Unpack[TaskOptions]) -> None:
    """Declare `command.<name>`, which runs `manage.py <command> <arguments>` and keeps its output."""
    if not isinstance(command, str) or not command.strip():
        raise ImproperlyConfigured(f"run_command({command!r}): pass the command's name, such as 'clearsessions'.")
    name, *words = [*shlex.split(command), *map(str, arguments)]
    if name not in get_commands():
        raise ImproperlyConfigured(
            f"run_command({command!r}): there is no such command. {values.suggest(name, get_commands())}"
        )

    def body(run: RunContext) -> None:
        printed = _Tail()
        try:
            with _capturing(printed):
                call_command(name, *words, stdout=printed, stderr=printed, no_color=True)
        except SystemExit as stop:
            if stop.code:
                last = printed.text.strip().rpartition("\n")[2]
                raise RunFailed(Reason.EXCEPTION, f"{name} exited with {stop.code}. {last}".strip()) from None
        finally:
            run._work.printed = printed.text

    body.__doc__ = f"Runs `manage.py {shlex.join([name, *words])}`."
    task(**with_defaults(options, f"command.{name}", _DAILY))(body)


class _Tail(io.TextIOBase):
    """Keeps the end of what is written, so that a chatty command cannot fill the memory."""

    text = ""
    encoding = "utf-8"

    def write(self, more: str) -> int:
        self.text = (self.text + more)[-_KEPT:]
        return len(more)


class _ByThread:
    """Stands in for sys.stdout or sys.stderr. Other threads, which may be serving visitors, write through."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(_targets.get(threading.get_ident(), self.real), name)


_targets: dict[int, _Tail] = {}
_guard = threading.Lock()


@contextmanager
def _capturing(target: _Tail) -> Iterator[None]:
    """Many commands use print() instead of self.stdout."""
    with _guard:
        if not _targets:
            sys.stdout, sys.stderr = _ByThread(sys.stdout), _ByThread(sys.stderr)
        _targets[threading.get_ident()] = target
    try:
        yield
    finally:
        with _guard:
            del _targets[threading.get_ident()]
            for stream in ("stdout", "stderr"):
                if not _targets and isinstance(current := getattr(sys, stream), _ByThread):
                    setattr(sys, stream, current.real)
