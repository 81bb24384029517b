"""`manage.py maintenance <verb>`: the arguments, and the exit codes."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

from django.core import checks
from django.core.management.base import BaseCommand, CommandError, CommandParser, OutputWrapper
from django.db import Error

from maintenance import compat, text
from maintenance.declare.registry import UnknownTask
from maintenance.jobs import former_names
from maintenance.jobs.names import CannotList
from maintenance.management import alerts, approving, operating, pipes, reporting, running, status, suggest
from maintenance.management.terminal import Exit, Terminal, usage
from maintenance.operations import Held, Refused
from maintenance.rules import values
from maintenance.run.parameters import InvalidParams
from maintenance.store import database

VERBS: dict[str, tuple[Callable[[Terminal, dict[str, Any]], Exit], str]] = {
    "run": (running.run, "Run tasks here and now, or only those that are due."),
    "status": (status.status, "Show all tasks, or why one is or isn't running."),
    "check": (reporting.check, "Print nothing if all is healthy; else print the problems and exit 1."),
    "verify": (reporting.verify, "After a deploy: has each task had a good run with this code?"),
    "approve": (approving.approve, "Let work that waits for approval go ahead."),
    "pause": (operating.pause, "Stop tasks from running by themselves."),
    "resume": (operating.resume, "Let paused tasks run again."),
    "unlock": (operating.unlock, "Take the lock from a run, so that another can start."),
    "rewind": (operating.rewind, "Make unfinished work start again from the first item."),
    "cancel": (operating.cancel, "Drop unfinished work, and withdraw a requested run."),
    "retry": (operating.retry, "Try failed items again."),
    "forget": (operating.forget, "Delete the state of tasks whose code is gone."),
    "rename": (operating.rename, "Carry the state of a task or job over to its new name."),
    "adopt": (operating.adopt, "Make a copy of production the real site, so that its tasks run by themselves."),
    "sync": (operating.sync, "Update the stored tasks and the queue's schedules from the code."),
    "test-alert": (alerts.test_alert, "Send one alert through every channel, and then any that were waiting."),
    "dismiss-alerts": (alerts.dismiss_alerts, "Print the alerts that a channel refuses, and stop retrying them."),
    "simulate": (reporting.simulate, "Show how often each task would run at a given traffic."),
    "suggest": (suggest.suggest, "Print tasks that suit the installed apps and the large tables."),
}


class Command(BaseCommand):
    help = "Run, inspect and steer maintenance tasks."
    # Warnings would make each line of a crontab print. Errors still stop the command: see handle().
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        duration, amount = _argument(values.seconds), _argument(values.amount)
        subparsers = parser.add_subparsers(dest="verb", required=True, metavar="verb")
        verbs = {name: subparsers.add_parser(name, help=about, description=about) for name, (_, about) in VERBS.items()}
        for verb in verbs.values():
            verb.add_argument("--json", action="store_true", help="Print JSON.")
            # Django's own options belong before the verb, but people put them last.
            verb.add_argument("-v", "--verbosity", type=int, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
            for option in ("--settings", "--pythonpath"):
                verb.add_argument(option, default=argparse.SUPPRESS, help=argparse.SUPPRESS)
            for option in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
                verb.add_argument(option, action="store_true", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
        parser.add_argument("--skip-checks", action="store_true", help="Skip system checks.")
        for name in ("run", "pause", "resume", "unlock"):
            verbs[name].add_argument("names", nargs="*", metavar="NAME")
            verbs[name].add_argument("--all", action="store_true", help="Every task.")
        verbs["run"].add_argument("--due", action="store_true", help="Only what is due, for a system cron.")
        verbs["run"].add_argument("--budget", type=duration, metavar="TIME", help="Stop each batch after 90s, 5m...")
        verbs["run"].add_argument("--queue", action="store_true", help="Hand the runs to the queue's workers.")
        verbs["run"].add_argument("--dry-run", action="store_true", help="Show what would run, and change nothing.")
        verbs["run"].add_argument("--param", action="append", metavar="KEY=VALUE", help="A value for the task's form.")
        verbs["run"].add_argument("--yes", action="store_true", help="Approve large work, or repeat a one-off task.")
        verbs["status"].add_argument("name", nargs="?", metavar="NAME")
        for name in ("approve", "rewind", "cancel", "forget"):
            verbs[name].add_argument("names", nargs="+", metavar="NAME")
        verbs["rename"].add_argument("old", metavar="OLD")
        verbs["rename"].add_argument("new", metavar="NEW")
        for name in ("forget", "rename"):
            verbs[name].add_argument("--dry-run", action="store_true", help="Say what it would do, and change nothing.")
        verbs["retry"].add_argument("name", metavar="NAME")
        verbs["retry"].add_argument("keys", nargs="*", metavar="KEY", help="By default, all that are quarantined.")
        verbs["simulate"].add_argument("--rps", type=amount, required=True, metavar="N", help="Requests a second.")

    def run_from_argv(self, argv: list[str]) -> None:
        with pipes.ignoring_broken_pipes():
            self.stdout, self.stderr = OutputWrapper(sys.stdout), OutputWrapper(sys.stderr)
            self.stderr.style_func = self.style.ERROR
            super().run_from_argv(argv)

    def handle(self, *args: Any, **options: Any) -> None:
        found = [] if options["skip_checks"] else checks.run_checks(tags=["maintenance"])
        if errors := [str(message) for message in found if message.is_serious() and not message.is_silenced()]:
            raise usage("\n".join(["The maintenance settings are wrong:", *errors]))
        try:
            if options["verb"] not in ("rename", "forget", "simulate", "suggest"):
                former_names.carry_over_all()
            code = VERBS[options["verb"]][0](Terminal(self, options), options)
        except Held as error:
            raise CommandError(str(error), returncode=Exit.LOCKED) from None
        except (UnknownTask, Refused, InvalidParams) as error:
            raise usage(text.line(error, 4000)) from None
        except CannotList as error:
            raise CommandError(str(error)) from error
        except Error as error:
            cause = text.describe(error)
            if database.is_busy(error):
                raise CommandError(f"The database is busy ({cause}). Try again.", returncode=Exit.LOCKED) from error
            raise CommandError(f"{cause}. Is the database up, and has `python manage.py migrate` run?") from error
        if code and compat.from_command_line(self):
            sys.exit(code)  # The verb has already printed why.
        if code:
            raise CommandError(f"maintenance {options['verb']} ended with status {code:d}.", returncode=code)


def _argument(parser: values.Parser) -> values.Parser:
    def parse(given: str) -> Any:
        try:
            return parser(given)
        except ValueError as error:
            raise argparse.ArgumentTypeError(f"{given!r} {error}") from None

    return parse
