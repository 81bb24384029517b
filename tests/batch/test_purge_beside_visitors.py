"""A row whose update committed is never deleted, wherever in the purge that update falls."""

from datetime import timedelta

import pytest
from django.db.models.signals import post_delete
from django.utils.timezone import now

from maintenance import Purge, task
from maintenance.contrib import delete_older_than
from maintenance.models import FailedItem
from maintenance.testing import run_task
from tests.batch.visitors import at_every_point, long_ago, on_servers, stale, use_repeatable_read
from tests.site.shop.models import Cart, Customer, GiftCart, Line, Token
from tests.support.marks import on_all_databases

pytestmark = pytest.mark.usefixtures("database")

KEYS = (1, 2, 3)
SHAPES = {
    "plain": lambda: stale(Token.objects),
    "cascade": lambda: stale(Cart.objects),
    "join": lambda: stale(Token.objects).filter(customer__guest=True),
    "join and cascade": lambda: stale(Cart.objects).filter(line__amount__gt=0),
    "subquery": lambda: Token.objects.filter(pk__in=stale(Token.objects).values("pk")),
    "inherited": lambda: stale(GiftCart.objects),
}


def declare(items):
    task(name="job", cooldown=0)(type("Job", (Purge,), {"items": lambda self: items()}))


def fill(model):
    Customer.objects.all().delete()
    customer = Customer.objects.create()
    for key in KEYS:
        model.objects.create(pk=key, customer=customer, touched=long_ago())
    if model is not Token:
        Line.objects.bulk_create(Line(cart_id=key) for key in KEYS * 2)


def touch(model, key):
    table = Token if model is Token else Cart
    return {key} if table.objects.filter(pk=key).update(touched=now()) else set()


def commits_at_once(model, linger):
    return touch(model, 3)


def commits_late(model, linger):
    revived = touch(model, 3)
    linger()
    return revived


def takes_rows_in_reverse(model, linger):
    return commits_late(model, linger) | touch(model, 2)


def writes_the_child_first(model, linger):
    Line.objects.filter(cart=3).update(amount=2)
    linger()
    return touch(model, 3)


def check(model, visitor, after_each=lambda revived: None):
    visits = at_every_point(lambda: fill(model), lambda: run_task("job"), lambda linger: visitor(model, linger))
    spared = 0
    for result, revived in visits:
        assert not FailedItem.objects.exists()
        # A run that gave way may leave the rest to the next.
        processed = result.processed + (run_task("job").processed if result.status != "succeeded" else 0)
        assert set(model.objects.values_list("pk", flat=True)) == revived
        if model is not Token:
            assert sorted(Line.objects.values_list("cart", flat=True)) == sorted([*revived] * 2)
        assert processed == len(KEYS) - len(revived)
        after_each(revived)
        spared += bool(revived)
    assert spared


@on_all_databases
def test_delete_older_than_spares_a_revived_cart_and_its_lines():
    delete_older_than(Cart, "touched", timedelta(days=7), name="job", cooldown=0)
    check(Cart, commits_at_once)


@on_servers
@pytest.mark.parametrize("visitor", [commits_at_once, commits_late])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_revived_row_is_neither_deleted_nor_counted(shape, visitor):
    declare(SHAPES[shape])
    check(SHAPES[shape]().model, visitor)


@on_servers
@pytest.mark.parametrize("visitor", [commits_at_once, commits_late])
@pytest.mark.parametrize("shape", ["plain", "cascade"])
def test_a_revived_row_is_spared_at_repeatable_read(shape, visitor, monkeypatch):
    use_repeatable_read(monkeypatch)
    declare(SHAPES[shape])
    check(SHAPES[shape]().model, visitor)


@on_servers
@pytest.mark.parametrize("visitor", [takes_rows_in_reverse, writes_the_child_first])
def test_a_visitor_who_locks_in_another_order_does_not_fail(visitor):
    declare(SHAPES["cascade"])
    check(Cart, visitor)


@on_all_databases
def test_no_delete_signal_is_sent_for_a_row_that_stays():
    signalled = set()

    def note(instance, origin, **kwargs):
        if origin.model is Token:  # not the clearing up between two visits
            signalled.add(instance.pk)

    def compare(revived):
        assert signalled == set(KEYS) - revived
        signalled.clear()

    declare(SHAPES["plain"])
    post_delete.connect(note, sender=Token)
    try:
        check(Token, commits_at_once, compare)
    finally:
        post_delete.disconnect(note, sender=Token)


@on_servers
def test_a_query_in_items_does_not_hide_a_later_update_at_repeatable_read(monkeypatch):
    use_repeatable_read(monkeypatch)
    declare(lambda: stale(Cart.objects).filter(customer__guest=Customer.objects.exists()))
    check(Cart, commits_at_once)
