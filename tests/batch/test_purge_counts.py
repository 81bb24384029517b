"""A purge says what it really deleted, and its advice keeps the meaning."""

from datetime import timedelta

import pytest
from django.core.checks import run_checks
from django.utils.timezone import now

from maintenance import Purge, contrib, task
from maintenance.testing import run_task
from tests.site.shop.models import Item, Note, Part
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending, make_items

pytestmark = pytest.mark.usefixtures("database")

WEEK = timedelta(days=7)


def declare(items, **attributes):
    task(name="job", cooldown=0)(type("Job", (Purge,), {"items": lambda self: items(), **attributes}))


def make_notes(count, *, trashed, using="default"):
    Note.plain.using(using).bulk_create(Note(created=now() - 2 * WEEK, trashed=trashed) for _ in range(count))


def test_the_refusal_of_a_slice_advises_keep_newest():
    make_items(5)
    declare(lambda: Item.objects.order_by("-created")[2:])
    result = run_task("job")
    assert (result.status, Item.objects.count()) == ("failed", 5)
    assert "keep_newest" in result.error
    assert "set max_items" not in result.error


@pytest.mark.parametrize(("count", "kept"), [(3, [1, 2, 3]), (1, [1]), (9, [1, 2, 3, 4, 5, 6])])
def test_keep_newest_keeps_them_in_every_pass(count, kept):
    Item.objects.bulk_create(Item(pk=key, created=now() - key * WEEK) for key in range(1, 7))
    contrib.keep_newest(Item, "created", count, name="job", cooldown=0)
    results = [run_task("job", interrupt_after=2) for _ in range(5)]
    assert sorted(Item.objects.values_list("pk", flat=True)) == kept
    assert (sum(each.processed for each in results), results[-1].status) == (6 - len(kept), "idle")


@on_all_databases
def test_keep_newest_never_keeps_too_few_when_dates_tie():
    moment = now()
    Item.objects.bulk_create(Item(pk=key, created=moment - WEEK * (key < 3)) for key in range(1, 9))
    contrib.keep_newest(Item, "created", 3, name="job")
    assert ending(run_task("job")) == "succeeded/drained"
    assert Item.objects.filter(created=moment).count() == Item.objects.count() >= 3


@pytest.mark.parametrize(("count", "page_size"), [(20, 500), (20, 3), (1, 500)])
@on_all_databases
def test_a_delete_that_leaves_the_rows_in_items_fails_the_run(count, page_size):
    make_notes(count, trashed=True)
    declare(lambda: Note.with_trash.filter(trashed=True), page_size=page_size)
    result = run_task("job")
    assert (result.status, result.processed, Note.plain.count()) == ("failed", 0, count)
    assert "delet" in result.error.lower()


def test_a_page_handler_of_ones_own_that_leaves_the_rows_fails_too():
    make_notes(5, trashed=True)

    def process_page(self, notes):
        Purge.process_page(self, notes)

    declare(lambda: Note.with_trash.filter(trashed=True), process_page=process_page)
    result = run_task("job")
    assert (result.status, result.processed) == ("failed", 0)


@on_all_databases
def test_a_soft_delete_that_takes_rows_out_of_items_is_counted():
    make_notes(20, trashed=False)
    declare(Note.objects.all, page_size=6)
    result = run_task("job")
    assert (ending(result), result.processed) == ("succeeded/drained", 20)
    assert Note.plain.filter(trashed=True).count() == 20


@on_all_databases
def test_children_are_not_counted():
    make_items(4)
    Part.objects.bulk_create(Part(item_id=key) for key in (1, 1, 2, 4))
    declare(Item.objects.all)
    assert (run_task("job").processed, Item.objects.count(), Part.objects.count()) == (4, 0, 0)


def test_delete_older_than_empties_the_trash_through_a_queryset():
    make_notes(20, trashed=True)
    make_notes(2, trashed=False)
    Note.plain.create(trashed=True)
    contrib.delete_older_than(Note.plain.filter(trashed=True), "created", WEEK, cooldown=0)
    assert (run_task("shop.delete_old_note").processed, Note.plain.count()) == (20, 3)
    make_notes(4, trashed=True)
    assert (run_task("shop.delete_old_note").processed, Note.plain.count()) == (4, 3)


def test_a_manager_that_needs_a_tenant_does_not_break_the_checks(monkeypatch):
    def no_tenant(manager):
        raise LookupError

    contrib.delete_older_than(Note, "created", WEEK, name="job")
    monkeypatch.setattr(type(Note.objects), "get_queryset", no_tenant)
    assert "maintenance.E015" not in [each.id for each in run_checks(tags=["maintenance"])]
    assert "LookupError" in run_task("job").error


def test_delete_older_than_fails_on_a_queryset_that_only_marks_rows():
    make_notes(20, trashed=True)
    contrib.delete_older_than(Note.with_trash.filter(trashed=True), "created", WEEK, name="job")
    result = run_task("job")
    assert (result.status, result.processed, Note.plain.count()) == ("failed", 0, 20)


@pytest.mark.usefixtures("other_database")
def test_a_queryset_chooses_the_database():
    make_notes(3, trashed=True)
    make_notes(5, trashed=True, using="other")
    contrib.delete_older_than(Note.plain.using("other"), "created", WEEK, name="job")
    assert (run_task("job").processed, Note.plain.count(), Note.plain.using("other").count()) == (5, 3, 0)


@pytest.mark.parametrize("tied", [1, 7])
@pytest.mark.parametrize("order", ["created", "-created"])
@on_all_databases
def test_a_large_page_ends_at_its_limit_whether_or_not_dates_tie(tied, order):
    moment = now()
    Item.objects.bulk_create(Item(pk=key, created=moment - key // tied * WEEK / 7) for key in range(1, 1301))
    declare(Item.objects.all, order_by=order, page_size=1200, max_items=1200)
    result = run_task("job")
    kept = list(Item.objects.values_list("pk", flat=True))
    assert (ending(result), result.processed, len(kept)) == ("partial/max_items", 1200, 100)
    assert max(kept) <= 100 + tied if order == "created" else min(kept) > 1200 - tied
