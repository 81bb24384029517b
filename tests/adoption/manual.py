"""Reads the manual, and follows it in a site made by `startproject`.

A `python` block is added to the file that its first line names. Each line of an `sh` block is a command that must
succeed. In a `console` block, a command starts with "$ " and is followed by what it prints.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

from tests.adoption import terminal
from tests.support.processes import ROOT
from tests.support.servers import HOST, free_port

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
INSTALL = "pip install /path/to/django-random-cron"
RUNSERVER = "python manage.py runserver"

_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.M | re.S)


def blocks(page, language):
    return [block for kind, block in _BLOCK.findall(PAGES[page]) if kind == language]


def prose(page):
    return _BLOCK.sub("", PAGES[page])


def headings(page):
    return re.findall(r"^#+ (.*)", prose(page), re.M)


def anchor(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def commands(page):
    """The arguments of each `manage.py` line in an `sh` block."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [words[2:] for words in lines if words[:2] == ["python", "manage.py"]]


def run(*command, **how):
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


class Reader:
    """Follows the manual in an empty folder. With no `python`, it uses this one and the package in the checkout."""

    def __init__(self, folder: Path, python=None):
        self.folder, self.python = folder, python or sys.executable
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("DJANGO", "PYT"))}
        self.env["PATH"] = f"{Path(self.python).parent}{os.pathsep}{self.env['PATH']}"
        if not python:
            self.env["PYTHONPATH"] = str(ROOT)
        folder.mkdir()

    def add(self, name, source):
        path = self.folder / ("mysite" if name in ("settings.py", "urls.py") else "") / name
        with path.open("a") as file:
            file.write(f"\n{textwrap.dedent(source)}\n")

    def follow(self, page, only=None):
        """Add the page's examples to their files, and run nothing."""
        for block in blocks(page, "python"):
            if only in (None, _file_of(block)):
                self.add(_file_of(block), block)

    def read(self, page):
        """Follow the page from top to bottom. Each command is yielded first, so that a test can prepare for it.

        The test itself stands in for installing the package, for `runserver` and for the Makefile.
        """
        for kind, block in _BLOCK.findall(PAGES[page]):
            if kind == "python":
                self.add(_file_of(block), block)
            for command, shown in _commands_of(kind, block):
                yield command
                if command not in (INSTALL, RUNSERVER) and not command.startswith("make "):
                    self.type(command, shown)

    def type(self, command, shown):
        code, printed = terminal.typed(command, cwd=self.folder, env=self.env)
        assert code == 0 if shown is None else terminal.matches(shown, printed), f"$ {command}\n{printed}"

    @contextmanager
    def serving(self):
        """Yield the port of `runserver`, and the file that holds what it prints."""
        port, log = free_port(), self.folder / "runserver.log"
        command = [self.python, "-u", "manage.py", "runserver", "--noreload", f"{HOST}:{port}"]
        with (
            log.open("w") as file,
            subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=file, stderr=file) as server,
        ):
            try:
                yield port, log
            finally:
                server.terminate()

    def run(self, *arguments):
        done = run(self.python, *arguments, cwd=self.folder, env=self.env, timeout=200)
        return done.stdout + done.stderr

    def manage(self, *arguments):
        return self.run("manage.py", *arguments)


class FreshSite(Reader):
    """A reader who already has a project, with an empty app named `shop`."""

    def __init__(self, folder: Path, python=None):
        super().__init__(folder, python)
        self.run("-m", "django", "startproject", "mysite", ".")
        (folder / "shop").mkdir()
        self.add("shop/__init__.py", "")
        self.add("settings.py", 'INSTALLED_APPS += ["shop"]')


def _file_of(block):
    named = re.match(r"# ([\w/]+\.py)", block)
    assert named, f"An example does not start with the name of its file:\n{block}"
    return named[1]


def _commands_of(kind, block):
    """Each command with the output that is shown for it. That is None in an `sh` block."""
    if kind == "sh":
        return [(line, None) for line in block.splitlines()]
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M) if kind == "console" else []
