"""Each of the admin's lists on a large site, beside the same list with one page of rows."""

import os
import time
from functools import partial
from statistics import median

from django.contrib.auth.models import User
from django.db.models import F
from django.test import Client, override_settings

from benchmarks.speed.batches import sql
from benchmarks.speed.compare import alternate, report, rounds, timed
from maintenance import run_now, task
from maintenance.declare import registry
from maintenance.models import Alert, Control, FailedItem, Run, TaskState
from maintenance.store import verdicts

SHARE = float(os.environ.get("BENCH_ADMIN_SHARE", 1))  # of the full size, to try the measure quickly
LARGE = {"jobs": 10_000, "runs": 1_000_000, "items": 100_000, "alerts": 1000}
PAGE = 50
LOADS = 5 if SHARE >= 1 else 1
NOW = time.time()
LISTS = {
    "tasks": "taskstate/",
    "a task's jobs": "taskstate/tenants/change/",
    "runs": "run/",
    "failed runs": "run/?status=failed",
    "runs of two hours": "run/?from={}&to={}".format(
        *(time.strftime("%Y-%m-%dT%H:%MZ", time.gmtime(NOW - ago)) for ago in (7200, -60))
    ),
    "failed items": "faileditem/",
    "alerts": "alert/",
}


@override_settings(MAINTENANCE={"MODE": "off"})
def measure():
    client = Client()
    client.force_login(User.objects.create_superuser("admin"))
    task(name="tenants", for_each=lambda: ["first"])(lambda run: run.notify("key", "A notice.") or 1)
    run_now("tenants")
    run_now("maintenance.watchdog")
    FailedItem.objects.create(task="tenants/first", key="1", first_failed=NOW, last_failed=NOW, error="ValueError")
    sizes = {name: max(int(count * SHARE), PAGE) for name, count in LARGE.items()}
    fill("large", **sizes)
    fill("small", **dict.fromkeys(LARGE, PAGE))
    for schema in ("large", "small"):
        # The copied verdicts know nothing of the failed items, so they are renewed, as the watchdog would do.
        sql(f"SET search_path TO {schema}, public")
        Control.objects.update(revision=F("revision") + 1)
        verdicts.renew(registry.get("tenants"))
    sql("VACUUM ANALYZE")

    def load(page):
        response = client.get(f"/admin/maintenance/{page}")
        assert response.status_code == 200 and b"tenants" in response.content.partition(b'id="result_list"')[2]

    def on(schema, page):
        sql(f"SET search_path TO {schema}, public")
        return median(timed(partial(load, page)) for _ in range(LOADS))

    print("The admin with {jobs:,} jobs, {runs:,} runs, {items:,} failed items and {alerts:,} alerts:".format(**sizes))
    turns = rounds(7, short=2) if SHARE >= 1 else 1
    for label, page in LISTS.items():
        seen = alternate({schema: partial(on, schema, page) for schema in ("large", "small")}, turns)
        note = f"{median(seen['large']) * 1000:.0f} ms"
        report(f"  {label} / with one page of rows", seen["large"], seen["small"], at_most=2, note=note)
    sql("RESET search_path", "DROP SCHEMA large, small CASCADE")


def fill(schema, jobs, runs, items, alerts):
    """A schema with its own tables, whose rows are copies of those that the real run left."""
    sql(f"CREATE SCHEMA {schema}")
    job = f"'tenants/' || (n % {jobs})"

    def copy(model, count, **given):
        table, fields = model._meta.db_table, model._meta.fields
        columns = ", ".join(given.get(field.column, f'"{field.column}"') for field in fields)
        names, named_by = ", ".join(f'"{field.column}"' for field in fields), "name" if "name" in given else "task"
        first = f"(SELECT * FROM public.{table} WHERE {named_by} = 'tenants/first' LIMIT 1) first"
        sql(
            f"CREATE TABLE {schema}.{table} (LIKE public.{table} INCLUDING ALL)",
            f"INSERT INTO {schema}.{table} ({names}) SELECT {columns} FROM {first}, generate_series(1, {count}) n",
        )
        if named_by == "name":
            sql(f"INSERT INTO {schema}.{table} SELECT * FROM public.{table} WHERE name NOT LIKE 'tenants/%'")

    copy(Control, jobs, name=job)
    copy(TaskState, jobs, name=job, key=f"n % {jobs}", last_run="last_run - n", last_success="last_success - n")
    # The newest page has failed, as has one in a hundred before it, so that every list has a full page at both sizes.
    status = f"CASE WHEN n > {runs - PAGE} OR n % 100 = 0 THEN 'failed' ELSE 'succeeded' END"
    copy(Run, runs, id="n", task=job, started=f"{NOW} - 2 * ({runs} - n)", status=status, host="'web-' || n % 8")
    retry_at = f"CASE WHEN n % 10 > 0 THEN {NOW + 86400} END"
    copy(FailedItem, items, id="n", task=job, digest="n", key="n", last_failed=f"{NOW - items} + n", retry_at=retry_at)
    copy(Alert, alerts, id="n", task=job)
