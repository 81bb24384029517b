"""A preview's counts are those of the real delete, and counting stays within its time and memory."""

import json
import uuid
from dataclasses import asdict
from random import Random

import pytest
from django.contrib.contenttypes.models import ContentType
from django.db import OperationalError, connection, models, transaction
from django.db.models import ProtectedError
from django.db.models.deletion import Collector
from django.db.models.signals import post_delete, pre_delete
from django.utils import timezone

from maintenance.batch.deleting import counting, reach, sizes
from maintenance.rules.deletions import Deletions, sentences
from tests.batch import library
from tests.batch.library import Atlas, Book, Label, Loan, Reader, Review, Shelf, Tag
from tests.site.shop.models import BillTotal, Cart, Customer, GiftCart, Item, Line, Token, UuidKey
from tests.support.marks import on_all_databases
from tests.support.shortcuts import make_items, statements

PLENTY = 60


@pytest.fixture
def shelves(database):
    ContentType.objects.clear_cache()
    library.create_tables()


def fill_at_random(random):
    def maybe(rows, chance):
        return random.choice(rows) if rows and random.random() < chance else None

    shelves, books = [], []
    for number in range(12):
        links = {"inside": maybe(shelves, 0.2), "after": maybe(shelves, 0.2)}
        shelves.append(Shelf.objects.create(code=f"s{number}", old=random.random() < 0.7, **links))
    Shelf.objects.filter(pk=shelves[0].pk).update(inside=maybe(shelves, 0.5))  # This may close a cycle.
    for number in range(15):
        fields = {"shelf": random.choice(shelves), "spare_shelf": maybe(shelves, 0.3), "sequel": maybe(books, 0.5)}
        fields["cover"] = random.choice(["", "plain.png", "shared.png", f"{number}.png"])
        is_atlas = random.random() < 0.3
        books.append(Atlas(drawer=maybe(shelves, 0.7), **fields) if is_atlas else Book(**fields))
        books[-1].save()
    for number in range(6):
        Tag.objects.create(about=random.choice(shelves))
        Label.objects.create(shelf=random.choice(shelves), number=number)
        Reader.objects.create(favourite=maybe(books, 0.8)).shelves.set(random.sample(shelves, 2))
    for _ in range(random.randrange(2)):
        Loan.objects.create(book=random.choice(books))
    for _ in range(random.randrange(4)):
        Review.objects.create(book=random.choice(books), shelf=random.choice(shelves))


def deletable(roots):
    """Ask Django's Collector, and drop roots until it has no objection."""

    def collected(chosen):
        collector = Collector("default")
        collector.collect(chosen, fail_on_restricted=False)
        gone = {(model, row.pk) for model, rows in collector.data.items() for row in rows}
        gone |= {(rows.model, row.pk) for rows in collector.fast_deletes for row in rows}
        fields = [(model, rows) for model, fields in collector.restricted_objects.items() for rows in fields.values()]
        return gone, {(model, row.pk) for model, rows in fields for row in rows}

    trees = {}
    for root in roots:
        try:
            trees[root.pk] = collected([root])
        except ProtectedError:
            continue
    while True:
        gone = set().union(*(rows for rows, _ in trees.values()))
        if len(free := {pk: tree for pk, tree in trees.items() if tree[1] <= gone}) == len(trees):
            return list(free)
        trees = free


def compare_with_the_real_delete(seed):
    with transaction.atomic():
        fill_at_random(Random(seed))
        roots = Shelf.objects.filter(old=True)
        found, free, matching = counting.count(roots, seconds=PLENTY, files=True), deletable(roots), roots.count()
        covers = dict(Book.objects.values_list("pk", "cover"))
        sequels, favourites = set(Book.objects.exclude(sequel=None)), set(Reader.objects.exclude(favourite=None))

        with connection.constraint_checks_disabled():  # MariaDB refuses a RESTRICT chain in some orders.
            _, deleted = Shelf.objects.filter(pk__in=free).delete()

        assert (found.deletes, found.roots, found.blocked) == (deleted, len(free), matching - len(free)), seed
        updates = {
            "library.Book.sequel": len(sequels & set(Book.objects.filter(sequel=None))),
            "library.Reader.favourite": len(favourites & set(Reader.objects.filter(favourite=None))),
        }
        assert found.updates == {field: count for field, count in updates.items() if count}, seed
        staying = set(Book.objects.values_list("pk", flat=True))
        assert found.files == len({name for pk, name in covers.items() if pk not in staying} - {"", "plain.png"})
        assert (found.table, found.estimate, bool(found.blocked_by)) == (12, False, bool(found.blocked))
        transaction.set_rollback(True)


def test_the_counts_are_those_of_the_real_delete(shelves):
    compare_with_the_real_delete(0)


@pytest.mark.slow
@on_all_databases
def test_the_counts_are_those_of_the_real_delete_for_many_shapes_of_data(shelves):
    for seed in range(1, 11):
        compare_with_the_real_delete(seed)


def test_a_restrict_chain_goes_whole_unless_its_end_stays(shelves):
    Shelf.objects.bulk_create(Shelf(pk=n, code=n, after_id=n - 1 or None) for n in range(1, 41))
    assert counting.count(Shelf.objects.all(), seconds=PLENTY).deletes == {"library.Shelf": 40}
    found = counting.count(Shelf.objects.exclude(pk=40), seconds=PLENTY)
    assert (found.deletes, found.blocked, found.blocked_by, found.samples) == ({}, 39, ["library.Shelf.after"], [])
    assert sentences(found) == [
        "It would delete nothing.",
        "39 rows are protected by library.Shelf.after, and would stay.",
    ]


def make_customers(count, carts, lines):
    Customer.objects.bulk_create(Customer(pk=n + 1) for n in range(count))
    Cart.objects.bulk_create(Cart(pk=n + 1, customer_id=n // carts + 1) for n in range(count * carts))
    Line.objects.bulk_create(Line(cart_id=n // lines + 1) for n in range(count * carts * lines))


@on_all_databases
def test_counting_only_reads_and_counts_a_row_once_however_often_a_join_repeats_it(database):
    make_customers(4, carts=2, lines=3)
    heard = []

    def hear(**details):
        heard.append(details)

    pre_delete.connect(hear, sender=Cart), post_delete.connect(hear, sender=Line)
    with statements() as seen:
        found = counting.count(Customer.objects.filter(cart__open=True, pk__lte=3).select_for_update(), seconds=PLENTY)
    pre_delete.disconnect(hear, sender=Cart), post_delete.disconnect(hear, sender=Line)

    assert {sql.split()[0] for sql in seen} <= {"SELECT", "BEGIN", "SET", "ROLLBACK"}
    assert not heard and not any("FOR UPDATE" in sql for sql in seen)
    assert Deletions(**json.loads(json.dumps(asdict(found)))) == found
    assert sentences(found, samples=True) == [
        "It would delete 3 rows of shop.Customer, which is 75% of the table.",
        "With dependants, that is 27 rows: 18 shop.Line, 6 shop.Cart, 3 shop.Customer.",
        "shop.Cart has a pre_delete receiver, which may need the dependants or refuse the delete.",
        "So each row is deleted with all of its dependants in one transaction.",
        "For example: pk 1; pk 2; pk 3.",
    ]


def test_more_rows_than_fit_in_memory_give_an_estimate(database, monkeypatch):
    make_customers(100, carts=3, lines=2)
    Token.objects.bulk_create(Token(customer_id=pk) for pk in range(1, 51) for _ in range(2))
    monkeypatch.setattr(reach, "MOST_ROWS", 300)
    found = counting.count(Customer.objects.all(), seconds=PLENTY)
    assert 60 < found.deletes.pop("shop.Token") < 140  # Only the older half of the customers have tokens.
    assert found.estimate and found.deletes == {"shop.Customer": 100, "shop.Cart": 300, "shop.Line": 600}
    assert "about 100 rows" in sentences(found)[0] and "estimates" in sentences(found)[-1]


def test_one_tree_that_does_not_fit_gives_what_was_seen(database, monkeypatch):
    make_customers(1, carts=500, lines=0)
    monkeypatch.setattr(reach, "MOST_ROWS", 300)
    found = counting.count(Customer.objects.all(), seconds=PLENTY)
    assert found.estimate and found.deletes == {"shop.Customer": 1, "shop.Cart": 299}


def test_rows_that_nothing_refers_to_take_no_memory(database, monkeypatch):
    Token.objects.bulk_create(Token(customer=customer) for customer in [Customer.objects.create()] * 500)
    Line.objects.bulk_create(
        Line(cart=cart) for cart in [GiftCart.objects.create(customer=Customer.objects.get())] * 50
    )
    monkeypatch.setattr(reach, "MOST_ROWS", 10)
    for rows in (Customer.objects.all(), Token.objects.all()):
        found = counting.count(rows, seconds=PLENTY)
        assert not found.estimate and found.deletes["shop.Token"] == 500


def made(name, base=library.Base, **fields):
    """A model with a table, in a registry that the other tests do not see."""
    options = {"app_label": "library", "apps": fields.pop("apps"), "proxy": fields.pop("proxy", False)}
    model = type(name, (base,), {"__module__": __name__, "Meta": type("Meta", (), options), **fields})
    if not options["proxy"]:
        with connection.schema_editor() as editor:
            editor.create_model(model)
    return model


@pytest.mark.skipif(not hasattr(models, "DB_CASCADE"), reason="It came with Django 6.1.")
@on_all_databases
def test_rows_that_the_database_deletes_or_updates_are_counted(database):
    apps = library.new_registry()
    box = made("Box", apps=apps)
    bag = made("Bag", apps=apps, box=models.ForeignKey(box, models.DB_CASCADE))
    bead = made("Bead", apps=apps, bag=models.ForeignKey(bag, models.DB_CASCADE))
    pin = made("Pin", apps=apps, bag=models.ForeignKey(bag, models.DB_SET_NULL, null=True))
    for each in [bag.objects.create(box=box.objects.create(pk=pk)) for pk in (1, 2)]:
        bead.objects.create(bag=each), bead.objects.create(bag=each), pin.objects.create(bag=each)
    found = counting.count(box.objects.filter(pk=1), seconds=PLENTY)
    assert found.deletes == {"library.Box": 1, "library.Bag": 1, "library.Bead": 2}
    assert found.updates == {"library.Pin.bag": 1}


def test_a_proxy_keeps_its_label_and_the_sites_own_on_delete_is_taken_to_cascade(database):
    apps = library.new_registry()
    crate = made("Crate", apps=apps)
    old = made("OldCrate", crate, apps=apps, proxy=True)
    jar = made("Jar", apps=apps, crate=models.ForeignKey(crate, lambda *given: models.CASCADE(*given)))
    jar.objects.create(crate=crate.objects.create())
    found = counting.count(old.objects.all(), seconds=PLENTY)
    assert found.deletes == old.objects.all().delete()[1] == {"library.OldCrate": 1, "library.Jar": 1}
    assert "library.Jar.crate are counted as deleted" in sentences(found)[-1]


ENDLESS = {
    "sqlite": "(WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT COUNT(*) FROM n) > 0",
    "postgresql": "pg_sleep(600) IS NOT NULL",
    "mysql": "SLEEP(600) = 0",
}


@on_all_databases
def test_a_rule_that_never_answers_is_cut_off_and_is_not_taken_for_empty(database):
    make_items(3)
    rows = Item.objects.extra(where=[ENDLESS[connection.vendor]])
    found = counting.count(rows, seconds=0.1)
    assert found.estimate and sentences(found)[0] == "It is not known how much it would delete."
    assert Item.objects.count() == 3


def test_an_error_is_not_taken_for_the_time_limit(database):
    with pytest.raises(OperationalError, match="no such table"):
        counting.count(BillTotal.objects.all(), seconds=PLENTY)


@on_all_databases
def test_a_size_is_estimated_from_stretches_all_over_the_table(database, monkeypatch):
    random = Random(0)
    make_items(1000)
    UuidKey.objects.bulk_create(UuidKey(id=uuid.UUID(int=random.getrandbits(128), version=4)) for _ in range(1000))
    monkeypatch.setattr(sizes, "_ROWS_PER_STRETCH", 30)
    monkeypatch.setattr(sizes.Deadline, "part", lambda self, share: sizes.Deadline("default", 0))
    for rows, real in ((Item.objects.filter(pk__lte=300), 300), (UuidKey.objects.all(), 1000)):
        estimate, exact = sizes.size([rows], sizes.Deadline("default", PLENTY))
        unsorted = rows.model is UuidKey and database == "mariadb" and connection.mysql_is_mariadb
        assert not exact and estimate == (None if unsorted else pytest.approx(real, rel=0.2))


def test_a_sample_shows_the_date_that_the_rule_reads_and_survives_a_broken_str(database, monkeypatch):
    Item.objects.create(pk=7, created="2020-03-04 05:06Z")
    rows = Item.objects.filter(created__lt=timezone.now())
    assert counting.count(rows, seconds=PLENTY).samples == ["pk 7 (created 2020-03-04 05:06 UTC)"]
    monkeypatch.setattr(Item, "__str__", lambda self: 1 / 0, raising=False)
    assert counting.count(rows, seconds=PLENTY).samples == ["pk 7"]


@pytest.mark.parametrize(("roots", "share"), [(1, "less than 1%"), (500, "50%"), (999, "99%"), (1000, "100%")])
def test_a_share_is_never_rounded_to_none_or_all(roots, share):
    assert f"which is {share} of the folder" in sentences(Deletions(roots=roots, files=roots, table=1000))[0]
