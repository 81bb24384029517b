"""Processes of the depot site, each on one version of the package."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.adoption.manual import run

RELEASE = "dc742f6"
HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Process:
    """Each function of `depot.actions` is a method, which runs in the process."""

    def __init__(self, code, database, log):
        self._log = log
        self._environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
            "PYTHONPATH": os.pathsep.join([str(code), str(HERE)]),
            "DJANGO_SETTINGS_MODULE": "depot.settings",
            "DEPOT_DATABASE": json.dumps(database),
        }
        self._start()

    def _start(self):
        with self._log.open("a") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            command = [sys.executable, "-m", "depot"]
            self._child = subprocess.Popen(command, env=self._environment, cwd=self._log.parent, text=True, **pipes)

    def _stop(self):
        with self._child:
            self._child.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stop()

    def restart(self):
        self._stop()
        self._start()

    def manage(self, *arguments):
        """As `python manage.py` would: in a new process of this version."""
        run(sys.executable, "-m", "django", *arguments, env=self._environment, cwd=self._log.parent)

    def __getattr__(self, action):
        if action.startswith("_"):
            raise AttributeError(action)
        return partial(self._call, action)

    def send(self, action, *arguments, **keywords):
        print(json.dumps([action, arguments, keywords]), file=self._child.stdin, flush=True)

    def receive(self):
        line = self._child.stdout.readline()
        assert line, self._log.read_text()
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["value"]

    def _call(self, action, *arguments, **keywords):
        self.send(action, *arguments, **keywords)
        return self.receive()
