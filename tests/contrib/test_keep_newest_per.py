"""keep_newest(per=), judged by the rows that are left."""

import random
from collections import defaultdict
from datetime import UTC, date, datetime, timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import Q
from django.db.models.signals import pre_delete

from maintenance import contrib, run_now
from maintenance.batch.sources import estimate, newest
from maintenance.models import Alert, FailedItem
from maintenance.testing import run_task
from tests.site.shop.models import BillTotal, Cart, Customer, Item, Line, PairKey, Part, Token
from tests.support.clock import later
from tests.support.marks import on_all_databases, on_two_databases
from tests.support.shortcuts import command, ending, statements

pytestmark = pytest.mark.usefixtures("database")
START = datetime(2020, 1, 1, tzinfo=UTC)


@pytest.fixture
def in_small_steps(monkeypatch, settings):
    """Stretches and pages end in the middle of groups."""
    monkeypatch.setattr(newest, "_SHORTEST_STRETCH", 7)
    settings.MAINTENANCE = {"TASKS": {"trim": {"page_size": 4}}}


def keys(model=Item):
    return set(model.objects.values_list("pk", flat=True))


def newest_of(rows, field, count, per):
    groups = defaultdict(set)
    for key, value, *group in rows.values_list("pk", field, *per):
        groups[tuple(group)].add((value, key))
    return {key for group in groups.values() for _, key in sorted(group)[-count:]}


def make_random_items(count=60):
    dice = random.Random(1)
    Item.objects.bulk_create(
        Item(
            pk=number,
            label=dice.choice(["", "a", "ü'%"]),
            rank=dice.randrange(4),
            day=dice.choice([None, date(2020, 1, 1), date(2020, 1, 2)]),
            created=START + timedelta(seconds=dice.randrange(9) / 8),
        )
        for number in range(1, count + 1)
    )


def make_groups(groups, size):
    """In each group, a higher key is newer."""
    Item.objects.bulk_create(Item(pk=100 * g + n, rank=g) for g in range(1, groups + 1) for n in range(size))


@pytest.mark.slow
@on_all_databases
@pytest.mark.parametrize("per", [["rank"], ["day"], ["label", "day"]], ids=str)
def test_each_group_keeps_its_newest(in_small_steps, per):
    make_random_items()
    kept = newest_of(Item.objects, "created", 3, per)
    contrib.keep_newest(Item, "created", 3, per=per, name="trim")
    result = run_now("trim")
    assert (keys(), result.processed, result.error) == (kept, 60 - len(kept), "")
    assert ending(run_now("trim")) == "idle/nothing_to_do"


@pytest.mark.slow
@on_all_databases
@pytest.mark.parametrize(
    ("model", "per"), [(Token, "customer"), (Cart, " customer_id "), (Cart, "customer__guest,open")]
)
def test_foreign_keys_and_the_rows_that_have_none(model, per):
    owners = [None, *Customer.objects.bulk_create(Customer(pk=n, guest=n > 1) for n in (1, 2, 3))]
    model.objects.bulk_create(model(customer=owners[n % 4], touched=START - timedelta(n)) for n in range(16))
    kept = newest_of(model.objects, "touched", 2, per.strip().split(","))
    contrib.keep_newest(model, "touched", 2, per=per, name="trim")
    assert (run_now("trim").error, keys(model)) == ("", kept)


@pytest.mark.slow
@on_all_databases
def test_a_composite_key(in_small_steps):
    PairKey.objects.bulk_create(PairKey(shelf=shelf, code=code) for shelf in (1, 2, 3) for code in "abcde")
    contrib.keep_newest(PairKey, "code", 1, per="shelf", name="trim")
    assert (run_now("trim").error, keys(PairKey)) == ("", {(1, "e"), (2, "e"), (3, "e")})


@on_all_databases
def test_long_texts_that_differ_only_at_their_end_are_two_groups():
    texts = ["x" * 3000 + end for end in "abab"]
    made = [Alert.objects.create(text=text, raised=number, kind="old") for number, text in enumerate(texts)]
    contrib.keep_newest(Alert, "raised", 1, per="text", name="trim")
    assert (run_now("trim").error, keys(Alert)) == ("", {made[2].pk, made[3].pk})


@on_all_databases
def test_rows_outside_the_rule_are_neither_counted_nor_deleted():
    for pk, day in enumerate([1, 2, 3, 4, None], start=1):
        Item.objects.create(pk=pk, day=day and date(2020, 1, day))
    Part.objects.bulk_create(Part(item_id=pk) for pk in (1, 2, 3, 5) for _ in range(3))
    contrib.keep_newest(Item, "day", 2, per="rank", where=Q(part__isnull=False), name="trim")
    assert (run_now("trim").processed, keys()) == (1, {2, 3, 4, 5})


@on_all_databases
@pytest.mark.parametrize("forgets_plan", [False, True])
def test_a_plan_that_visitors_have_outdated_leaves_no_group_short(in_small_steps, monkeypatch, forgets_plan):
    monkeypatch.setattr(newest, "_SHORTEST_STRETCH", 1000)
    make_groups(5, 6)
    contrib.keep_newest(Item, "pk", 2, per="rank", where=Q(bad=False), name="trim")
    run_task("trim", interrupt_after=1)
    Item.objects.filter(pk__in=[204, 205]).delete()
    Item.objects.filter(pk=305).update(bad=True)
    Item.objects.filter(pk=405).update(rank=9)
    Item.objects.create(pk=506, rank=5)
    kept = newest_of(Item.objects.filter(bad=False), "pk", 2, ["rank"]) | {305}
    if forgets_plan:
        newest._plans.reset()
    run_now("trim")
    assert keys() >= kept
    run_now("trim")
    assert keys() == kept


@on_two_databases
def test_a_visitor_deletes_the_newest_rows_just_before_the_page_is_deleted():
    Token.objects.bulk_create(Token(pk=number) for number in range(1, 7))
    contrib.keep_newest(Token, "pk", 2, per="customer", name="trim")
    visits = ["DELETE FROM shop_token WHERE id > 4"]

    def visit_first(execute, sql, *arguments):
        if visits and sql.startswith("DELETE") and "shop_token" in sql:
            with connection.cursor() as cursor:
                cursor.execute(visits.pop())
        return execute(sql, *arguments)

    with connection.execute_wrapper(visit_first):
        run_now("trim")
    assert not visits and keys(Token) >= {3, 4}
    run_now("trim")
    assert keys(Token) == {3, 4}


@pytest.mark.slow
@on_two_databases
@pytest.mark.parametrize("options", [{"workers": 2}, {"once": True}], ids=str)
def test_with_workers_and_as_a_backfill(in_small_steps, options):
    make_groups(4, 5)
    contrib.keep_newest(Item, "pk", 1, per="rank", name="trim", **options)
    assert (ending(run_now("trim")), keys()) == ("succeeded/drained", {104, 204, 304, 404})


def test_a_key_that_repeats_in_an_unmanaged_table_takes_no_kept_row_along():
    with connection.cursor() as cursor:
        cursor.execute("CREATE TABLE shop_billtotal (status text, cents integer)")
        try:
            cursor.execute("INSERT INTO shop_billtotal VALUES ('a', 1), ('b', 1), ('a', 2)")
            contrib.keep_newest(BillTotal, "status", 1, per="cents", name="trim")
            assert ("same primary key" in run_now("trim").error, BillTotal.objects.count()) == (True, 3)
        finally:
            cursor.execute("DROP TABLE shop_billtotal")


@pytest.mark.slow
def test_a_count_too_large_to_list_in_a_statement(in_small_steps, monkeypatch):
    monkeypatch.setattr(newest, "_MOST_KEYS", 3)
    make_random_items()
    kept = newest_of(Item.objects, "created", 5, ["label", "day"])
    contrib.keep_newest(Item, "created", 5, per=("label", "day"), name="trim")
    assert (run_now("trim").error, keys()) == ("", kept)


@pytest.mark.slow
@pytest.mark.parametrize(("visitor_deletes", "left"), [([], {103, 203}), ([103], {101, 203})])
def test_a_failed_row_is_judged_again_at_its_retry(visitor_deletes, left):
    def refuse(instance, **kwargs):
        assert instance.pk != 101

    make_groups(2, 4)
    contrib.keep_newest(Item, "pk", 1, per="rank", name="trim")
    pre_delete.connect(refuse, sender=Item)
    try:
        assert run_now("trim").items_failed == 1
    finally:
        pre_delete.disconnect(refuse, sender=Item)
    Item.objects.filter(pk__in=visitor_deletes).delete()
    later(3600)
    run_now("trim")
    assert (keys(), FailedItem.objects.count()) == (left, 0)


def test_more_pages_and_more_runs_do_not_rank_the_table_again(settings):
    make_groups(6, 5)
    contrib.keep_newest(Item, "pk", 1, per="rank", name="trim", confirm_over=None)
    settings.MAINTENANCE = {"TASKS": {"trim": {"page_size": 2}}}
    with statements() as seen:
        while run_task("trim", interrupt_after=4).status == "partial":
            pass
    assert (len(keys()), sum("COUNT(*) OVER" in sql for sql in seen)) == (6, 1)


@pytest.mark.slow
@on_all_databases
def test_a_table_too_large_to_rank_in_time_is_estimated_and_braked(monkeypatch):
    def too_slow_to_rank(self, query, **how):
        with statements() as seen:
            answer = read(self, query, **how)
        if any(" OVER " in sql for sql in seen):
            raise newest.sizes.TooMuch
        return answer

    read = newest.sizes.Deadline.read
    monkeypatch.setattr(newest.sizes.Deadline, "read", too_slow_to_rank)
    monkeypatch.setattr(estimate, "count", lambda ranges, vendor: None)
    owners = Customer.objects.bulk_create(Customer(pk=number) for number in range(1, 41))
    Cart.objects.bulk_create(Cart(pk=number + 1, customer=owners[number % 40]) for number in range(400))
    Line.objects.bulk_create(Line(cart_id=number + 1) for number in range(400))
    contrib.keep_newest(Cart, "pk", 2, per="customer", name="strict")
    contrib.keep_newest(Cart, "pk", 9, per="customer", name="mild")
    contrib.keep_newest(Cart, "pk", 10, per="customer", name="idle")
    assert command("run", "strict", "--dry-run", "--json").json[0]["deletes"] == {"shop.Cart": 320, "shop.Line": 320}
    assert ending(run_now("strict")) == "skipped/needs_approval"
    assert ending(run_now("idle")) == "idle/nothing_to_do"
    assert run_now("mild").processed == 40


@pytest.mark.parametrize(
    ("per", "advice"),
    [
        ("custmer", "Did you mean 'customer'"),
        ("line", "plain fields or foreign keys"),
        ("open__x", "not a foreign key"),
        ("touched", "Remove it"),
        ("", "plain fields"),
        ([], "list of such names"),
        (3, "list of such names"),
    ],
)
def test_a_wrong_per_fails_at_start_up(per, advice):
    with pytest.raises(ImproperlyConfigured, match=advice):
        contrib.keep_newest(Cart, "touched", 1, per=per)
