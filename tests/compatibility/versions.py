"""Processes of the depot site, each on one version of the package."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

RELEASES = {"0.1": "dc742f6", "0.2": "e7f68d4"}
HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Process:
    """Each function of `depot.actions` is a method, which runs in the process.

    `release` is the release that the site was written for, and so decides which tasks it declares.
    """

    def __init__(self, code, database, log, release="0.1", **settings):
        self.release, self._log = release, log
        self._settings = {"DATABASES": {"default": database}, "DEPOT_RELEASE": release, **settings}
        self._start(code)

    def _start(self, code):
        environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
            "PYTHONPATH": os.pathsep.join([str(code), str(HERE)]),
            "DJANGO_SETTINGS_MODULE": "depot.settings",
            "DEPOT_SETTINGS": json.dumps(self._settings),
        }
        with self._log.open("a") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            command = [sys.executable, "-m", "depot"]
            self._child = subprocess.Popen(command, env=environment, cwd=self._log.parent, text=True, **pipes)
        assert Path(self.location()).is_relative_to(code / "maintenance")

    def _stop(self):
        with self._child:
            self._child.kill()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._stop()

    def upgrade(self, **settings):
        """Stop the released code, start today's in its place, and migrate."""
        self._stop()
        self._settings |= settings
        self._start(ROOT)
        self.migrate()

    def __getattr__(self, action):
        if action.startswith("_"):
            raise AttributeError(action)
        return partial(self._call, action)

    def _call(self, action, *arguments, **keywords):
        print(json.dumps([action, arguments, keywords]), file=self._child.stdin, flush=True)
        line = self._child.stdout.readline()
        assert line, self._log.read_text()
        answer = json.loads(line)
        assert "error" not in answer, answer["error"]
        return answer["value"]
