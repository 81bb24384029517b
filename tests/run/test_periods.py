"""`run.since` and `run.until`: no gap, no overlap, and the same on every retry."""

import os
import signal
import threading
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from django.db import connections, transaction
from django.db.models import Prefetch

from maintenance import Expect, run_now, task
from maintenance.models import Alert, FailedItem, KeyValue
from maintenance.rules import periods
from maintenance.rules.periods import OpenTransaction
from maintenance.store import vendors
from maintenance.store.vendors.sqlite import SQLite
from maintenance.testing import run_task
from tests.site.shop.models import Cart, Customer, Item
from tests.support import internals, isolated, tables
from tests.support.batches import declare
from tests.support.clock import later, now
from tests.support.marks import on_all_databases, on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, make_items, statements, trigger

pytestmark = pytest.mark.usefixtures("database")
HOUR = 3600


def period(run):
    return run.since, run.until


def new_items(run, using="default"):
    rows = Item.objects.using(using).filter(created__lt=run.until)
    return rows.filter(created__gte=run.since) if run.since else rows


def declare_function(then=lambda run: None, **options):
    seen = []

    @task(name="job", cooldown=0, **options)
    def job(run):
        seen.append(period(run))
        return then(run)

    return seen


def assert_successive(seen):
    assert seen[0][0] is None
    assert [since for since, _ in seen[1:]] == [until for _, until in seen[:-1]]
    assert all(first[1] < second[1] for first, second in pairwise(seen))


def run_hourly(times):
    for _ in range(times):
        later(HOUR)
        run_now("job")


def test_periods_follow_one_another_and_trail_the_clock():
    seen = declare_function(lambda run: 0)
    run_hourly(3)
    run_now("job")
    assert_successive(seen)
    assert 60 <= now() - seen[-1][1].timestamp() < 70
    assert KeyValue.objects.filter(task="job").count() == 1


@on_all_databases
@pytest.mark.parametrize("atomic", [False, True])
def test_a_failed_run_is_repeated_with_its_period(atomic):
    seen = declare_function(lambda run: 1 / (len(seen) not in (1, 2, 4)) and None, atomic=atomic)
    run_hourly(5)
    assert seen[0] == seen[1] == seen[2] and seen[3] == seen[4]
    assert_successive([seen[2], seen[4]])


@on_all_databases
@pytest.mark.parametrize("atomic", [False, True])
def test_a_killed_run_is_repeated_with_its_period(site, atomic):
    @task(name="job", cooldown=0, atomic=atomic)
    def job(run):
        site.journal.write("period", str(period(run)))
        if len(site.journal.read("period")) < 3:
            os.kill(os.getpid(), signal.SIGKILL)

    for count in (1, 2):
        child = site.fork(lambda: run_now("job"))
        site.journal.wait("period", count)
        child.kill()
        later(HOUR)
    run_hourly(2)
    first, second, third, fourth = site.journal.values("period")
    assert first == second == third != fourth


def test_an_isolated_run_is_repeated_with_its_period(site):
    source = """
        @task(name="job", isolate=True)
        def job(run):
            journal.write("period", [str(run.since), str(run.until)])
            assert len(journal.read("period")) > 1
    """
    isolated.declare(site, source)
    assert [isolated.run(site, "job")["status"] for _ in range(2)] == ["failed", "succeeded"]
    first, second = site.journal.values("period")
    assert first == second
    assert tables.state("job").period_since == datetime.fromisoformat(second[1]).timestamp()


def test_a_period_that_is_first_read_in_a_transaction_that_rolls_back_still_counts():
    seen = []

    @task(name="job")
    def job(run):
        with transaction.atomic():
            seen.append(period(run))
            transaction.set_rollback(True)

    run_hourly(2)
    assert_successive(seen)


@contextmanager
def row_that_commits_late(using="default"):
    written, finish = threading.Event(), threading.Event()

    def visit():
        with transaction.atomic(using):
            Item.objects.using(using).create(pk=99)
            written.set()
            finish.wait(60)
        connections.close_all()

    visitor = threading.Thread(target=visit)
    visitor.start()
    try:
        assert written.wait(60)
        yield finish
    finally:
        finish.set()
        visitor.join()


@pytest.mark.slow
@on_all_databases
@pytest.mark.parametrize("run", [run_now, run_task])
@pytest.mark.parametrize("kind", ["function", "atomic", "batch"])
def test_a_row_that_commits_long_after_a_run_is_in_exactly_one_period(database, run, kind):
    handled = []
    if kind == "batch":
        declare(lambda batch, item: handled.append(item.pk), items=lambda self: new_items(self.run))
    else:
        declare_function(lambda run: handled.extend(item.pk for item in new_items(run)), atomic=kind == "atomic")
    later(0)
    run("job")
    with row_that_commits_late():
        if database == "mariadb":  # Its list of transactions is refreshed only after a tenth of a second unread.
            wait_for(lambda: threading.Event().wait(0.15) or vendors.of("default").open_transactions())
        later(HOUR)
        # SQLite has one writer, so there the run cannot start beside the transaction.
        assert run("job").status in (["skipped"] if database == "sqlite" else ["idle", "succeeded"])
    assert handled == []
    for _ in range(3):
        threading.Event().wait(0.15 * (database == "mariadb"))
        run_hourly(1)
    assert handled == [99]


@pytest.mark.slow
def test_a_writer_in_another_sqlite_file_is_waited_for(other_database, monkeypatch):
    handled = []
    declare_function(lambda run: handled.extend(item.pk for item in new_items(run, "other")))
    with row_that_commits_late("other") as finish:
        wait_for_writer = SQLite.open_transactions
        monkeypatch.setattr(SQLite, "open_transactions", lambda self: finish.set() or wait_for_writer(self))
        run_hourly(1)
        assert handled == [99]


def test_a_row_that_gets_its_time_before_a_run_and_is_saved_after_it_is_not_lost():
    handled = []
    declare_function(lambda run: handled.extend(item.pk for item in new_items(run)))
    item = Item(pk=1)
    run_now("job")
    item.save()
    run_hourly(2)
    assert handled == [1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("open_for", "has_written", "holds_back", "notices"),
    [(600, False, True, 0), (2 * HOUR, False, False, 0), (2 * HOUR, True, True, 1), (30 * HOUR, True, False, 1)],
)
def test_a_transaction_that_does_not_end(other_database, monkeypatch, open_for, has_written, holds_back, notices):
    forgotten = OpenTransaction("77", now() - open_for, open_for, has_written)
    monkeypatch.setattr(SQLite, "open_transactions", lambda self: [forgotten])
    seen = declare_function()
    run_hourly(3)
    assert (seen[-1][1].timestamp() < forgotten.started) == holds_back
    assert ["session 77" in alert.text for alert in Alert.objects.all()] == [True] * notices


def test_a_database_that_hides_its_transactions_gets_a_wider_margin():
    assert periods.safe_end(1000, [OpenTransaction()], in_test=False) == 700


@pytest.mark.parametrize("skew", [-600, 600])
def test_the_clock_that_is_behind_decides(monkeypatch, skew):
    monkeypatch.setattr(SQLite, "now", f"({SQLite.now} + {skew})")
    monkeypatch.setattr("maintenance.store.clock._skew", 0.0)
    seen = declare_function()
    run_now("job")
    assert 58 < now() + min(skew, 0) - seen[0][1].timestamp() < 70


def test_with_naive_times_no_period_ends_in_the_hour_that_comes_twice(settings):
    settings.USE_TZ, settings.TIME_ZONE = False, "Europe/Berlin"
    later(datetime(2040, 10, 27, 23, 30, tzinfo=UTC).timestamp() - now())
    handled = []
    seen = declare_function(lambda run: handled.extend(item.pk for item in new_items(run)))
    for number in range(10):
        Item.objects.create(
            pk=number, created=datetime.fromtimestamp(now(), ZoneInfo("Europe/Berlin")).replace(tzinfo=None)
        )
        later(1200)
        run_now("job")
    assert sorted(handled) == list(range(10))
    assert_successive(seen)


def test_a_run_that_when_turns_away_uses_up_no_period():
    seen = declare_function(at_least_every="1h", when=lambda run: new_items(run).count() >= 2)
    trigger("job")
    for _ in range(2):
        Item.objects.create(created=datetime.fromtimestamp(now(), UTC))
        later(HOUR + 1)
        trigger("job")
    assert [since for since, _ in seen] == [None]
    assert Item.objects.filter(created__lt=seen[0][1]).count() == 2


def test_a_run_that_does_not_read_its_period_leaves_it_to_the_next():
    seen, reads = [], iter([True, False, True])
    task(name="job")(lambda run: seen.append(period(run)) if next(reads) else None)
    run_hourly(3)
    assert len(seen) == 2
    assert_successive(seen)


def test_a_period_with_too_few_rows_grows_until_it_meets_the_expectation():
    seen = declare_function(lambda run: new_items(run).count(), expect=Expect(at_least=1))
    assert ending(run_now("job")) == "failed/expectation"
    Item.objects.create()
    later(HOUR)
    assert (run_now("job").processed, seen[1][0]) == (1, None)


def test_each_job_has_its_own_periods():
    seen = {"a": [], "b": []}

    @task(name="job", for_each=lambda: ["a", "b"])
    def job(run):
        seen[run.subject].append(period(run))
        assert run.subject == "a" or len(seen["b"]) > 1

    run_hourly(3)
    assert_successive(seen["a"])
    assert seen["b"][0] == seen["b"][1]
    assert_successive(seen["b"][1:])


def test_a_renamed_task_goes_on_from_its_unfinished_period():
    with internals.temporary_tasks():
        seen = declare_function(lambda run: 1 / (len(seen) != 2) and None)
        run_hourly(2)
    task(name="new", former_names=["job"])(lambda run: seen.append(period(run)))
    later(HOUR)
    run_now("new")
    assert seen[1] == seen[2]


@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_test_sees_each_row_that_it_has_just_created(in_transaction, is_async):
    handled = []

    async def with_await(run):
        handled.append([item.pk async for item in new_items(run)])

    task(name="job")(with_await if is_async else lambda run: handled.append([item.pk for item in new_items(run)]))
    as_in_testcase = transaction.atomic()
    as_in_testcase._from_testcase = True
    with as_in_testcase if in_transaction else nullcontext():
        for number in (1, 2, 3):
            Item.objects.create(pk=number)
            run_task("job", raise_errors=True)
    assert handled == [[1], [2], [3]]


def test_a_task_that_reads_no_period_makes_no_query_for_one():
    make_items(2)
    declare()
    task(name="function")(lambda: 1)
    with statements() as seen:
        assert (run_now("job").processed, run_now("function").processed) == (2, 1)
    assert [sql for sql in seen if "'period'" in sql] == []


def test_runs_that_may_overlap_are_refused_a_period():
    declare_function(lock=False)
    assert "need lock=True" in run_now("job").error


# Batches


def declare_batch(fails=lambda item, seen: False, **attributes):
    """Returns, for each item, the periods of its calls."""
    seen = {}

    def handle(batch, item):
        seen.setdefault(item.pk, []).append(period(batch.run))
        assert not fails(item, seen[item.pk])

    declare(handle, **attributes)
    return seen


@pytest.mark.slow
@on_two_databases
@pytest.mark.parametrize("workers", [1, 2])
def test_a_pass_keeps_its_period_through_all_its_runs(workers):
    make_items(4)
    seen = declare_batch(max_items=1, options={"workers": workers})
    while len(seen.get(4, ())) < 2:
        run_hourly(1)
    assert seen[1][:2] == seen[2] == seen[3] == seen[4]
    assert_successive(seen[4])


@on_all_databases
def test_workers_that_start_together_agree_on_the_period(site):
    make_items(40)

    def handle(batch, item):
        site.journal.write("call", [os.getpid(), str(period(batch.run))])
        wait_for(lambda: len({pid for pid, _ in site.journal.values("call")}) == 3, 60)

    declare(handle, options={"workers": 3})
    tables.create_state("job")
    for worker in [site.fork(lambda: ending(run_now("job"))) for _ in range(3)]:
        worker.result()
    assert len({shown for _, shown in site.journal.values("call")}) == 1
    assert tables.state("job").period_since


@pytest.mark.parametrize("verb", ["rewind", "cancel"])
def test_a_pass_that_is_started_again_has_the_same_period(verb):
    make_items(2)
    seen = declare_batch()
    run_task("job", interrupt_after=1)
    assert command(verb, "job").code == 0
    run_hourly(2)
    assert seen[1][0] == seen[1][1] == seen[2][0]
    assert_successive(seen[2])


def test_an_item_that_is_retried_after_its_pass_keeps_its_period_and_uses_up_no_other():
    make_items(2)
    seen = declare_batch(lambda item, calls: item.pk == 1 and len(calls) < 3, items=lambda self: new_items(self.run))
    run_hourly(1)
    for _ in range(2):
        later(HOUR)
        trigger("job")
    assert seen[1] == seen[2] * 3
    Item.objects.create(pk=3, created=datetime.fromtimestamp(now(), UTC))
    run_hourly(1)
    assert_successive(seen[2] + seen[3])
    assert not FailedItem.objects.exists()


def test_an_item_that_fails_before_anything_reads_the_period_gets_that_of_its_pass():
    make_items(2)
    calls = []

    def handle(batch, item):
        calls.append(None)
        assert len(calls) > 1
        calls[-1] = period(batch.run)

    declare(handle)
    run_now("job")
    later(HOUR)
    trigger("job")
    assert calls[1] == calls[2]


@pytest.mark.slow
@on_two_databases
@pytest.mark.parametrize("limits", [{}, {"max_items": 2}, {"options": {"workers": 2}}, {"max_attempts": 1}])
def test_an_item_that_fails_for_several_periods_loses_none_of_them(limits):
    """Each customer is an item, and its carts are what a period holds."""
    customers = Customer.objects.bulk_create(Customer(pk=number) for number in (1, 2, 3, 4))
    handled, broken = [], {2}

    def carts(run):
        return Cart.objects.filter(touched__gte=run.since or datetime.fromtimestamp(0, UTC), touched__lt=run.until)

    def handle(batch, customer):
        assert customer.pk not in broken
        handled.extend(cart.pk for cart in customer.new_carts)

    def items(batch):
        active = Customer.objects.filter(pk__in=carts(batch.run).values("customer"))
        return active.prefetch_related(Prefetch("cart_set", carts(batch.run), to_attr="new_carts"))

    declare(handle, items=items, **limits)
    for hour in range(12):
        if hour < 6:
            active = [each for each in customers if (hour, each.pk) != (2, 2)]
            Cart.objects.bulk_create(Cart(customer=each, touched=datetime.fromtimestamp(now(), UTC)) for each in active)
        if hour == 4:
            broken.clear()
            command("retry", "job")
        run_hourly(1)
    assert sorted(handled) == sorted(Cart.objects.values_list("pk", flat=True))
    assert (FailedItem.objects.count(), Alert.objects.filter(kind="notice").count()) == (0, 0)
