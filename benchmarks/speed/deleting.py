"""Large purges and sweeps. Each is played in a new process, whose peak memory is therefore its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

from django.db import transaction

from benchmarks.speed.batches import sql
from benchmarks.speed.compare import alternate, report, rounds
from benchmarks.speed.models import Comment, Forum, Page, Revision, Topic, Upload

SHARE = float(os.environ.get("BENCH_SHARE", "1"))
_TREE = 100  # rows: a topic and its comments
_OPEN_FORUMS = 9
_REVISIONS, _KEPT = 10, 5  # of each page
_MONTH = 30 * 86400


def cascade():
    _cascade("", rounds(5, short=2))


def cascade_with_receiver():
    _cascade("receiver", rounds(3, short=1))


def _cascade(variant, turns):
    def deleting(descendants, action):
        _plant_forums(descendants // _TREE)
        seen = _play(action, variant)
        left = [model.objects.count() for model in (Forum, Topic, Comment)]
        assert left == [_OPEN_FORUMS, _OPEN_FORUMS, _OPEN_FORUMS * (_TREE - 1)], left
        assert not Forum.objects.filter(closed=True).exists()
        assert seen["signals"] == (descendants if variant else 0), seen
        return seen

    large, small = _sizes(1_000_000)
    contenders = {
        "ours": partial(deleting, large, "purge"),
        "theirs": partial(deleting, large, "delete"),
        "small": partial(deleting, small, "purge"),
    }
    ours, theirs, smaller = alternate(contenders, turns, warm_up=False).values()
    label = f"purging {large:,} descendants{' with a receiver' if variant else ''} / QuerySet.delete()"
    note = f"{median(_each(ours, 'seconds')):.1f} s and {median(_each(theirs, 'seconds')):.1f} s"
    report(label, _each(theirs, "seconds"), _each(ours, "seconds"), at_least=1, note=note)
    _report_transactions(ours, at_most=1)
    note = f"{median(_each(ours, 'peak')):.0f} MB, and {median(_each(theirs, 'peak')):.0f} MB for QuerySet.delete()"
    report(f"  peak memory / that for {small:,}", _each(ours, "peak"), _each(smaller, "peak"), at_most=1.1, note=note)


def orphans():
    def sweeping(count):
        names = "SELECT 'uploads/' || lpad(n::text, 9, '0') || '.jpg'"
        _refill({Upload: f"(file) {names} FROM generate_series(0, {count - 1}, 2) n"})
        with tempfile.TemporaryDirectory(prefix="maintenance-bench-") as media:
            (folder := Path(media, "uploads")).mkdir()
            long_ago = time.time() - _MONTH
            for number in range(count):
                os.close(os.open(path := f"{folder}/{number:09}.jpg", os.O_CREAT))
                os.utime(path, (long_ago, long_ago))
            seen = _play("sweep", media)
            assert sorted(os.listdir(folder)) == [f"{number:09}.jpg" for number in range(0, count, 2)]
        return seen

    large = _report_growth("sweeping {:,} files / {:,}: time", sweeping, 200_000)
    report("  the highest peak memory / 100 MB", [max(_each(large, "peak"))], [100], at_most=1)


def newest():
    def trimming(count):
        pages = count // _REVISIONS
        revisions = f"SELECT n % {pages}, now() + n * interval '1 ms' FROM generate_series(0, {count - 1}) n"
        _refill({Page: f"(id) SELECT generate_series(0, {pages - 1})", Revision: f"(page_id, created) {revisions}"})
        seen = _play("trim", _KEPT)
        # The newest revisions of all pages were inserted last.
        assert (
            Revision.objects.count() == Revision.objects.filter(pk__gt=count - pages * _KEPT).count() == pages * _KEPT
        )
        return seen

    _report_transactions(_report_growth("keep_newest(per=) on {:,} rows / {:,}: time", trimming, 1_000_000))


def suggest():
    """The table has no index on its date, so nothing but its size keeps a count short."""
    seen = []
    for count in (rows := _sizes(10_000_000)[0], rows // 100):
        sql("TRUNCATE speed_visit", "ALTER TABLE speed_visit DROP CONSTRAINT speed_visit_pkey")
        visits = f"SELECT n, now() - (1 - n / {count}.0) * interval '1000 days' FROM generate_series(1, {count}) n"
        sql(f"INSERT INTO speed_visit (id, created) {visits}", "ALTER TABLE speed_visit ADD PRIMARY KEY (id)")
        sql("ANALYZE speed_visit")
        seen.append([_suggesting(must_name=count >= 1_000_000) for _ in range(rounds(5, short=2))])
    sql("TRUNCATE speed_visit")
    note = f"{median(seen[0]):.1f} s and {median(seen[1]):.1f} s"
    report(f"suggest beside {rows:,} rows / {rows // 100:,}: time", *seen, note=note)
    report("  the longest answer / 10 s", [max(seen[0])], [10], at_most=1)


def _suggesting(*, must_name):
    began = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-m", "django", "maintenance", "suggest"], text=True)
    assert "speed.Visit" in printed or not must_name, printed
    return time.perf_counter() - began


def _report_growth(label, action, full_size):
    """Returns the figures at the larger size."""
    sizes = _sizes(full_size)
    large, small = alternate(
        {size: partial(action, size) for size in sizes}, rounds(3, short=1), warm_up=False
    ).values()
    note = f"{median(_each(large, 'seconds')):.1f} s and {median(_each(small, 'seconds')):.1f} s"
    report(label.format(*sizes), _each(large, "seconds"), _each(small, "seconds"), at_most=11, note=note)
    return large


def _report_transactions(seen, **target):
    (seconds, statement), count = max(_each(seen, "longest")), median(_each(seen, "transactions"))
    note = f"one of {count:,.0f} a round, with {statement[:50]}"
    report("  the longest transaction of all / 100 ms", [seconds], [0.1], note=note, **target)
    seconds, statement = max(_each(seen, "longest_read"))
    report("  the longest read outside a transaction / 100 ms", [seconds], [0.1], note=statement[:70])


def _plant_forums(topics):
    """Forum 0 is closed and has that many topics. Each open forum has one. The topics' comments are interleaved."""
    total = topics + _OPEN_FORUMS
    comments = f"SELECT n % {total}, 'comment ' || n FROM generate_series(0, {total * (_TREE - 1) - 1}) n"
    _refill(
        {
            Forum: f"(id, closed) SELECT n, n = 0 FROM generate_series(0, {_OPEN_FORUMS}) n",
            Topic: f"(id, forum_id) SELECT n, greatest(n - {topics - 1}, 0) FROM generate_series(0, {total - 1}) n",
            Comment: f"(topic_id, text) {comments}",
        }
    )


def _refill(rows):
    tables = [model._meta.db_table for model in rows]
    with transaction.atomic():
        sql("SET LOCAL session_replication_role = replica")  # Checking each foreign key would triple the time.
        sql(f"TRUNCATE {', '.join(tables)} RESTART IDENTITY")
        for table, values in zip(tables, rows.values(), strict=True):
            sql(f"INSERT INTO {table} {values}")
    sql(f"VACUUM ANALYZE {', '.join(tables)}", "CHECKPOINT")


def _play(action, argument):
    command = [sys.executable, "-m", "benchmarks.speed.one_purge", action, str(argument)]
    return json.loads(subprocess.check_output(command))


def _sizes(full):
    small = max(round(full * SHARE / 1000), 1) * 100
    return small * 10, small


def _each(seen, figure):
    return [each[figure] for each in seen]
