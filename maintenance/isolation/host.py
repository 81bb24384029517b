"""What it takes to start a process of this site on this host: its Python and its manage.py."""

import json
import os
import shutil
import sys
from pathlib import Path

from django.conf import settings

from maintenance import compat, text
from maintenance.rules.options import Task
from maintenance.store import database

INSIDE = "MAINTENANCE_ISOLATED"  # This variable is set in an isolated run, and in every process that it starts.
NO_SETTINGS = "A new process cannot load this site, which has no settings module."


def isolates(task: Task) -> bool:
    """Whether every run of the task is isolated, because it sets isolate=True."""
    return bool(task.isolate) and can_isolate()


def can_isolate() -> bool:
    """False without fork(), and under a test runner, where a new process would reach the real database."""
    return hasattr(os, "fork") and not compat.under_test()


def settings_module() -> str | None:
    return getattr(settings, "SETTINGS_MODULE", None)


def command_line(*words: str, pipe: int | None = None, role: str = "supervisor", **arguments: int | None) -> list[str]:
    """Like `python manage.py <words>`. With a pipe to report on, it calls main() in the module `role` instead."""
    site = {"path": list(map(str, sys.path)), "settings": settings_module(), "script": _manage_py()}
    entry = str(Path(__file__).with_name("entry.py"))
    call = {"pipe": pipe, "role": role, "arguments": arguments}
    return [_python(), "-P", "-u", entry, json.dumps({**site, **call}), *words]


def _python() -> str:
    """Under uWSGI and mod_wsgi, sys.executable is the server, or a Python that lacks the site's packages."""
    embedded = "uwsgi" in sys.modules or "mod_wsgi" in sys.modules
    if not embedded and Path(sys.executable or "").name.lower().startswith(("python", "pypy")):
        return sys.executable
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for each in (f"{sys.prefix}/bin/{name}", f"{sys.prefix}/bin/python", f"{sys.base_prefix}/bin/{name}", name):
        if found := shutil.which(each):
            return found
    raise FileNotFoundError(f"There is no {name} in {sys.prefix}/bin or on PATH.")


def _manage_py() -> str | None:
    """Find manage.py above the settings file. For a `src` layout, look one folder above the import path."""
    name = settings_module() or ""
    if not (file := getattr(sys.modules.get(name), "__file__", None)):
        return None
    depth = name.count(".") + (Path(file).stem == "__init__") + 1
    folders = Path(file).absolute().parents[: depth + 1]
    # It must have the same owner as the settings, since the last folder may be /tmp, where anyone can write.
    scripts = (folder / "manage.py" for folder in folders if (folder / "manage.py").is_file())
    return next((str(script) for script in scripts if script.stat().st_uid == os.stat(file).st_uid), None)


def site_key() -> str:
    """Tells the sites of one host apart, by the database that holds their state."""
    given = database.connection().settings_dict
    return text.digest(" ".join(str(given[key]) for key in ("HOST", "PORT", "NAME")))[:16]
