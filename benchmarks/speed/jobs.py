"""What a task with 10,000 jobs costs a web process, beside a task with one. Each side has a process of its own."""

import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import median

from django.apps import apps
from django.db import connection
from django.test import RequestFactory
from django.test.utils import CaptureQueriesContext

from benchmarks.speed import losing
from benchmarks.speed.compare import alternate, report
from benchmarks.speed.models import Tenant
from maintenance import nudge, task
from maintenance.middleware import MaintenanceMiddleware
from maintenance.models import Control, Run, TaskState
from tests.support.internals import trigger

MANY = int(os.environ.get("BENCH_JOBS", 10_000))


def peak_memory():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def web_process(count):
    """Prints what it cost to lose requests while the jobs are stored, and then to serve them and watch over them."""
    task(name="tenants", probability=1e-12, cooldown=0, for_each=lambda: range(count))(lambda: 1)
    request, ours = RequestFactory().get("/"), MaintenanceMiddleware(losing.view)
    losing.time_sync(ours, request)
    time.sleep(1.5)  # the first look
    sides = {"ours": ours, "theirs": losing.pass_through(losing.view)}
    seen = alternate({name: partial(losing.time_sync, each, request) for name, each in sides.items()}, 100)
    figures = {"losing": median(seen["ours"]) / median(seen["theirs"]), "idle": peak_memory()}
    nudge("tenants")
    assert trigger("tenants", budget=1).processed
    trigger("maintenance.watchdog", won=True)
    print(json.dumps(figures | {"working": peak_memory()}))


def forget_jobs():
    for model, column in ((Control, "name"), (TaskState, "name"), (Run, "task")):
        model.objects.filter(**{f"{column}__startswith": "tenants"}).delete()


def in_a_process(count):
    forget_jobs()
    for call in ("store_jobs", "web_process"):
        source = f"import django; django.setup(); from benchmarks.speed import jobs; jobs.{call}({count})"
        said = subprocess.run([sys.executable, "-c", source], stdout=subprocess.PIPE, check=True).stdout
    assert Control.objects.filter(parent="tenants").count() == count
    return json.loads(said)


def store_jobs(count):
    """With none of them due, so that the requests have nothing to do but lose."""
    task(name="tenants", cooldown=0, for_each=lambda: range(count))(lambda: 1)
    nudge("tenants")
    trigger("tenants", "schedule", budget=1e-9)
    TaskState.objects.filter(name__startswith="tenants/").update(nudges_served=1)
    Control.objects.filter(parent="tenants").update(ready_at=None)


def next_job(count):
    """The queries that pick and run one job, and the seconds that they take."""
    name = f"tenants{count}"
    task(name=name, for_each=lambda: range(count))(lambda: 1)
    nudge(name)
    trigger(name, "schedule", budget=1e-9)
    connection.cursor().execute("ANALYZE")

    def one():
        began = time.perf_counter()
        with CaptureQueriesContext(connection) as seen:
            assert trigger(name, "schedule", budget=1e-9).processed == 1
        return len(seen), time.perf_counter() - began

    return one


def history():
    """Rounds over twice as many tenants, each followed by one automatic run of the watchdog."""
    Tenant.objects.bulk_create(Tenant() for _ in range(2 * MANY))
    # Each job confirms its subject. In a QuerySet that is one look-up, while any other iterable is searched.
    task(name="tenants", cooldown=0, for_each=lambda: Tenant.objects.all())(lambda: 1)
    sizes = []
    for _ in range(2):
        nudge("tenants")
        assert trigger("tenants", "schedule").processed == 2 * MANY
        assert trigger("maintenance.watchdog", "schedule", won=True).status != "skipped"
        sizes.append(sum(model.objects.count() for model in apps.get_app_config("maintenance").get_models()))
    label = f"rows in the package's tables, after two rounds of {2 * MANY:,} tenants / after one"
    report(label, sizes[-1:], sizes[:1], at_most=1, note=f"{sizes[-1]:,}, of which {Run.objects.count():,} are runs")
    forget_jobs()


def measure():
    seen = alternate({"many": partial(in_a_process, MANY), "one": partial(in_a_process, 1)}, 3)
    for key, label in (
        ("losing", f"losing request, {MANY:,} jobs / one"),
        ("idle", "  that web process's peak memory"),
        ("working", "  once it has made them due, served some and run the watchdog"),
    ):
        report(label, *([each[key] for each in seen[side]] for side in ("many", "one")), at_most=1.1)
    seen = alternate({"many": next_job(MANY), "few": next_job(100)}, 50)
    (queries, seconds), (queries_of_few, seconds_of_few) = (zip(*seen[side], strict=True) for side in ("many", "few"))
    label = f"queries to pick and run the next job, {MANY:,} jobs / 100"
    report(label, queries, queries_of_few, at_most=1, note=f"{median(queries):.0f}")
    report("  their time", seconds, seconds_of_few)
    forget_jobs()
