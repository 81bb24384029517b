"""`run --dry-run` says what a purge would delete, and why a run would not get that far."""

import pytest
from django.db import connection
from django.db.models import Count

from maintenance import Batch, Feed, Purge, run_now, task
from maintenance.contrib import delete_older_than
from maintenance.management import dry_run
from maintenance.models import Run
from tests.batch import library
from tests.batch.library import Book, Loan, Reader, Shelf
from tests.batch.test_counting import ENDLESS, make_customers
from tests.site.shop.models import Cart, Customer, GiftCart, Item, Line, Note, PairKey, Part
from tests.support.clock import later
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, make_items

pytestmark = pytest.mark.usefixtures("database")


def dry(name="job"):
    (row,) = command("run", name, "--dry-run", "--json").json
    return row


@on_all_databases
def test_it_gives_the_counts_that_the_run_then_records():
    @task(name="job")
    class OldShelves(Purge):
        def items(self):
            return Shelf.objects.filter(old=True)

    library.create_tables()
    shelves = [Shelf.objects.create(code=number, old=number < 4) for number in range(10)]
    books = [Book.objects.create(shelf=shelf) for shelf in shelves for _ in range(2)]
    Loan.objects.create(book=books[0]), Reader.objects.create(favourite=books[2])

    assert command("run", "job", "--dry-run").out.splitlines()[:5] == [
        "job: would run, with 4 items",
        "    It would delete 3 rows of library.Shelf, which is 30% of the table.",
        "    With dependants, that is 9 rows: 6 library.Book, 3 library.Shelf.",
        "    In 1 row that stays, library.Reader.favourite would be set to null or another value.",
        "    1 row is protected by library.Loan.book, and would stay.",
    ]
    row = dry()
    assert Shelf.objects.count() == 10 and not Run.objects.exists()
    run_now("job")
    expected = ({"library.Shelf": 3, "library.Book": 6}, 1)
    assert (row["deletes"], row["blocked"]) == Run.objects.values_list("deletes", "blocked").get() == expected


def test_it_says_that_the_brake_would_hold_the_pass_until_that_is_approved():
    delete_older_than(Item, "created", "30m", name="job")
    make_items(200), later(3600)
    said = command("run", "job", "--dry-run")
    assert said.code == 0 and said.out.startswith("job: would wait for approval, with 200 items")
    assert dry()["needs_approval"] and not dry()["would_run"] and not alerts()
    run_now("job"), command("approve", "job")
    assert not dry()["needs_approval"]


def test_it_says_that_call_delete_is_missing(monkeypatch):
    monkeypatch.setattr(Item, "delete", lambda self: None, raising=False)
    delete_older_than(Item, "created", "30m", name="job")
    said = command("run", "job", "--dry-run")
    assert said.code == 1 and said.out.startswith("job: would fail") and "call_delete" in dry()["error"]


def test_it_says_when_the_sites_own_code_does_the_deleting():
    delete_older_than(Note.with_trash, "created", "30m", name="job")
    Note.objects.create(), later(3600)
    assert "The site's own code does the deleting." in dry()["preview"]


def test_a_purge_with_no_rows_has_empty_counts_and_other_tasks_have_none():
    delete_older_than(Item, "created", "30m", name="job")
    task(name="function")(lambda: None)

    @task(name="feed")
    class Mail(Feed):
        fetch = key = process = lambda self, value: 1 / 0

    assert (dry()["deletes"], dry()["blocked"], dry()["preview"]) == ({}, 0, "It would delete nothing.")
    for name in ("function", "feed"):
        assert dry(name)["deletes"] is None and "It cannot be previewed" in command("run", name, "--dry-run").out


@on_all_databases
@pytest.mark.parametrize(("kind", "said"), [(Purge, "It is not known how much"), (Batch, "could not be counted")])
def test_a_rule_that_never_answers_does_not_hang_it(monkeypatch, kind, said):
    @task(name="job")
    class Slow(kind):
        def items(self):
            return Item.objects.extra(where=[ENDLESS[connection.vendor]])

        def process_page(self, items):
            pass

    make_items(3), monkeypatch.setattr(dry_run, "_SECONDS", 0.05)
    row = dry()
    assert (row["items"], row["estimate"], row["error"]) == (None, True, "") and said in row["preview"]


@on_all_databases
@pytest.mark.parametrize(
    "rows",
    [
        lambda: Customer.objects.annotate(carts=Count("cart")).filter(carts__gt=1),
        lambda: Cart.objects.filter(line__amount=1).distinct().select_related("customer").prefetch_related("line_set"),
        lambda: GiftCart.objects.only("open").order_by("-touched"),
        lambda: PairKey.objects.filter(shelf=1),
    ],
    ids=["aggregate", "join", "child model", "composite key"],
)
def test_any_kind_of_rule_is_counted_as_it_is_deleted(rows):
    task(name="job")(type("Rule", (Purge,), {"items": lambda self: rows(), "__module__": __name__}))
    make_customers(2, carts=2, lines=2), Cart.objects.filter(pk=1).delete()
    Line.objects.create(cart=GiftCart.objects.create(pk=9, customer_id=2))
    PairKey.objects.bulk_create(PairKey(shelf=shelf, code=code) for shelf in (1, 2) for code in "ab")
    row = dry()
    run_now("job")
    assert row["deletes"] == Run.objects.get().deletes != {} and row["samples"]


@pytest.mark.slow
def test_each_job_is_counted_on_its_own_database(other_database):
    delete_older_than(Item, "created", "30m", name="job", for_each=lambda: ["default", "other"])
    Part.objects.using("other").create(item=Item.objects.using("other").create()), make_items(2), later(3600)
    found = {row["name"]: row["deletes"] for row in command("run", "job", "--dry-run", "--json").json}
    assert found == {"job/default": {"shop.Item": 2}, "job/other": {"shop.Item": 1, "shop.Part": 1}}


def test_the_rule_may_read_its_period():
    @task(name="job")
    class New(Purge):
        def items(self):
            assert self.run.since is None
            return Item.objects.filter(created__lt=self.run.until)

    make_items(3), later(3600)
    assert dry()["deletes"] == {"shop.Item": 3}
