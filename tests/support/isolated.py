"""For tests of isolated runs, which must start in a process that is not under a test runner."""

import json
import os
import signal
import textwrap
from contextlib import suppress
from pathlib import Path

from maintenance.models import Alert

PRELUDE = """\
import asyncio, ctypes, subprocess, sys
from django.core.cache import cache
from maintenance.contrib import run_command

def began():
    journal.write("began", {"supervisor": os.getppid(), "nice": os.nice(0), "python": sys.executable})

def until(event):
    while not journal.read(event):
        time.sleep(0.02)

def where():
    if "MAINTENANCE_ISOLATED" in os.environ:
        began()
    journal.write("ran", "own" if "MAINTENANCE_ISOLATED" in os.environ else "web")

def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass

def burn_until(event):
    while not journal.read(event):
        burn(0.02)

def hold_the_gil(seconds):
    ctypes.PyDLL(None).sleep(seconds)
"""


def declare(site, source):
    site.tasks(PRELUDE + textwrap.dedent(source))


def run(site, name):
    done = site.manage("maintenance", "run", name, "--json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)[0]


def places(site, count):
    """Send requests until that many runs have called where(), and say where each was."""
    site.visit_until(lambda: len(site.journal.read("ran")) >= count, 60)
    return site.journal.values("ran")[:count]


def notices():
    return list(Alert.objects.filter(kind="notice").order_by("id").values_list("text", flat=True))


def alive(pid):
    """Whether it runs. A zombie does not."""
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def exists(pid):
    return Path(f"/proc/{pid}").exists()


def kill(pid, which=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.kill(pid, which)
