"""Reads the manual, and follows it in a site made by `startproject`."""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

from tests.support.processes import ROOT

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGES[page], re.M | re.S)


def commands(page):
    """The arguments of each `manage.py` line."""
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    return [words[2:] for words in lines if words[:2] == ["python", "manage.py"]]


def run(*command, **how):
    done = subprocess.run(command, capture_output=True, text=True, **how)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


class FreshSite:
    """With no `python`, it uses this one and the package in the checkout."""

    def __init__(self, folder: Path, python=None):
        self.folder, self.python = folder, python or sys.executable
        self.env = {key: value for key, value in os.environ.items() if not key.startswith(("DJANGO", "PYT"))}
        if not python:
            self.env["PYTHONPATH"] = str(ROOT)
        folder.mkdir()
        self.run("-m", "django", "startproject", "mysite", ".")
        (folder / "shop").mkdir()
        self.add("shop/__init__.py", "")
        self.add("settings.py", 'INSTALLED_APPS += ["shop"]')

    def add(self, name, source):
        with (self.folder / ("mysite" if name in ("settings.py", "urls.py") else "") / name).open("a") as file:
            file.write(f"\n{textwrap.dedent(source)}\n")

    def follow(self, page, only=None):
        for block in blocks(page, "python"):
            named = re.match(r"# ([\w/]+\.py)", block)
            assert named, f"An example in {page} does not start with the name of its file:\n{block}"
            if only in (None, named[1]):
                self.add(named[1], block)

    def run(self, *arguments):
        done = run(self.python, *arguments, cwd=self.folder, env=self.env, timeout=200)
        return done.stdout + done.stderr

    def manage(self, *arguments):
        return self.run("manage.py", *arguments)
