"""Plays one side of `cost`: for each line of input, it prints the CPU seconds that a run takes."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import django
from django.core.cache import cache
from django.core.management import call_command
from django.core.signals import request_finished
from django.db import close_old_connections
from django.test import RequestFactory

RUNS = 40


def ours(ended):
    """Returns a function that plays a request which wins the task. `ended` is told whether each run succeeded."""
    from maintenance import signals, task
    from maintenance.middleware import MaintenanceMiddleware

    task(name="empty", probability=1, cooldown=0)(lambda: None)
    middleware, request = MaintenanceMiddleware(lambda request: None), RequestFactory().get("/")

    def count(name, result, **kwargs):
        if name == "empty":
            ended(result.status == "succeeded")

    signals.run_finished.connect(count, weak=False)
    return lambda: middleware(request)


def theirs(ended):
    """The same for a job on a thread, which takes a Redis lock, claims a row, frees both and records its run."""
    from benchmarks.speed.models import Bookmark, Row

    claim, pool = Bookmark.objects.filter(pk=Bookmark.objects.create().pk), ThreadPoolExecutor(1)

    def job():
        held = cache.add("lock", 1, 60) and claim.filter(position=0).update(position=1)
        claim.update(position=0)
        Row.objects.create(label="succeeded")
        cache.delete("lock")
        close_old_connections()
        ended(bool(held))

    return lambda: pool.submit(job)


def main():
    django.setup()
    call_command("migrate", run_syncdb=True, verbosity=0)
    a_run_ended, results = threading.Semaphore(0), []

    def ended(succeeded):
        results.append(succeeded)
        a_run_ended.release()

    request = {"ours": ours, "theirs": theirs}[sys.argv[1]](ended)
    for _ in sys.stdin:
        results.clear()
        began = time.process_time()
        give_up = time.monotonic() + 120
        while len(results) < RUNS:
            assert time.monotonic() < give_up, "the task does not run"
            request()
            request_finished.send(None)
            a_run_ended.acquire(timeout=0.2)
            time.sleep(0.01)  # for the lock's release, and so that each run wakes an idle process, as on a site
        assert all(results), results
        print((time.process_time() - began) / len(results), flush=True)


if __name__ == "__main__":
    main()
