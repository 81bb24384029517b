"""Each row exactly once, whatever the key, the ordering and the interruptions."""

import gc
import signal
import time
import tracemalloc
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest
from django.db import connection
from django.db.models import Count, F, QuerySet, Window
from django.db.models.functions import Now, RowNumber
from django.db.models.signals import post_delete
from django.test import override_settings

from maintenance import Purge, StopBatch, run_now, task
from maintenance.testing import run_task
from tests.site.shop import models
from tests.site.shop.models import Item, Part
from tests.support import tables
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, later, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")

MOMENT = datetime(2026, 10, 25, 0, 59, 59, 999997, tzinfo=UTC)
MOMENTS = [MOMENT + timedelta(microseconds=step) for step in range(5)]
KEYS = {
    models.TextKey: ["", "10", "9", "it's", "ünï ☃", "null"],
    models.UuidKey: [UUID(int=Random(seed).getrandbits(128)) for seed in range(5)],
    models.TimeKey: MOMENTS,
    models.DecimalKey: [
        Decimal("-1.5"),
        Decimal(0),
        Decimal("0.000001"),
        Decimal("0.000002"),
        Decimal("999999.999999"),
    ],
    models.FloatKey: [-1e-300, 0.0, 0.1 + 0.2, 0.3, 1e300],
    models.DurationKey: [timedelta(microseconds=step) for step in (-1, 0, 1, 2, 10**12)],
    models.BinaryKey: [b"", b"\0", b"\0\0", b"\x80", b"\xff"],
    models.LinkKey: MOMENTS,
    models.Special: [-5, 2**53 + 1, 3, 4, 5],
    models.PairKey: [(1, "b"), (1, "a"), (2, "a"), (0, "z"), (2, "b")],
}


@on_all_databases
@pytest.mark.parametrize("model", KEYS, ids=lambda model: model.__name__)
def test_any_primary_key_resumes_and_retries_exactly_across_processes(site, model):
    if not model._meta.can_migrate(connection):
        assert connection.vendor == "mysql", "only MySQL has no binary primary keys"
        return
    if model is models.LinkKey:
        models.TimeKey.objects.bulk_create(models.TimeKey(pk=key) for key in MOMENTS)
    # MySQL reports an inserted row's key without its sign, and Django then gives that to the child table.
    unsigned = model is models.Special and not connection.features.can_return_columns_from_insert
    for key in KEYS[model]:
        model.objects.create(pk=max(key, 1) if unsigned else key)
    expected = [repr(row.pk) for row in model.objects.order_by("pk")]

    def handle(batch, item):
        site.journal.write("item", repr(item.pk))
        assert site.journal.values("item") != expected[:2]

    declare(handle, items=lambda self: model.objects.all(), max_items=2)
    assert [site.fork(lambda: run_now("job").reason).result() for _ in range(3)] == [
        "max_items",
        "max_items",
        "drained",
    ]
    later(61)
    assert trigger("job").processed == 1
    assert (site.journal.values("item"), ledgered()) == ([*expected, expected[1]], {})


@on_all_databases
@pytest.mark.parametrize(
    "order_by",
    [["-pk"], ["rank", "pk"], ["-rank", "label", "pk"], ["bad", "-created", "rank", "-pk"], [F("rank").desc(), "pk"]],
    ids=str,
)
def test_any_ordering_with_many_ties_resumes_exactly(site, order_by):
    random = Random(5)
    Item.objects.bulk_create(
        Item(
            rank=random.randrange(3),
            label=random.choice("aAb"),
            bad=random.random() < 0.5,
            created=random.choice(MOMENTS),
        )
        for _ in range(40)
    )
    declare(lambda batch, item: site.journal.write("item", item.pk), order_by=order_by, page_size=3, max_items=14)
    for _ in range(3):
        site.fork(lambda: run_now("job").reason).result()
    assert site.journal.values("item") == list(Item.objects.order_by(*order_by).values_list("pk", flat=True))


@with_both_handlers
def test_a_join_that_repeats_rows_handles_each_once(paged):
    make_items(5)
    Part.objects.bulk_create(Part(item_id=number % 5 + 1) for number in range(15))
    declare(paged=paged, page_size=4, items=lambda self: Item.objects.filter(part__isnull=False))
    assert (run_now("job").processed, set(done().values())) == (5, {1})


@on_all_databases
def test_each_item_is_read_by_its_own_key_where_the_filter_has_values_like_the_keys():
    make_items(4)
    seen = []
    rows = Item.objects.annotate(plus=F("pk") + 1).filter(pk__gte=1, done=0).exclude(pk=2).exclude(label__contains="%s")
    declare(lambda batch, item: seen.append((item.pk, item.plus)), items=lambda batch: rows.all())
    assert (run_now("job").processed, seen) == (3, [(1, 2), (3, 4), (4, 5)])


def test_a_queryset_that_makes_its_instances_in_its_own_way_still_does():
    class Marking(QuerySet):
        def _fetch_all(self):
            super()._fetch_all()
            for item in self._result_cache:
                item.is_marked = True

    make_items(3)
    seen = []
    declare(lambda batch, item: seen.append(item.is_marked), items=lambda batch: Marking(Item))
    assert (run_now("job").processed, seen) == (3, [True] * 3)


def test_annotations_and_prefetches_reach_the_handler():
    make_items(3)
    Part.objects.create(item_id=2)
    seen = []
    declare(
        lambda batch, item: seen.append((item.parts, len(item.part_set.all()))),
        items=lambda self: Item.objects.annotate(parts=Count("part")).prefetch_related("part_set"),
    )
    run_now("job")
    assert seen == [(0, 0), (1, 1), (0, 0)]


@pytest.mark.parametrize(
    ("items", "reason"),
    [
        (lambda rows: rows[:5], "sliced"),
        (lambda rows: rows.order_by("?"), "no key to resume from"),
        (lambda rows: rows.order_by(Now() - F("created")), "no key to resume from"),
        (lambda rows: rows.annotate(age=datetime.now(UTC) - F("created")).order_by("-age"), "the date field itself"),
        (lambda rows: rows.order_by("part__id"), "many values"),
        (lambda rows: rows.annotate(n=Window(RowNumber())), "window"),
        (lambda rows: rows.union(rows), "union()"),
        (lambda rows: rows.values("pk"), "values()"),
        (lambda rows: rows.reverse(), "reverse()"),
        (list, "Return a QuerySet"),
    ],
)
def test_what_cannot_be_paged_safely_is_refused_before_any_item(items, reason):
    make_items(2)
    declare(items=lambda self: items(Item.objects.all()))
    result = run_now("job")
    assert (ending(result), set(done().values())) == ("failed/exception", {0})
    assert reason in result.error and reason in command("run", "job", "--dry-run").out


def test_an_unindexed_ordering_earns_one_warning(caplog):
    job = declare(order_by="rank")
    run_now("job")
    assert caplog.records == []
    job.order_by, job.__name__ = "label", "Unindexed"
    run_now("job")
    run_now("job")
    assert ["'label', which has no index" in record.message for record in caplog.records] == [True]


@on_all_databases
@pytest.mark.parametrize("seed", range(12))
def test_each_row_that_stays_is_done_once_or_ledgered(seed):
    random = Random(seed)
    count = random.randrange(1, 70)
    Item.objects.bulk_create(
        Item(pk=pk * 2, rank=random.randrange(4), bad=random.random() < 0.15) for pk in range(1, count + 1)
    )
    stayed, newcomers = set(done()), iter(random.sample(range(1, 4000, 2), 2000))

    def handle(batch, item):
        count_once(batch, item)
        if random.random() < 0.01:
            raise StopBatch

    declare(
        handle,
        paged=seed % 2,
        items=lambda self: Item.objects.exclude(label="left"),
        order_by=random.choice(["pk", "-pk", "rank", ["-rank", "pk"]]),
        page_size=random.choice([1, 2, 7, 500]),
        max_consecutive_errors=random.choice([2, 10]),
        max_attempts=random.choice([1, 5]),
        retry_delay=random.choice([0, 60]),
    )
    for _ in range(400):
        run_task("job", interrupt_after=random.randrange(2, 15))
        if not tables.progress("job")["open"]:
            break
        victim = Item.objects.filter(pk=(pk := random.randrange(1, count + 1) * 2))
        change = random.choice(["insert", "delete", "leave", "mend", "none"])
        if change == "insert":
            Item.objects.create(pk=next(newcomers), rank=random.randrange(4))
        elif change == "mend":
            victim.update(bad=False)
        elif change != "none":
            stayed.discard(pk)
            victim.delete() if change == "delete" else victim.update(label="left")
    else:
        pytest.fail("the pass never ended")
    counts, in_ledger = done(), ledgered()
    assert all(counts[pk] + (str(pk) in in_ledger) == 1 for pk in stayed), (counts, in_ledger)
    assert max(counts.values(), default=0) <= 1


@on_all_databases
@with_both_handlers
def test_kills_and_freezes_at_random_points_lose_and_double_nothing(site, paged):
    make_items(80)
    random, size = Random(7), 4

    def handle(batch, item):
        site.journal.write("item", item.pk)
        count_once(batch, item)
        time.sleep(0.002)

    declare(handle, paged=paged, page_size=size, retry_delay=0, options={"lease": 5, "at_least_every": 10**6})
    later(10**6)
    faults = 0
    while tables.state("job").served_at is None or ledgered():
        goal = len(site.journal.read("item")) + random.randrange(1, 15)
        worker = site.fork(lambda: ending(trigger("job")))
        wait_for(lambda worker=worker, goal=goal: worker.ended or len(site.journal.read("item")) >= goal)
        faults += 1
        if faults % 3:
            worker.kill()
        else:
            # The successor starts while the frozen one may hold row locks, then the frozen one wakes.
            worker.signal(signal.SIGSTOP)
            later(3700)
            with override_settings(MAINTENANCE={"TASKS": {"job": {"max_items": 3}}}):
                successor = site.fork(lambda: ending(trigger("job")))
            time.sleep(0.15)
            worker.signal(signal.SIGCONT)
            successor.result()
            worker.kill()
            faults += 2
        later(3700)
    assert set(done().values()) == {1}
    repeats = sum(Counter(site.journal.values("item")).values()) - 80
    assert faults >= 3 and repeats <= faults * (size if paged else 1)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_rows():
    @task(name="job")
    class Job(Purge):
        page_size = 100
        confirm_over = None

        def items(self):
            return Item.objects.all()

    held = []

    # Only live objects count. The garbage between two collections grows with the number of pages, and a busy machine
    # makes more and smaller ones.
    def collect(instance, **kwargs):
        if instance.pk % 400 == 0:
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])

    def peak(rows):
        make_items(rows)
        Part.objects.bulk_create(Part(item_id=number) for number in range(1, rows + 1))
        held.clear()
        tracemalloc.start()
        assert run_now("job").processed == rows
        tracemalloc.stop()
        return max(held)

    post_delete.connect(collect, sender=Item)
    try:
        few, many = peak(400), peak(4000)
    finally:
        post_delete.disconnect(collect, sender=Item)
    assert few + 250_000 > many  # holding the rows would take over a megabyte
