"""How fast a purge with default options works off a backlog under steady traffic, and what visitors feel meanwhile."""

from itertools import pairwise
from statistics import median

from django.conf import settings

from benchmarks.speed.batches import sql
from benchmarks.speed.compare import report, rounds
from benchmarks.speed.visitors import ask_in_turn, fill_articles, get, gunicorn
from maintenance.models import Run
from tests.support.servers import wait_for


def measure():
    fill_articles()
    # Less than half of the table is old, so the brake lets the pass go ahead.
    count = settings.OLD_BASKETS * 2 + 100_000
    sql(
        f"INSERT INTO speed_basket SELECT generate_series(1, {count})",
        f"INSERT INTO speed_line SELECT n, n FROM generate_series(1, {settings.OLD_BASKETS}) n",
        f"INSERT INTO speed_note SELECT n, n FROM generate_series(1, {settings.OLD_BASKETS}) n",
        "VACUUM ANALYZE speed_basket, speed_line, speed_note",
        "CHECKPOINT",
    )
    runs = Run.objects.filter(task="baskets").order_by("pk")
    with gunicorn("purge", 1) as busy, gunicorn("", 1) as idle:
        wait_for(lambda: get(busy) and runs.exists(), what="the purge's first run")
        played = [ask_in_turn(busy, idle) for _ in range(rounds(9, short=5))]
        ended = list(runs)
    assert len(ended) > 2 and all(run.reason == "budget" for run in ended), "the purge must have had a backlog"
    # A cycle lasts from the start of one run to the start of the next.
    cycles = [later.started - run.started for run, later in pairwise(ended)]
    working = [run.duration for run in ended[:-1]]
    note = f"{sum(run.processed for run in ended[:-1]) / sum(cycles):,.0f} rows/s"
    report("a default purge's rate / its rate while it runs", working, cycles, at_least=0.4, note=note)
    ours, twin = ([median(each[side]) for each in played] for side in (0, 1))
    report("  median latency meanwhile / idle twin", ours, twin, at_most=1.1)
    sql("TRUNCATE speed_basket, speed_line, speed_note")
