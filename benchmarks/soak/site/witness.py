"""Writes runs, steps and alerts to the journal."""

import logging
import os
import time
import uuid
from contextvars import ContextVar
from pathlib import Path

from benchmarks.soak import journal, terms
from maintenance.rules import labels

_run = ContextVar("run", default="")
# When the process that loaded the site was launched. An isolated run is a fork of a process that was launched for it.
_LAUNCHED = int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")


def began(name, trigger, **kwargs):
    _run.set(uuid.uuid4().hex[:16])
    task = terms.SPLIT if name.startswith(terms.SPLIT) else name  # whichever of its runners
    start_up = time.clock_gettime(time.CLOCK_BOOTTIME) - _LAUNCHED if task == terms.ISOLATED else 0.0
    journal.write("began", run=_run.get(), task=task, trigger=trigger, start_up=start_up)


def step(**details):
    journal.write("step", run=_run.get(), **details)


def hang(job):
    journal.write("hang", run=_run.get(), job=job)


def pass_end():
    """Returns a number by which a receipt names this run."""
    number = uuid.uuid4().int % 2**31
    journal.write("pass_end", run=_run.get(), number=number)
    return number


def ended(result, **kwargs):
    journal.write("ended", run=_run.get(), ending=f"{result.status}/{result.reason}")


def alert(alert):
    journal.write("alert", id=alert.pk, task=alert.task, kind=alert.kind, label=labels.of(alert.kind), text=alert.text)


class Timed(logging.Formatter):
    """Puts the log on the journal's clock."""

    def format(self, record):
        return f"{time.monotonic():.2f} {record.process} {super().format(record)}"
