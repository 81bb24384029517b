"""Nullable, annotated and related orderings."""

from datetime import date
from random import Random

import pytest
from django.db.models import Count, F, Q
from django.db.models.functions import Lower

from maintenance.testing import run_task
from tests.site.shop.models import Cart, Customer, Item, Part
from tests.support.batches import count_once, declare, done
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]

ORDERINGS = [
    ["day"],
    ["-day"],
    [F("day").desc(nulls_last=True)],
    [F("day").asc(nulls_last=True), "-rank"],
    [F("day").asc(nulls_first=True)],
    ["rank", F("day").desc(nulls_first=True)],
    ["-parts"],
    ["share", "day"],
    ["urgent"],
    [Lower("label").desc()],
]


def in_slices(items, **attributes):
    seen = []
    declare(lambda batch, item: seen.append(item.pk), items=lambda self: items, page_size=4, **attributes)
    assert any(run_task("job", interrupt_after=7).reason == "drained" for _ in range(8))
    return seen


@pytest.mark.parametrize("terms", ORDERINGS, ids=str)
def test_each_row_is_handled_once_and_in_that_order(terms):
    random = Random(1)
    days = [None, None, date(2024, 1, 1), date(2024, 1, 2)]
    Item.objects.bulk_create(
        Item(pk=pk, rank=random.randrange(3), day=random.choice(days), label=random.choice("aBc"))
        for pk in range(1, 31)
    )
    Part.objects.bulk_create(Part(item_id=random.randrange(1, 31)) for _ in range(30))
    rows = Item.objects.annotate(share=F("rank") / 3.0, urgent=Q(rank=2))
    rows = (rows.annotate(parts=Count("part")) if "-parts" in terms else rows).order_by(*terms, "pk")
    assert in_slices(rows) == [item.pk for item in rows]


@pytest.mark.parametrize("term", ["customer__guest", "-customer__guest", "customer"])
@pytest.mark.parametrize("lock", [False, True])
def test_a_related_column_includes_rows_with_no_relation(term, lock):
    customers = [None, Customer.objects.create(guest=True), Customer.objects.create(guest=False)]
    Cart.objects.bulk_create(Cart(pk=pk, customer=customers[pk % 3]) for pk in range(1, 20))
    rows = Cart.objects.order_by(term, "pk")
    assert in_slices(rows.select_for_update() if lock else rows) == [cart.pk for cart in rows]


def test_a_handler_that_raises_a_nullable_column_does_not_meet_its_row_again():
    Item.objects.bulk_create(Item(pk=pk, day=date(2024, 1, pk) if pk < 5 else None) for pk in range(1, 8))

    def handle(batch, item):
        count_once(batch, item)
        Item.objects.filter(pk=item.pk).update(day=date(2025, 1, 1))

    declare(handle, order_by=[F("day").asc(nulls_last=True)], page_size=2)
    assert (ending(run_task("job", interrupt_after=20)), set(done().values())) == ("succeeded/drained", {1})
