from datetime import date, timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Q
from django.db.models.signals import post_delete
from django.utils import timezone

from maintenance import contrib, run_now
from maintenance.testing import run_task
from tests.site.shop.models import Item, PairKey, Part, Special
from tests.support.marks import on_all_databases
from tests.support.shortcuts import make_items, statements

pytestmark = pytest.mark.usefixtures("database")
NAME = "shop.keep_newest_item"


def left(using="default"):
    return sorted(Item.objects.using(using).values_list("pk", flat=True))


@on_all_databases
@pytest.mark.parametrize(
    ("count", "kept"), [(1, [1]), (3, [1, 4, 5]), (6, [1, 2, 3, 4, 5, 6]), (7, [1, 2, 3, 4, 5, 6])]
)
def test_the_higher_key_wins_a_tie_and_rows_with_no_date_stay_uncounted(count, kept):
    for pk, day in enumerate([9, 5, 5, 5, 5, 1, None, None], start=1):
        Item.objects.create(pk=pk, day=day and date(2020, 1, day))
    contrib.keep_newest("shop.Item", "day", count)
    result = run_now(NAME)
    assert (left(), result.processed, result.error) == ([*kept, 7, 8], 6 - len(kept), "")


@on_all_databases
def test_a_table_with_no_cascade_and_a_composite_key():
    PairKey.objects.bulk_create(PairKey(shelf=shelf, code=code) for shelf in (1, 2, 3) for code in "abc")
    contrib.keep_newest(PairKey, "shelf", 4, name="trim")
    assert run_now("trim").processed == 5
    assert {row.pk for row in PairKey.objects.all()} == {(2, "c"), (3, "a"), (3, "b"), (3, "c")}


@on_all_databases
def test_a_join_counts_each_row_once_and_other_rows_stay():
    make_items(6)
    Part.objects.bulk_create(Part(item_id=pk) for pk in (2, 3, 4, 5, 6) for _ in range(3))
    contrib.keep_newest(Item, "pk", 3, where=Q(part__isnull=False))
    assert (run_now(NAME).processed, left()) == (2, [1, 4, 5, 6])


@on_all_databases
def test_a_child_model_is_ranked_by_its_parents_field():
    for pk in (1, 2, 3):
        Special.objects.create(pk=pk, rank=-pk)
    contrib.keep_newest(Special, "rank", 2, name="trim")
    assert (run_now("trim").processed, left()) == (1, [1, 2])


@on_all_databases
def test_rows_that_become_the_newest_between_slices_stay(settings):
    make_items(30)
    contrib.keep_newest(Item, "pk", 10)
    settings.MAINTENANCE = {"TASKS": {NAME: {"page_size": 2}}}
    run_task(NAME, interrupt_after=4)
    assert 20 < len(left()) < 30
    Item.objects.filter(pk__gt=22).delete()
    Item.objects.create(pk=40)
    run_now(NAME)
    assert left() == [*range(14, 23), 40]


@on_all_databases
def test_rows_that_become_the_newest_during_a_run_stay(settings):
    def remove_the_newest(instance, **kwargs):
        if instance.pk == 3:
            Item.objects.filter(pk__gt=22).delete()

    make_items(30)
    contrib.keep_newest(Item, "pk", 10)
    settings.MAINTENANCE = {"TASKS": {NAME: {"page_size": 2}}}
    post_delete.connect(remove_the_newest, sender=Item)
    try:
        run_now(NAME)
    finally:
        post_delete.disconnect(remove_the_newest, sender=Item)
    assert left() == list(range(13, 23))


@pytest.mark.parametrize("helper", ["keep_newest", "delete_older_than"])
def test_a_queryset_chooses_the_rows_and_the_database(other_database, helper):
    for using in ("default", "other"):
        for pk in (1, 2, 3, 4):
            created = timezone.now() - timedelta(days=10 - pk)
            Item.objects.using(using).create(pk=pk, bad=pk != 1, created=created)
    limit = 1 if helper == "keep_newest" else timedelta(days=6.5)
    getattr(contrib, helper)(Item.objects.using("other").filter(bad=True), "created", limit, name="trim")
    assert (run_now("trim").processed, left("other"), left()) == (2, [1, 4], [1, 2, 3, 4])


def test_declaring_runs_no_query():
    with statements() as seen:
        contrib.keep_newest(Item.objects.all(), "created", 5)
        contrib.delete_older_than(Item.objects, "created", timedelta(1))
    assert seen == []


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (lambda: (Item, "-created", 5), "Did you mean 'created'"),
        (lambda: (Item, "created", 0), "1 or more"),
        (lambda: (Item, "created", True), "whole number"),
        (lambda: (Item.objects.all()[5:], "created", 5), "no slice"),
        (lambda: (Item.objects.reverse(), "created", 5), "reverse"),
        (lambda: (Item.objects.values(), "created", 5), "values"),
    ],
)
def test_a_wrong_line_fails_at_start_up(arguments, advice):
    with pytest.raises(ImproperlyConfigured, match=advice):
        contrib.keep_newest(*arguments())
