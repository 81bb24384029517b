"""A million-row backfill on requests alone, beside writing visitors, through two kills and a deploy."""

import io
import json
import os
import random
import signal
import time
from collections import Counter
from contextlib import ExitStack, suppress

from django.core.management import CommandError, call_command
from django.db.models import F
from django.test import override_settings

from benchmarks.speed.batches import fill, sql
from benchmarks.speed.compare import report
from benchmarks.speed.maintenance_tasks import declare_backfill
from benchmarks.speed.models import Row
from benchmarks.speed.visitors import fill_articles, get, gunicorn
from tests.support import tables

ROWS = int(os.environ.get("BENCH_ROWS", 1_000_000))
VISIT = 1000  # what a visitor adds to a row's value. The backfill adds 1
FAULTS = ((0.25, "kill"), (0.5, "deploy"), (0.75, "kill"))


@override_settings(MIGRATION_MODULES={"speed": "benchmarks.speed.gate"})
def migrate_passes():
    try:
        call_command("migrate", "speed", verbosity=0)
    except CommandError as error:
        assert "maintenance run backfill" in str(error), error
        return False
    return True


def shown_progress():
    call_command("maintenance", "status", "backfill", "--json", stdout=(out := io.StringIO()))
    return json.loads(out.getvalue())[0]["progress"]


def play():
    """Returns the visitors' writes by row, and the time, the rows done and the time left at each look."""
    written, looks, faults, dice = Counter(), [], list(FAULTS), random.Random(0)
    with ExitStack() as old, ExitStack() as new:
        port = old.enter_context(gunicorn("backfill, release 1", 2))
        while not (state := tables.state("backfill")).finished_at:
            done = tables.progress("backfill").get("done", 0)
            for _ in range(10):
                with suppress(OSError, AssertionError):  # its worker has just been killed
                    get(port)
                pk = min(done + dice.randint(1, 5000), ROWS)  # among the rows that are about to be handled
                written[pk] += Row.objects.filter(pk=pk).update(value=F("value") + VISIT)
                time.sleep(0.02)
            if progress := shown_progress():
                looks.append((time.time(), progress["done"], progress["seconds_left"]))
            if faults and done >= faults[0][0] * ROWS and (holder := tables.state("backfill").owner):
                if faults.pop(0)[1] == "kill":
                    os.kill(json.loads(holder)["pid"], signal.SIGKILL)
                else:
                    old.close()
                    assert not migrate_passes()
                    port = new.enter_context(gunicorn("backfill, release 2", 2))
    assert not faults and state.failures, "the backfill must have met every fault"
    return written, [(state.finished_at - at, done, left) for at, done, left in looks]


def measure():
    fill_articles()
    sql("ALTER TABLE speed_row ALTER id RESTART")
    fill(ROWS)
    declare_backfill()
    assert not migrate_passes()
    written, looks = play()
    assert migrate_passes()
    wrong = sum(value != 1 + VISIT * written[pk] for pk, value in Row.objects.values_list("pk", "value").iterator())
    assert not wrong and Row.objects.count() == ROWS, f"{wrong} rows were skipped, repeated or lost a visitor's write"
    print(f"backfill: {ROWS:,} rows each done once in {looks[0][0]:.0f} s, beside {written.total():,} writes")
    # Near the end the truth goes to zero, so that any error is a large share of it.
    for label, last in (("from a tenth of the way on", 1), ("from a tenth to nine tenths", 0.9)):
        seen = [(truth, left or 0) for truth, done, left in looks if ROWS / 10 <= done <= last * ROWS and truth > 0]
        truth, left = max(seen, key=lambda pair: abs(pair[1] / pair[0] - 1))
        note = f"said {left:.1f} s for {truth:.1f} s"
        report(f"  worst error of its time left, {label}", [abs(left - truth)], [truth], at_most=0.25, note=note)
