"""Real processes that share the test's database: forks of the test, servers, clusters and commands."""

import json
import os
import runpy
import signal
import subprocess
import sys
import textwrap
import time
import traceback
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

from django.conf import settings
from django.db import connections

from tests.support.servers import HOST, free_port, wait_for

ROOT = Path(__file__).resolve().parents[2]
PRELUDE = """\
import os, signal, time
from django.db import connection, transaction
from django.db.models import F
from maintenance import *
from tests.site.shop.models import *
from tests.support.processes import Journal
journal = Journal({path!r})
"""
SHARED = ("MAINTENANCE", "CACHES", "Q_CLUSTER", "USE_TZ", "TIME_ZONE", "INSTALLED_APPS")


class Journal:
    """An append-only file through which processes tell the test what they did."""

    def __init__(self, path):
        self.path = Path(path)

    def write(self, event, value=None):
        with self.path.open("a") as file:
            file.write(json.dumps({"event": event, "value": value, "pid": os.getpid(), "at": time.time()}) + "\n")

    def read(self, *events):
        lines = self.path.read_text().split("\n")[:-1] if self.path.exists() else []
        return [entry for entry in map(json.loads, lines) if not events or entry["event"] in events]

    def values(self, event):
        return [entry["value"] for entry in self.read(event)]

    def wait(self, event, count=1, timeout=30):
        wait_for(lambda: len(self.read(event)) >= count, timeout, f"{count} of {event!r}")
        return self.read(event)


class Fork:
    """A child of the test process, which has the test's tasks."""

    def __init__(self, action, path):
        self._answers = Journal(path)
        self._status = None
        connections.close_all()
        self.pid = os.fork()
        if not self.pid:
            try:
                self._answers.write("returned", action())
            except BaseException:
                self._answers.write("raised", traceback.format_exc())
            finally:
                os._exit(0)

    @property
    def ended(self):
        if self._status is None and (found := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = found[1]
        return self._status is not None

    def result(self):
        """What the action returned, or None if the process died."""
        wait_for(lambda: self.ended, 60, "a forked process to end")
        assert not self._answers.read("raised"), self._answers.values("raised")[0]
        return next(iter(self._answers.values("returned")), None)

    def signal(self, which):
        if not self.ended:
            os.kill(self.pid, which)

    def kill(self):
        self.signal(signal.SIGKILL)
        wait_for(lambda: self.ended)


class Site:
    """Starts processes with the test's settings, and stops them when the test ends."""

    def __init__(self, folder):
        self.folder = folder
        self.journal = Journal(folder / "journal")
        self.settings = {}
        self._forks, self._children = [], []

    def tasks(self, source):
        """Declare tasks here, and in every process started from now on."""
        path = self.folder / "site_tasks.py"
        path.write_text(PRELUDE.format(path=str(self.journal.path)) + textwrap.dedent(source))
        runpy.run_path(str(path), run_name="site_tasks")

    def fork(self, action):
        self._forks.append(Fork(action, self.folder / f"fork-{len(self._forks)}"))
        return self._forks[-1]

    def environment(self):
        shared = {name: getattr(settings, name) for name in SHARED if hasattr(settings, name)}
        databases = {alias: dict(connections[alias].settings_dict) for alias in connections}
        return {
            **os.environ,
            "DJANGO_SETTINGS_MODULE": "tests.site.settings",
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(self.folder)]),
            "TEST_SITE": json.dumps({**shared, "DATABASES": databases, **self.settings}),
            "TEST_TASKS": "site_tasks" if (self.folder / "site_tasks.py").exists() else "",
        }

    def manage(self, *arguments):
        command = [sys.executable, "-m", "django", *arguments]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True, timeout=90)

    def start(self, *arguments, **env):
        """Start `python -m ...`. Its output goes to `self.log`."""
        with (self.folder / "log").open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                env=self.environment() | env,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._children.append(child)
        return child

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def serve(self, server="gunicorn", workers=1, options=("--preload",)):
        self.port = free_port()
        if server == "gunicorn":
            arguments = [
                *options,
                "--no-control-socket",
                "-b",
                f"{HOST}:{self.port}",
                "django.core.wsgi:get_wsgi_application()",
            ]
        else:
            arguments = [
                "--host",
                HOST,
                "--port",
                str(self.port),
                "--no-access-log",
                "--factory",
                "django.core.asgi:get_asgi_application",
            ]
        child = self.start(server, "--workers", str(workers), *arguments)

        def ready():
            assert child.poll() is None, self.log
            with suppress(OSError):
                return self.get("/static/ready")

        wait_for(ready, 60, server)
        return child

    def get(self, path="/"):
        with closing(HTTPConnection(HOST, self.port, timeout=20)) as connection:
            connection.request("GET", path)
            response = connection.getresponse()
            body = response.read().decode()
        assert response.status == 200, body
        return body

    def visit_until(self, condition, timeout=40):
        return wait_for(lambda: self.get() and condition(), timeout, condition)

    def close(self):
        for fork in self._forks:
            fork.kill()
        for child in self._children:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
