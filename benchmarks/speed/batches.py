"""The batch loop beside hand-written loops and django-maintenance-tasks. Ratios are speeds: more is better."""

import time
from functools import partial
from itertools import chain
from statistics import median

from django.apps import apps
from django.core.management import call_command
from django.db import connection, transaction

from benchmarks.speed import loops
from benchmarks.speed.compare import alternate, report, rounds, timed
from benchmarks.speed.maintenance_tasks import AllRows, write
from benchmarks.speed.models import Row
from maintenance import run_now, task
from maintenance.contrib import clear_sessions


@task(name="scan")
class Scan(AllRows):
    def process_page(self, rows):
        read(rows)


@task(name="by_page")
class ByPage(AllRows):
    def process_page(self, rows):
        for row in rows:
            write(row)


@task(name="by_item")
class ByItem(AllRows):
    def process(self, row):
        write(row)


clear_sessions()


def read(rows):
    return sum(row.value for row in rows)


def sql(*statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def fill(count):
    rows = f"SELECT 'row number ' || n, 0 FROM generate_series(1, {count}) n"
    sql("TRUNCATE speed_row", f"INSERT INTO speed_row (label, value) {rows}", "VACUUM ANALYZE speed_row")


def run(name, count):
    result = run_now(name)
    assert (result.reason, result.processed) == ("drained", count), result


def peer(name, count):
    from maintenance_tasks import runner

    started = runner.start(f"benchmarks.speed.maintenance_tasks.{name}")
    started.refresh_from_db()
    assert started.status == "succeeded", started.status


def compare(label, count, turns, theirs, ours, peer_task, at_least=None, protected=()):
    """`protected` has the label, the function and the target of each further loop, which keeps visitors' writes."""
    actions = {"theirs": theirs, "ours": partial(run, ours, count)} | {name: loop for name, loop, _ in protected}
    if peer_task and apps.is_installed("maintenance_tasks"):
        actions["peer"] = partial(peer, peer_task, count)
    seen = alternate(
        {name: lambda action=action: (fill(count), timed(action))[1] for name, action in actions.items()}, turns
    )
    for name, _, target in protected:
        report(name, seen[name], seen["ours"], at_least=target)
    report(label, seen["theirs"], seen["ours"], at_least=at_least, note=f"{count / median(seen['ours']):,.0f} rows/s")
    if "peer" in seen:
        report("  django-maintenance-tasks, likewise", seen["theirs"], seen["peer"])
    elif peer_task:
        print("  django-maintenance-tasks is not installed: it needs Python 3.12 and Django 6")


def writes():
    protected = [("process_page / a loop that locks and compares each page", loops.protected_pages, 0.9)]
    label, turns = "process_page / an unprotected loop in one transaction", rounds(9, short=5)
    compare(label, 5000, turns, loops.in_one_transaction, "by_page", "PeerWrite", protected=protected)
    protected = [
        ("process / a loop that reads again, locks and compares each row", loops.protected_rows, 1.05),
        ("  the same, if that has both reads written in SQL", loops.protected_rows_in_sql, None),
    ]
    label, turns = "process / an unprotected loop committing row and cursor", rounds(31, short=11)
    compare(label, 1000, turns, loops.committing_row_and_cursor, "by_item", None, protected=protected)


def scan():
    compare(
        "read-only scan / QuerySet.iterator()",
        100_000,
        rounds(15, short=7),
        lambda: read(Row.objects.iterator()),
        "scan",
        "PeerScan",
        0.75,
    )


def sessions(expired=500_000):
    transactions = []  # a list for each round

    def stopwatch(execute, statement, *arguments):
        if connection.in_atomic_block and not connection.run_on_commit:
            began = time.perf_counter()
            connection.on_commit(lambda: transactions[-1].append(time.perf_counter() - began))
        return execute(statement, *arguments)

    def ours():
        transactions.append([])
        with connection.execute_wrapper(stopwatch):
            run("sessions.clear_expired", expired)

    def on_a_full_table(action):
        when = f"now() + CASE WHEN n <= {expired} THEN -1 ELSE 1 END * interval '1 day' + n * interval '1 ms'"
        rows = f"SELECT md5(n::text), repeat('x', 200), {when} FROM generate_series(1, {expired + expired // 10}) n"
        sql(
            "TRUNCATE django_session",
            f"INSERT INTO django_session {rows}",
            "VACUUM ANALYZE django_session",
            "CHECKPOINT",
        )
        return timed(action)

    def theirs_without_waiting_for_the_disk():
        with transaction.atomic():
            sql("SET LOCAL synchronous_commit = off")
            call_command("clearsessions")

    seen = alternate(
        {
            "ours": partial(on_a_full_table, ours),
            "no wait": partial(on_a_full_table, theirs_without_waiting_for_the_disk),
            "theirs": partial(on_a_full_table, partial(call_command, "clearsessions")),
        },
        rounds(7, short=3),
    )
    note = f"{median(seen['ours']):.2f} s and {median(seen['theirs']):.2f} s"
    report("purging 500,000 sessions / clearsessions", seen["theirs"], seen["ours"], at_least=0.75, note=note)
    report("  the same, if that does not wait for the disk either", seen["no wait"], seen["ours"])
    longest = [max(each) for each in transactions[1:]]
    note = f"the median transaction takes {median(chain(*transactions)) * 1000:.0f} ms"
    report("  a round's longest transaction / 100 ms", longest, [0.1] * len(longest), note=note)
    report("  the longest of all / 100 ms", [max(chain(*transactions))], [0.1], at_most=1)
