"""Every way out of the loop, and the hooks."""

import time
from contextlib import contextmanager

import pytest
from django.db import OperationalError, connection, transaction
from django.db.models.signals import pre_delete

from maintenance import Purge, RetryLater, StopBatch, nudge, run_now, task
from tests.site.shop.models import Item, Part
from tests.support import internals, tables
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, later, make_items, statements, trigger

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]


@with_both_handlers
def test_max_items_ends_the_run_and_the_pass_goes_on(paged):
    make_items(25)
    ends = []
    declare(paged=paged, max_items=10, page_size=4, on_pass_end=lambda self: ends.append(len(done())))
    results = [run_now("job"), trigger("job"), trigger("job"), trigger("job")]
    assert [(ending(each), each.processed) for each in results] == [
        ("partial/max_items", 10),
        ("partial/max_items", 10),
        ("succeeded/drained", 5),
        ("skipped/not_due", 0),
    ]
    assert (set(done().values()), ends) == ({1}, [25])


@with_both_handlers
def test_even_a_spent_budget_makes_one_items_progress(paged):
    make_items(3, bad={1})
    declare(paged=paged, page_size=2)
    results = [command("run", "job", "--budget", "0", "--json").json[0] for _ in range(2)]
    assert (results[0]["items_failed"], results[1]["processed"]) == (1, 2 if paged else 1)


@with_both_handlers
@pytest.mark.parametrize(
    ("error", "expected", "wait"),
    [
        (StopBatch(), "partial/stopped", 29),
        (RetryLater("down"), "failed/retry_later", 9),
        (OperationalError("database is locked"), "failed/exception", 9),
    ],
)
def test_these_end_the_run_without_charging_the_item_or_moving_the_cursor(paged, error, expected, wait):
    make_items(600)
    trouble = [error]

    def handle(batch, item):
        if item.pk > 500:
            count_once(batch, item)
            if trouble:
                raise trouble[0]

    declare(handle, paged=paged, page_size=100, items=lambda self: Item.objects.filter(pk__gt=400))
    for _ in range(2):
        assert ending(run_now("job")) == expected
        assert (tables.progress("job")["after"], ledgered(), done()[501]) == (["500"], {}, 0)
    trouble.clear()
    later(wait)
    assert ending(trigger("job")) == "skipped/not_due"
    later(30)
    assert (trigger("job").processed, done()[501]) == (100, 1)


def test_a_lost_connection_charges_nothing():
    make_items(3)
    cut = [True]

    def handle(batch, item):
        count_once(batch, item)
        if item.pk == 2 and cut and cut.pop():
            connection.connection.close()

    declare(handle)
    assert (ending(run_now("job")), ledgered()) == ("failed/exception", {})
    assert (run_now("job").processed, set(done().values())) == (2, {1})


@with_both_handlers
def test_a_pause_stops_it_between_items(site, paged):
    make_items(2000)
    declare(
        lambda batch, item: (site.journal.write("item"), time.sleep(0.01)),
        paged=paged,
        page_size=2,
        options={"lease": 1.5, "atomic": False},
    )
    worker = site.fork(lambda: ending(trigger("job", won=True)))
    site.journal.wait("item")
    command("pause", "job")
    assert worker.result() == "partial/paused"
    assert tables.progress("job")["after"] == [str(len(site.journal.read("item")))]


@pytest.mark.parametrize("order_by", ["pk", ["rank"], "-pk"])
def test_a_pass_ends_while_rows_pour_in(order_by):
    make_items(5)
    Item.objects.filter(pk=5).update(rank=9)
    declare(
        lambda batch, item: Item.objects.bulk_create(Item(pk=item.pk * 10 + n + 100) for n in range(2)),
        order_by=order_by,
        page_size=2,
    )
    assert (run_now("job").processed, Item.objects.count()) == (5, 15)


def test_a_nudge_during_a_pass_earns_another_pass():
    make_items(4)
    declare(max_items=3)
    run_now("job")
    nudge("job")
    assert [trigger("job").processed for _ in range(4)] == [1, 3, 1, 0]


def test_without_resume_each_run_starts_from_the_top():
    make_items(5)
    seen = []
    declare(
        lambda batch, item: (seen.append(item.pk), count_once(batch, item)),
        items=lambda self: Item.objects.filter(done=0).order_by("-rank", "pk"),
        resume=False,
        max_items=2,
    )
    run_now("job")
    Item.objects.filter(pk=5).update(rank=9)
    trigger("job")
    assert seen == [1, 2, 5, 3]


def test_rewind_and_a_changed_ordering_restart_the_pass():
    make_items(4)
    seen = []
    job = declare(lambda batch, item: seen.append(item.pk), max_items=2)
    run_now("job")
    assert command("rewind", "job").code == 0
    trigger("job")
    job.order_by = "-pk"
    trigger("job")
    assert seen == [1, 2, 1, 2, 4, 3]


def test_process_never_gets_a_stale_row():
    make_items(3)
    seen = []

    def handle(batch, item):
        seen.append(item.rank)
        Item.objects.update(rank=item.pk)
        if item.pk < 3:
            time.sleep(1.01)  # a row that was read a second ago is stale

    declare(handle)
    run_now("job")
    assert seen == [0, 1, 2]


@with_both_handlers
def test_callbacks_fire_with_each_commit_and_one_that_raises_repeats_nothing(paged):
    make_items(4, bad={4})
    fired = []

    def handle(batch, item):
        transaction.on_commit(lambda: 1 / (item.pk - 2))
        transaction.on_commit(lambda: fired.append((item.pk, connection.in_atomic_block, done()[item.pk])))
        count_once(batch, item)

    declare(handle, paged=paged)
    result = run_now("job")
    assert fired == [(1, False, 1), (2, False, 1), (3, False, 1)]
    assert (result.processed, result.items_failed, list(ledgered())) == (3, 2, ["4"])


def test_around_run_wraps_the_run_and_cannot_swallow_its_failure():
    make_items(2)
    events = []

    @contextmanager
    def around(self):
        events.append("open")
        try:
            yield
        except RetryLater:
            events.append("swallowed")

    def handle(batch, item):
        events.append(item.pk)
        if item.pk == 2:
            raise RetryLater

    declare(handle, around_run=around)
    assert (ending(run_now("job")), events) == ("failed/retry_later", ["open", 1, 2, "swallowed"])


def test_a_failing_pass_end_hook_is_called_again_without_repeating_items():
    make_items(2)
    divisors = [1, 0]
    declare(on_pass_end=lambda self: 1 / divisors.pop())
    assert [ending(run_now("job")) for _ in range(2)] == ["failed/exception", "succeeded/drained"]
    assert set(done().values()) == {1}


def test_a_purge_commits_each_page_and_counts_its_own_rows(monkeypatch):
    internals.set_constants(monkeypatch, page_seconds=60)  # or a slow moment would make more, smaller pages
    make_items(300)
    Part.objects.bulk_create(Part(item_id=number) for number in range(1, 301))

    @task(name="job")
    class Job(Purge):
        page_size, confirm_over = 100, None

        def items(self):
            return Item.objects.all()

    left_at_commits = set()
    commit = connection.commit
    monkeypatch.setattr(connection, "commit", lambda: (left_at_commits.add(Item.objects.count()), commit()))
    assert run_now("job").processed == 300
    assert (Item.objects.count(), Part.objects.count()) == (0, 0)
    assert left_at_commits - {300} == {200, 100, 0}


@pytest.mark.parametrize("ordering", [None, "rank", ("-rank", "label")])
def test_a_purge_by_ranges_is_exact_across_ties_and_runs(ordering):
    Item.objects.bulk_create(Item(pk=n, rank=n % 4, label=str(n % 3), bad=n % 5 == 0) for n in range(1, 101))

    @task(name="job")
    class Job(Purge):
        order_by, page_size, max_items = ordering, 7, 30

        def items(self):
            return Item.objects.filter(bad=False)

    with statements() as sql:
        assert [(run_now("job").processed, Item.objects.count()) for _ in range(3)] == [(30, 70), (30, 40), (20, 20)]
    assert not Item.objects.filter(bad=False).exists()
    assert not [each for each in sql if "LIMIT 7" in each], "no page of rows is loaded"


def test_a_row_that_cannot_be_deleted_holds_up_no_purge():
    make_items(50, bad={17})

    tried = []

    def protect(instance, **kwargs):
        tried.append(instance.pk)
        assert not instance.bad

    @task(name="job")
    class Job(Purge):
        def items(self):
            return Item.objects.all()

    pre_delete.connect(protect, Item)
    try:
        assert (run_now("job").processed, list(done()), list(ledgered())) == (49, [17], ["17"])
        Item.objects.bulk_create([Item(pk=3), Item(pk=30)])
        tried.clear()
        assert (run_now("job").processed, list(done()), sorted(tried)) == (2, [17], [3, 30])
    finally:
        pre_delete.disconnect(protect, Item)


def test_a_purge_spares_a_row_that_stopped_matching_after_it_was_read():
    make_items(3)

    @task(name="job")
    class Job(Purge):
        def items(self):
            return Item.objects.filter(rank=0)

        def process_page(self, items):
            Item.objects.filter(pk=2).update(rank=1)
            super().process_page(items)

    run_now("job")
    assert list(done()) == [2]


def test_a_handler_may_delete_its_item():
    make_items(7, bad={3})
    declare(lambda batch, item: (item.delete(), 1 / (not item.bad)), page_size=2)
    assert (run_now("job").processed, list(done()), list(ledgered())) == (6, [3], ["3"])
