"""Plays one release's side of `cost`: for each line of input, it prints the CPU seconds that a run takes."""

import sys
import threading
import time

import django
from django.core.management import call_command
from django.core.signals import request_finished
from django.test import RequestFactory

RUNS = 40


def main():
    django.setup()
    call_command("migrate", "maintenance", verbosity=0)
    from maintenance import signals, task
    from maintenance.middleware import MaintenanceMiddleware

    task(name="empty", probability=1, cooldown=0)(lambda: None)
    middleware, request = MaintenanceMiddleware(lambda request: None), RequestFactory().get("/")
    ended, results = threading.Semaphore(0), []

    def count(name, result, **kwargs):
        if name == "empty":
            results.append(result.status)
            ended.release()

    signals.run_finished.connect(count)
    for _ in sys.stdin:
        results.clear()
        began = time.process_time()
        give_up = time.monotonic() + 120
        while len(results) < RUNS:
            assert time.monotonic() < give_up, "the task does not run"
            middleware(request)
            request_finished.send(None)
            ended.acquire(timeout=0.2)
            time.sleep(0.01)  # for the lock's release, and so that each run wakes an idle process, as on a site
        assert set(results) == {"succeeded"}, results
        print((time.process_time() - began) / len(results), flush=True)


if __name__ == "__main__":
    main()
