"""A run that holds its lock, in another process, for as long as a test wants."""

import time

from maintenance import run_now, task
from tests.support import tables
from tests.support.servers import wait_for
from tests.support.shortcuts import ending


def declare_held(site, before=lambda run: None, after=lambda run: None, **options):
    """A task whose nth run lasts until the test releases it."""

    @task(name="job", cooldown=options.pop("cooldown", 0), **options)
    def job(run):
        number = len(site.journal.read("start")) + 1
        before(run)
        site.journal.write("start")
        wait_for(lambda: number in site.journal.values("release"), 60)
        after(run)

    tables.create_state("job")


def hold(site):
    count = len(site.journal.read("start"))
    holder = site.fork(lambda: ending(run_now("job")))
    site.journal.wait("start", count + 1)
    return holder


def refused_for(seconds):
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        assert ending(run_now("job")) == "skipped/locked"
        time.sleep(0.05)
