"""A simulation of one pass on a large fleet: the package's own range rules, on a clock that only counts.

It models one limit: leases queue on the task's row. The database is taken to commit any number of items.
"""

import heapq
from dataclasses import replace
from statistics import median

from django.db import connection, transaction

from benchmarks.speed.compare import report, timed
from benchmarks.speed.models import Row
from maintenance.models import TaskState
from maintenance.rules import ranges
from maintenance.rules.progress import Position
from maintenance.rules.ranges import Range, Split
from maintenance.store import jobs

ROWS, ITEM_SECONDS = 10**9, 0.05


def simulate(workers, rows, lease_cost, skip_cost):
    """The seconds that the pass takes. A lease holds the row for `lease_cost`, and `skip_cost` for each of its rows."""
    split, target = Split(free=(Range(None, Position(rows)),)), ranges.seconds(workers)
    asking, row_free_at, ended, done = [(0.0, number, 1) for number in range(workers)], 0.0, 0.0, 0
    while split.free:
        now, number, size = heapq.heappop(asking)
        first = split.free[0]
        start = first.after.key if first.after else 0
        size = min(size, first.end.key - start)
        # Who holds what changes no time here, and copying it for each of millions of leases would.
        split, _ = replace(split, workers={}).leased(f"#{number}", size, Position(start + size))
        row_free_at = max(now, row_free_at) + lease_cost + size * skip_cost
        took, done = size * ITEM_SECONDS, done + size
        ended = max(ended, row_free_at + took)
        heapq.heappush(asking, (row_free_at + took, number, ranges.next_size(size, size, took, target)))
    assert done == rows
    return ended


def lease_cost(workers):
    """What a lease does while it holds the task's row, with that many workers listed there."""
    split = Split(free=(Range(None, Position([1])),), workers={f"#{number}": 100 for number in range(workers)})
    jobs.read("model")

    def lease():
        with transaction.atomic():
            jobs.update("model", {}, {})
            jobs.read_stored("model")
            Row.objects.order_by("pk")[:1].first()
            jobs.update("model", {"split": split}, {})
            jobs.update("model", {}, {})

    cost = median(timed(lease) for _ in range(50))
    TaskState.objects.filter(name="model").delete()
    return cost


def measure():
    Row.objects.bulk_create(Row() for _ in range(50_000))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {Row._meta.db_table}")
    skip = median(timed(Row.objects.order_by("pk")[49_000:49_001].first) for _ in range(9)) / 49_000
    for workers in (100, 1000, 10_000):
        cost = lease_cost(workers)
        # The pace is steady once ranges have their size, so a billion rows follow from two shorter passes.
        rows = 100_000 * round(ranges.seconds(workers) / ITEM_SECONDS)
        short, long = (simulate(workers, count, cost, skip) for count in (rows, 2 * rows))
        took = long + (long - short) * (ROWS - 2 * rows) / rows
        note = f"{took / 3600:.1f} h; a lease {cost * 1000:.1f} ms, a row skipped {skip * 1e6:.2f} us"
        report(
            f"simulated, a billion rows: {workers} workers / {workers} x one",
            [ROWS * ITEM_SECONDS],
            [workers * took],
            note=note,
        )
    Row.objects.all().delete()
