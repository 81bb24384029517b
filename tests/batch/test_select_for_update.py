"""items() that ends in select_for_update(): each item is read again under lock, and passed over if it has changed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest
from django.db import connection, connections, transaction
from django.db.models import Value
from django.utils.timezone import now

from maintenance.models import FailedItem
from maintenance.testing import run_task, travel
from tests.batch.visitors import at_every_point, long_ago, on_servers, stale, use_repeatable_read
from tests.site.shop.models import Cart, Customer, GiftCart, Line
from tests.support.batches import declare, with_both_handlers
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.shortcuts import command, ending

pytestmark = pytest.mark.usefixtures("database")


def fill(model=Cart):
    Cart.objects.all().delete()
    for key in (1, 2, 3):
        model.objects.create(pk=key, touched=long_ago())


def expired(model=Cart):
    return stale(model.objects).filter(open=True)


def close(batch, cart):
    cart.open = False
    cart.save()  # every column, so a stale copy would undo the visitor's write


def expire(handle=close, items=lambda: expired().select_for_update(), **how):
    declare(handle, items=lambda self: items(), **how)


def still_open():
    return set(Cart.objects.filter(open=True).values_list("pk", flat=True))


def revive(linger):
    return {3} if Cart.objects.filter(pk=3, open=True).update(touched=now()) else set()


def revive_slowly(linger):
    revived = revive(linger)
    linger()
    return revived


def revive_in_reverse(linger):
    return revive_slowly(linger) | ({2} if Cart.objects.filter(pk=2, open=True).update(touched=now()) else set())


def check(visitor, model=Cart):
    spared = 0
    for result, revived in at_every_point(lambda: fill(model), lambda: run_task("job"), visitor):
        assert not FailedItem.objects.exists()
        # A run that gave way may leave the rest to the next.
        processed = result.processed + (run_task("job").processed if result.status != "succeeded" else 0)
        assert (still_open(), processed) == (revived, 3 - len(revived))
        spared += bool(revived)
    assert spared


@contextmanager
def locked_by_a_visitor(key):
    """For the block, or for so long that whatever ends the block must have waited for it."""
    locked, ended = Event(), Event()

    def hold():
        with closing(connections["default"]), transaction.atomic():
            Cart.objects.filter(pk=key).update(open=True)
            locked.set()
            return ended.wait(10)

    with ThreadPoolExecutor(1) as visitor:
        held = visitor.submit(hold)
        assert locked.wait(30)
        try:
            yield
        finally:
            ended.set()
        assert held.result(), "The run waited for the locked row."


@on_all_databases
@with_both_handlers
def test_a_revived_cart_is_neither_closed_nor_counted(paged):
    expire(paged=paged)
    check(revive)


@on_servers
@with_both_handlers
@pytest.mark.parametrize("visitor", [revive_slowly, revive_in_reverse])
def test_a_visitor_whose_transaction_is_open_wins_and_does_not_fail(paged, visitor):
    expire(paged=paged)
    check(visitor)


@on_servers
@with_both_handlers
def test_a_revived_cart_is_spared_at_repeatable_read(paged, monkeypatch):
    use_repeatable_read(monkeypatch)
    expire(paged=paged)
    check(revive)


@on_servers
def test_a_column_of_the_parent_table_is_tested_under_lock():
    expire(items=lambda: expired(GiftCart).select_for_update())
    check(revive_slowly, GiftCart)


@on_postgresql
@pytest.mark.parametrize("how", [{"of": ("self",)}, {"no_key": True}], ids=str)
def test_the_locks_own_arguments_work(how):
    expire(items=lambda: expired().select_related("customer").select_for_update(**{"of": ("self",), **how}))
    check(revive)


@on_all_databases
@with_both_handlers
def test_the_handler_gets_the_row_as_it_is_under_lock(paged):
    customer = Customer.objects.create()
    expire(paged=paged)
    visits = at_every_point(
        fill, lambda: run_task("job"), lambda _: Cart.objects.filter(pk=3).update(customer=customer)
    )
    for result, _ in visits:
        assert (result.processed, still_open(), Cart.objects.get(pk=3).customer) == (3, set(), customer)


@on_all_databases
@with_both_handlers
def test_related_rows_and_annotations_reach_the_handler(paged):
    fill()
    Cart.objects.filter(pk=2).update(customer=Customer.objects.create())
    Line.objects.create(cart_id=3)
    seen = []

    def items():
        rows = expired().select_related("customer").prefetch_related("line_set").annotate(tag=Value("x"))
        return rows.select_for_update()  # PostgreSQL cannot lock the nullable side of this join

    expire(lambda _, cart: seen.append((cart.tag, bool(cart.customer), len(cart.line_set.all()))), items, paged=paged)
    assert ending(run_task("job")) == "succeeded/drained"
    assert seen == [("x", False, 0), ("x", True, 0), ("x", False, 1)]


@on_servers
@with_both_handlers
@pytest.mark.parametrize("how", ["skip_locked", "nowait"])
def test_a_locked_row_is_not_waited_for_charged_or_lost(paged, how):
    fill()
    expire(items=lambda: expired().select_for_update(**{how: True}), paged=paged)
    with locked_by_a_visitor(2):
        first = run_task("job")
        assert 2 in still_open()
        assert first.processed == 3 - len(still_open()) > 0
        assert not FailedItem.objects.filter(attempts__gt=0).exists()
    with travel(3600):
        assert first.processed + run_task("job").processed == 3
    assert still_open() == set()


def fail_once_at(key):
    trouble = {key}

    def handle(batch, cart):
        if cart.pk in trouble:
            raise ValueError("not now")
        close(batch, cart)

    return handle, trouble


@on_all_databases
@with_both_handlers
def test_a_retry_is_tested_under_lock_too(paged):
    handle, trouble = fail_once_at(3)
    expire(handle, paged=paged)

    def fail_first():
        FailedItem.objects.all().delete()
        fill()
        trouble.add(3)
        assert run_task("job").items_failed == 1
        trouble.clear()

    def retry():
        with travel(3600):
            return run_task("job")

    for result, revived in at_every_point(fail_first, retry, revive):
        assert (still_open(), result.processed) == (revived, 1 - len(revived))


@on_servers
def test_skip_locked_does_not_take_a_locked_failed_item_for_one_that_left():
    fill()
    handle, trouble = fail_once_at(2)
    expire(handle, lambda: expired().select_for_update(skip_locked=True))
    assert run_task("job").items_failed == 1
    trouble.clear()
    with locked_by_a_visitor(2), travel(3600):
        run_task("job")
    assert list(FailedItem.objects.values_list("key", flat=True)) == ["2"]


@on_all_databases
def test_with_atomic_false_it_either_holds_or_is_refused_by_name():
    fill()
    expire(options={"atomic": False})
    result = run_task("job")
    if result.status == "failed":
        assert "atomic" in result.error
        assert "select_for_update" in result.error
        assert (still_open(), FailedItem.objects.count()) == ({1, 2, 3}, 0)
    else:
        check(revive)


@on_all_databases
def test_a_pass_whose_rows_are_all_passed_over_but_one_drains():
    fill()

    def handle(batch, cart):
        close(batch, cart)
        Cart.objects.exclude(pk=cart.pk).update(touched=now())

    expire(handle)
    result = run_task("job")
    assert (ending(result), result.processed, result.items_failed, still_open()) == ("succeeded/drained", 1, 0, {2, 3})


@on_all_databases
def test_a_dry_run_counts_the_rows():
    fill()
    expire()
    (shown,) = command("run", "job", "--dry-run", "--json").json
    assert (shown["items"], shown["error"], still_open()) == (3, "", {1, 2, 3})


def test_a_row_that_is_passed_over_is_no_success_among_failures():
    fill()

    def handle(batch, cart):
        raise ValueError("the service is down")

    def revive_the_second(execute, sql, *arguments):
        if "maintenance_faileditem" in sql and sql.startswith("INSERT"):
            Cart.objects.filter(pk=2).update(touched=now())
        return execute(sql, *arguments)

    expire(handle)
    with connection.execute_wrapper(revive_the_second):
        result = run_task("job")
    assert (ending(result), result.processed, result.items_failed) == ("failed/too_many_errors", 0, 2)
