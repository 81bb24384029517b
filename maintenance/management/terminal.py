"""What the verbs share: exit codes, and output in which a task's text stays text."""

import json
import sys
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from maintenance import compat, text
from maintenance.declare import registry
from maintenance.jobs import names as job_names
from maintenance.rules.options import Task


class Exit(IntEnum):
    FINE = 0
    FAILED = 1
    USAGE = 2
    LOCKED = 75
    INTERRUPTED = 130


class Terminal:
    def __init__(self, command: BaseCommand, options: dict[str, Any]) -> None:
        self.stdout, self.stderr = command.stdout, command.stderr
        self.as_json: bool = options.get("json", False)
        self.interactive = self.stdout.isatty() and not self.as_json and options["verbosity"] > 0
        self.chatty = self.interactive or (options["verbosity"] > 1 and not self.as_json)
        # A view that calls the command under runserver has a terminal too, but nobody is there to answer.
        self._may_ask = not self.as_json and (compat.from_command_line(command) or self.stdout.isatty())

    def say(self, line: str = "") -> None:
        if not self.as_json:
            self.stdout.write(text.line(line, 4000) + "\n")

    def heading(self, line: str) -> None:
        self.say()
        self.say(line)

    def warn(self, line: str) -> None:
        self.stderr.write(text.line(line, 4000))

    def confirm(self, question: str) -> bool:
        """Ask a person, if there is one. Anything but a yes is a no."""
        if not (self._may_ask and sys.stdin and sys.stdin.isatty()):
            return False
        try:
            self.stderr.write(f"{question} [y/N] ", ending="")  # The output may be going to a file.
            self.stderr.flush()
            return input().strip().lower() in ("y", "yes")
        except EOFError:
            return False

    def data(self, value: object) -> None:
        if self.as_json:
            self.stdout.write(json.dumps(value, indent=2))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[object]], indent: str = "") -> None:
        cells = [list(header), *([text.line(cell, 300) for cell in row] for row in rows)]
        widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
        for row in cells:
            self.say(indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def usage(message: str) -> CommandError:
    return CommandError(message, returncode=Exit.USAGE)


def chosen(options: dict[str, Any], hint: str = "--all", find: Callable[[str], Task] = job_names.find) -> list[Task]:
    """The tasks and jobs that were named. If one name is unknown, the whole command is refused."""
    names = options["names"]
    everything = bool(options.get("all") or (options.get("due") and not names))
    if bool(names) == everything:
        raise usage(f"Give task names or {hint}, but not both." if names else f"Name a task, or pass {hint}.")
    return list((registry.tasks() if everything else {task.name: task for task in map(find, names)}).values())


def iso(moment: float | None) -> str | None:
    return None if moment is None else datetime.fromtimestamp(moment, UTC).isoformat()
