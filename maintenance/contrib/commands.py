"""An existing management command as a task."""

import re
import shlex
from typing import Unpack

from django.core.exceptions import ImproperlyConfigured
from django.core.management import call_command, get_commands

from maintenance.contrib.console import Console, capturing
from maintenance.contrib.defaults import declare
from maintenance.rules import values
from maintenance.rules.options import TaskOptions
from maintenance.run.context import RunContext
from maintenance.run.endings import RunFailed


def run_command(command: str, *arguments: object, **options: Unpack[TaskOptions]) -> None:
    """Declare `command.<name>`, which runs `manage.py <command> <arguments>` and keeps its output."""
    try:
        name, *words = _words(command, arguments)
        _check_options(options)
    except ValueError as error:
        raise ImproperlyConfigured(f"run_command({command!r}): {error}") from None

    def body(run: RunContext) -> None:
        printed = Console()
        try:
            with capturing(printed):
                call_command(name, *words, stdout=printed, stderr=printed, no_color=True)
        except SystemExit as stop:
            if stop.code:
                raise RunFailed(f"{name} exited with {stop.code}. {printed.last}".strip()) from None
        except EOFError as error:
            if not printed.was_read:
                raise
            message = f"{name} asked {printed.last!r}, which nobody can answer. Pass its --no-input option."
            raise RunFailed(message) from error
        finally:
            run._active.printed = printed.text

    body.__doc__ = f"Runs `manage.py {shlex.join([name, *words])}`."
    declare(body, f"command.{name}", options, every=86400)


def _words(command: object, arguments: tuple[object, ...]) -> list[str]:
    if not isinstance(command, str) or not command.strip():
        raise ValueError("pass the command's name, such as 'clearsessions'.")
    if None in arguments:
        raise ValueError("one of its arguments is None. Is an environment variable unset?")
    name, *words = [*shlex.split(command), *map(str, arguments)]
    if name not in get_commands():
        if any(word.endswith("manage.py") for word in (name, *words)):
            raise ValueError("leave out everything up to and including manage.py.")
        raise ValueError(f"there is no such command. {values.suggest(name, get_commands())}")
    # A line pasted from a crontab would otherwise hand these to the command as arguments.
    if found := re.search(r"[<>|&;$`]", re.sub(r"'[^']*'|\"[^\"]*\"", "", command)):
        raise ValueError(
            f"there is no shell to read {found[0]!r}. Remove it, or quote it if the command should get it."
        )
    if any(word.partition("=")[0] in ("--settings", "--pythonpath") for word in words):
        raise ValueError("it runs with this site's settings. Remove --settings and --pythonpath.")
    return [name, *words]


def _check_options(options: TaskOptions) -> None:
    for key in options.keys() - TaskOptions.__annotations__.keys():
        example = f"--{key.replace('_', '-')}"
        advice = values.suggest(key, TaskOptions.__annotations__)
        raise ValueError(f"{key!r} is not a task option. If it is the command's, add {example} to the string. {advice}")
    if getattr(options.get("expect"), "at_least", None):
        raise ValueError("a command reports no count, so it could never meet at_least. Use Expect(check=...).")
