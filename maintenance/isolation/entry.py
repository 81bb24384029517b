"""The script that a new process starts with. It enters Django through the site's manage.py, if there is one.

It imports neither Django nor this package at the top, since manage.py may first load dotenv or a database driver.
"""

import json
import os
import runpy
import signal
import sys
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

_LONGEST_START = 300


def main() -> None:
    site = json.loads(sys.argv[1])
    sys.path[:], sys.argv[:] = site["path"], [site["script"] or "manage.py", *sys.argv[2:]]
    os.environ["DJANGO_SETTINGS_MODULE"] = site["settings"]
    if site["pipe"] is None:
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


def _prepare_supervisor() -> None:
    # Servers and workers block or ignore signals, and a new process inherits that.
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in (signal.SIGTERM, signal.SIGALRM, signal.SIGCHLD, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.alarm(_LONGEST_START)


if __name__ == "__main__":
    main()
