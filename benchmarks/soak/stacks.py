"""The ways in which the site can be hosted."""

import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.soak import terms

WORKERS = 2
_WSGI = "django.core.wsgi:get_wsgi_application()"


@dataclass(frozen=True)
class Stack:
    name: str
    database: str
    server: str
    pool: bool = False

    @property
    def lone(self):
        """A file for a database, and no Redis or cluster."""
        return self.database == "sqlite"

    @property
    def tasks(self):
        """Those that are due again and again, with each tenant's job under its own name."""
        return tuple(task for task in terms.TASKS if not (self.lone and task in terms.ON_CLUSTER))

    @property
    def writes(self):
        return [(task, action) for task, action in terms.WRITES if task in (*self.tasks, terms.BACKFILLS)]

    def serve(self, listener):
        """The web server's command line, for a socket that is listening already."""
        if self.server == "gunicorn":
            options = ["--preload", "--no-control-socket", "--log-level=warning", f"--bind=fd://{listener}", _WSGI]
        elif self.server == "uvicorn":
            options = ["--log-level=warning", f"--fd={listener}", "--factory", "django.core.asgi:get_asgi_application"]
            options += ["--lifespan=off"]
        else:
            options = ["--master", "--need-app", "--disable-logging", f"--home={sys.prefix}", f"--module={_WSGI}"]
            options += ["--hook-master-start=unix_signal:15 gracefully_kill_them_all", f"--http-socket=fd://{listener}"]
        module = "benchmarks.soak.site.uvicorn_main" if self.server == "uvicorn" else self.server
        program = [Path(sys.prefix, "bin/uwsgi")] if self.server == "uwsgi" else [sys.executable, "-m", module]
        return [*program, f"--workers={WORKERS}", *options]


STACKS = {
    stack.name: stack
    for stack in (
        Stack("postgresql", "postgresql", "gunicorn"),
        Stack("pool", "postgresql", "uvicorn", pool=True),
        Stack("mysql", "mysql", "uwsgi"),
        Stack("sqlite", "sqlite", "gunicorn"),
    )
}
