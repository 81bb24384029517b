"""The script that a new process starts with. It enters Django through the site's manage.py, if there is one.

It imports neither Django nor this package at the top, since manage.py may first load dotenv or a database driver.
"""

import atexit
import json
import os
import runpy
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

_LONGEST_START = 300


def main() -> None:
    site = json.loads(sys.argv[1])
    sys.path[:], sys.argv[:] = site["path"], [site["script"] or "manage.py", *sys.argv[2:]]
    os.environ["DJANGO_SETTINGS_MODULE"] = site["settings"]
    if site["pipe"] is None:
        _prepare_command()
        _enter(site)
        return
    _prepare_supervisor()
    try:
        _enter(site)
    except Exception as error:
        from multiprocessing.connection import Connection

        with suppress(OSError):
            Connection(site["pipe"]).send(("error", f"{type(error).__name__}: {error}"))
        raise


def _enter(site: dict[str, Any]) -> None:
    """Run manage.py, and take over at the moment when it hands its command line to Django."""
    from django.core import management

    execute = management.ManagementUtility.execute
    entered = False

    def execute_once(utility: management.ManagementUtility) -> None:
        nonlocal entered
        entered = True
        management.ManagementUtility.execute = execute  # type: ignore[method-assign]
        os.environ["DJANGO_SETTINGS_MODULE"] = site["settings"]  # manage.py may have set development settings.
        if site["pipe"] is None:
            execute(utility)
        else:
            import django

            django.setup()
            signal.alarm(0)
            resolve_name(f"maintenance.isolation.{site['role']}:main")(site["pipe"], **site["arguments"])

    management.ManagementUtility.execute = execute_once  # type: ignore[method-assign, assignment]
    if site["script"]:
        runpy.run_path(site["script"], run_name="__main__")
    if not entered:
        management.execute_from_command_line()


def interrupt_once(numbers: list[int], on_signal: Callable[[int], None]) -> None:
    """Turn the first of these signals into KeyboardInterrupt, so that `finally` blocks and exit handlers run.

    Later signals do not cut that clean-up short. `on_signal` is called for every signal.
    """
    interrupted = False

    def handle(number: int, frame: object) -> None:
        nonlocal interrupted
        first, interrupted = not interrupted, True
        on_signal(number)
        if first:
            raise KeyboardInterrupt

    def restore_in_fork() -> None:
        # A process pool expects SIGTERM to end its workers on the spot.
        for number in numbers:
            if signal.getsignal(number) is handle:
                signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)

    for number in numbers:
        signal.signal(number, handle)
    os.register_at_fork(after_in_child=restore_in_fork)


def _prepare_command() -> None:
    """Let a command clean up on SIGTERM. It then dies of that signal, so that it cannot pass for a success."""
    received: list[int] = []

    @atexit.register  # The first exit handler to be registered is the last to run.
    def die_if_terminated() -> None:
        if received:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    interrupt_once([signal.SIGTERM], received.append)


def _prepare_supervisor() -> None:
    # Servers and workers block or ignore signals, and a new process inherits that.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(_LONGEST_START)


if __name__ == "__main__":
    main()
