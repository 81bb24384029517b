"""An existing management command as a task."""

import re
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from difflib import get_close_matches
from typing import Any, Unpack

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.core.management import BaseCommand, ManagementUtility, call_command, get_commands
from django.db import connections, transaction

from maintenance.contrib import places, shell, subprocesses
from maintenance.contrib.console import Console, capturing
from maintenance.contrib.defaults import declare
from maintenance.declare import validate
from maintenance.declare.refusals import Refusal
from maintenance.isolation import child, host, kills
from maintenance.isolation.tree import how_it_ended
from maintenance.rules.options import TaskOptions
from maintenance.run.context import RunContext
from maintenance.run.endings import RunFailed
from maintenance.store import schemas

_UNANSWERED = "{} asked {!r}, which nobody can answer. Pass its --no-input option."


def run_command(command: str, *arguments: object, **options: Unpack[TaskOptions]) -> None:
    """Declare `command.<name>`, which runs `manage.py <command> <arguments>` and keeps its output."""
    try:
        if not isinstance(command, str) or not command.strip():
            raise ValueError("pass the command's name, such as 'clearsessions'.")
        line = shell.parse(command)
        name, *words = _words(line, arguments)
        _check_options(options)
    except ValueError as error:
        raise ImproperlyConfigured(f"run_command({command!r}): {error}") from None

    def body(run: RunContext) -> None:
        printed = Console()
        try:
            with places.entered(run.subject) as place:
                atomic, alias = run._active.task.atomic, place.alias if place.is_database else None
                database = _database_option(name, words, alias) if alias else []
                # The command has to use our connection if that holds a transaction, or is in a tenant's schema.
                in_subprocess = child.is_this_process() and not atomic and not schemas.current()
                with transaction.atomic(using=alias) if atomic and alias else nullcontext():
                    code = (subprocesses.manage if in_subprocess else _call)([name, *database, *words], printed)
                    if code and atomic and alias:
                        transaction.set_rollback(True, using=alias)
        finally:
            run._active.printed = printed.text
        if code and printed.last == "EOFError: EOF when reading a line":
            asked = printed.text.rpartition("Traceback (most")[0].strip().rpartition("\n")[2]
            raise RunFailed(_UNANSWERED.format(name, asked))
        if code:
            ending = how_it_ended(code) if in_subprocess else f"exited with {code}"
            if in_subprocess and code == -signal.SIGKILL:
                kills.tell(run._active.task, f"{name} {ending}.", cleaned_up=False)
            # After SIGTERM, the output ends with the traceback of our own interrupt, which is not the cause.
            last = "" if code == -signal.SIGTERM and printed.last == "KeyboardInterrupt" else printed.last
            raise RunFailed(f"{name} {ending}. {last}".strip())

    body.__doc__ = f"Runs `manage.py {shlex.join([name, *words])}`."
    vars(body)["command"] = name  # `maintenance suggest` reads this.
    if line.problem:
        problem = f"No shell or cron reads its command line, and {line.problem}."
        vars(body)["refusal"] = Refusal("maintenance.E014", problem, shell.ADVICE)
    # A new process knows only the tasks that are declared while the apps load.
    isolate = bool(host.settings_module()) and not options.get("atomic") and not apps.ready
    declare(body, f"command.{name}", {"isolate": isolate or None, **options}, every=86400)


def _database_option(name: str, words: list[str], alias: str) -> list[str]:
    """Return the arguments that point the command at a job's database."""
    command = ManagementUtility().fetch_command(name)
    parses_its_own = not isinstance(command, BaseCommand)
    if parses_its_own or not re.search(r"--database(?![\w-])", command.create_parser("", name).format_help()):
        raise places.refusal(alias, f"{name} has no --database option. Call it from a task of your own.")
    # argparse also accepts the first letters of an option's name.
    if any(len(given := word.partition("=")[0]) > 2 and "--database".startswith(given) for word in words):
        raise places.refusal(alias, "The command line names a database already. Remove --database or for_each.")
    return [f"--database={alias}"]


def _call(words: list[str], printed: Console) -> Any:
    """Run the command in this process, and return its exit code."""
    try:
        with capturing(printed):
            command = ManagementUtility().fetch_command(words[0])
            if type(command).run_from_argv is BaseCommand.run_from_argv:
                call_command(command, *words[1:], stdout=printed, stderr=printed, no_color=True)
            else:  # The command parses its own arguments, as those of django-click and django-tenants do.
                with _connections_kept_open():
                    command.run_from_argv(["manage.py", *words])
    except SystemExit as stop:
        return stop.code
    except EOFError as error:
        if not printed.was_read:
            raise
        raise RunFailed(_UNANSWERED.format(words[0], printed.last)) from error
    return 0


@contextmanager
def _connections_kept_open() -> Iterator[None]:
    """run_from_argv() closes every connection, which would break the transaction of a test or of an atomic run."""
    held = [vars(each) for each in connections.all(initialized_only=True) if each.in_atomic_block]
    for each in held:
        each["close"] = lambda: None
    try:
        yield
    finally:
        for each in held:
            each.pop("close", None)


def _words(line: shell.Line, arguments: tuple[object, ...]) -> list[str]:
    if None in arguments:
        raise ValueError("one of its arguments is None. Is an environment variable unset?")
    if not line.words or line.words[0] not in get_commands():
        raise ValueError(_not_a_command(line))
    if line.operator:
        raise ValueError(
            f"there is no shell to read {line.operator!r}. Do that part in Python, in a task of your own. "
            "If the command itself should get this character, pass the text as a separate argument."
        )
    name, *words = [*line.words, *map(str, arguments)]
    if any(word.partition("=")[0] in ("--settings", "--pythonpath") for word in words):
        raise ValueError("it runs with this site's settings. Remove --settings and --pythonpath.")
    return [name, *words]


def _not_a_command(line: shell.Line) -> str:
    """Never rewrite a pasted crontab line: its conditions, variables and redirections may all matter."""
    rule = "the string must start with the name of a management command"
    if any(word.endswith("manage.py") for word in line.words):
        return f"{rule}, so it cannot hold the part up to and including manage.py. No shell reads the string."
    if line.words and not line.operator and (near := get_close_matches(line.words[0], get_commands(), cutoff=0.8)):
        return f"there is no such command. Did you mean {near[0]!r}?"
    return f"there is no such command: {rule}. `manage.py help` lists them."


def _check_options(options: TaskOptions) -> None:
    for key in options.keys() - TaskOptions.__annotations__.keys():
        example = f"--{key.replace('_', '-')}"
        advice = validate.unknown_option(key, dict(options)[key], TaskOptions.__annotations__)
        raise ValueError(f"{key!r} is not a task option. If it is the command's, add {example} to the string. {advice}")
    if getattr(options.get("expect"), "at_least", None):
        raise ValueError("a command reports no count, so it could never meet at_least. Use Expect(check=...).")
