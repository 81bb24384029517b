"""Tasks whose good jobs lie behind a hung call or a stretch of bad rows. The faults plant the jobs."""

import os
import time
from contextlib import suppress
from pathlib import Path

from django.db.models import F

from benchmarks.soak import terms
from benchmarks.soak.site import witness
from benchmarks.soak.site.models import Job, Row
from maintenance import Batch, task

FOLDER = Path(os.environ["SOAK_FOLDER"])
OPTIONS = {"probability": 0.2, "at_least_every": 1, "cooldown": 1, "lease": terms.LEASE}


def do(job):
    """All of a task's jobs write one row, so none is done while a hung call keeps its row lock."""
    Row.objects.filter(task=job.task).update(number=F("number") + 1)
    Job.objects.filter(pk=job.pk).update(done=F("done") + 1, done_at=time.monotonic())
    witness.step()


def calms_over():
    return (FOLDER / "calms").stat().st_size


def hang(job):
    """Until the next calm is over, so only the package can get the work past it. Then it tries to commit."""
    calms, began = calms_over(), time.monotonic()
    witness.hang(job.pk)
    while calms_over() == calms or time.monotonic() < began + 2 * terms.TIMEOUT:
        time.sleep(0.2)


@task(name="hung_function", atomic=True, timeout=terms.TIMEOUT, **OPTIONS)
def hung_function():
    """Hangs twice in a storm at most, since a process does not start a function that still hangs in it."""
    jobs = list(Job.objects.filter(task="hung_function", done=0).order_by("pk"))
    for job in jobs:
        do(job)
        with suppress(FileExistsError):
            (FOLDER / f"hung-{calms_over()}-{job.pk % 2}").touch(exist_ok=False)
            hang(job)
    return len(jobs)


class Jobs:
    name = ""
    max_attempts = 2
    retry_delay = 0.5

    def items(self):
        return Job.objects.filter(task=self.name, done=0)

    def process(self, job):
        do(job)
        if job.kind == "hung":
            hang(job)
        elif job.kind == "bad":
            raise ValueError("a bad row")


@task(name="hung_items", timeout=terms.TIMEOUT, **OPTIONS)
class HungItems(Jobs, Batch):
    name = "hung_items"


@task(name="bad_rows", **OPTIONS)
class BadRows(Jobs, Batch):
    name = "bad_rows"
    retry_delay = 60 * terms.BACK_OFF_SCALE  # the default, on the scale of the limit that it is held to
