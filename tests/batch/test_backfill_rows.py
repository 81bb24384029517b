"""A backfill skips no row and handles none twice, whatever visitors change."""

import json
from collections import Counter
from datetime import timedelta
from random import Random

import pytest
from django.db.models import Count, F
from django.utils.timezone import now

from maintenance import Expect, Purge, run_now
from maintenance.batch.backfill.sweeps import MOST_LAST_LOOKS
from maintenance.models import FailedItem, KeyValue, TaskState
from maintenance.testing import run_due, run_task, travel
from tests.site.shop.models import Bill, Item, PairKey, Part, Special, TextKey, UuidKey
from tests.support import tables
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, make_items, status

pytestmark = pytest.mark.usefixtures("database")
SHARED = {"workers": 3, "heavy": True}
in_every_mode = pytest.mark.parametrize("mode", [{}, {"atomic": False}, SHARED], ids=["atomic", "not_atomic", "shared"])


def backfill(handle=count_once, mode=(), **attributes):
    declare(handle, options={"once": True, **dict(mode)}, **{"page_size": 4} | attributes)


def is_done():
    return status("job")["health"] == "done"


def run(**options):
    return run_task("job", **options)


def finish(between=lambda: None, step=3):
    for _ in range(100):
        if (result := run(interrupt_after=step)).status != "partial":
            return result
        between()
    raise AssertionError("The backfill does not end.")


def once_each(count):
    return dict.fromkeys(range(1, count + 1), 1)


def unfilled(batch):
    return Item.objects.filter(done=0)


def make_bills(count):
    Bill.objects.bulk_create(Bill(pk=number) for number in range(1, count + 1))


def add_a_cent(batch, bill):
    bill.cents += 1
    bill.save()


def cents():
    return dict(Bill.objects.values_list("pk", "cents"))


@in_every_mode
@with_both_handlers
@pytest.mark.parametrize("rows_leave", [False, True], ids=["stay", "leave"])
@pytest.mark.parametrize("seed", [2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (0, 1))])
def test_each_row_is_handled_once_however_visitors_move_it(seed, rows_leave, paged, mode):
    random, calls = Random(seed), Counter()
    Item.objects.bulk_create(Item(pk=pk, rank=random.randrange(10)) for pk in range(1, 21))
    order_by = [["rank"], ["-rank"], ["day", "-rank"]][seed]

    def visit():
        for pk in random.sample(range(1, 21), 3):
            day = random.choice([None, f"2030-01-0{random.randint(1, 9)}"])
            Item.objects.filter(pk=pk).update(rank=random.randrange(-10, 20), day=day)

    def handle(batch, item):
        calls[item.pk] += 1
        count_once(batch, item)
        if not paged:  # The rest of the page has been read already.
            visit()

    rows = {"items": unfilled} if rows_leave else {}
    backfill(handle, mode, paged=paged, order_by=order_by, **rows)
    finish(visit, step=random.randint(2, 6))
    assert (done(), calls, is_done()) == (once_each(20), once_each(20), True)
    assert not KeyValue.objects.filter(kind="handled").exists()


@on_all_databases
@in_every_mode
@with_both_handlers
def test_rows_that_visitors_save_under_an_auto_now_ordering_are_all_handled(paged, mode):
    make_bills(12)
    backfill(add_a_cent, mode, paged=paged, items=lambda _: Bill.objects.filter(cents=0).order_by("updated"))
    finish(lambda: [bill.save() for bill in Bill.objects.filter(cents=0)])
    assert (cents(), is_done()) == (once_each(12), True)


@in_every_mode
@pytest.mark.parametrize("rows", [{}, {"items": unfilled}], ids=["stay", "leave"])
def test_an_explicit_ordering_is_honoured(rows, mode):
    Item.objects.bulk_create(Item(pk=pk, rank=pk % 5) for pk in range(1, 11))
    seen = []
    backfill(lambda batch, item: (seen.append(item.pk), count_once(batch, item)), mode, order_by="-rank", **rows)
    finish()
    assert seen == [9, 4, 8, 3, 7, 2, 6, 1, 10, 5]


@in_every_mode
@with_both_handlers
def test_a_filter_that_is_widened_halfway_covers_the_rows_on_both_sides(paged, mode):
    Item.objects.bulk_create(Item(pk=pk, rank=pk % 2) for pk in range(1, 21))
    ranks = [1]
    backfill(mode=mode, paged=paged, items=lambda _: Item.objects.filter(done=0, rank__in=ranks))
    run(interrupt_after=5)
    ranks.append(0)
    Item.objects.create(pk=21)
    finish()
    assert (done(), is_done()) == (once_each(20) | {21: 0}, True)


@on_all_databases
@pytest.mark.parametrize("model", [UuidKey, TextKey, PairKey])
@pytest.mark.parametrize("base", ["purge", "batch"])
def test_a_last_look_works_with_any_key(model, base):
    keys = {UuidKey: lambda n: {}, TextKey: lambda n: {"id": f"é{n}"}, PairKey: lambda n: {"shelf": n % 3, "code": n}}
    model.objects.bulk_create(model(**keys[model](number)) for number in range(12))
    spared = list(model.objects.order_by("-pk").values_list("pk", flat=True)[:2])
    body = {"items": lambda _: model.objects.exclude(pk__in=spared).order_by("-pk")}
    if base == "purge":
        body |= {"base": Purge, "paged": True, "process_page": Purge.process_page}
    backfill(lambda _, row: row.delete(), **body)
    run(interrupt_after=4)
    spared.clear()
    finish()
    assert (model.objects.count(), is_done()) == (0, True)


@in_every_mode
@with_both_handlers
def test_an_auto_now_ordering_is_refused_if_rows_stay_and_a_new_ordering_repeats_nothing(paged, mode):
    make_bills(10)
    order = ["updated"]
    backfill(add_a_cent, mode, paged=paged, items=lambda _: Bill.objects.order_by(*order))
    for _ in range(2):
        result = run_now("job")
        assert (result.status, is_done(), ledgered()) == ("failed", False, {})
        assert "'updated', an auto_now field" in result.error
        assert sum(cents().values()) == (0 if mode.get("atomic", True) else 4 if paged else 1)
    order[:] = ["pk"]
    finish()
    assert (cents(), is_done()) == (once_each(10), True)


def test_a_row_that_only_the_next_run_would_match_again_counts_as_staying():
    make_bills(8)
    backfill(add_a_cent, items=lambda _: Bill.objects.filter(updated__lt=now()))
    finish()
    assert (cents(), is_done()) == (once_each(8), True)


@pytest.mark.parametrize(("paged", "mode"), [(False, {}), (True, {}), (False, {"atomic": False}), (True, SHARED)])
@pytest.mark.parametrize("rows", [{}, {"items": unfilled}], ids=["stay", "leave"])
def test_failed_rows_are_left_to_their_retries(rows, paged, mode):
    make_items(10, bad={2, 7})
    backfill(mode=mode, paged=paged, order_by="rank", handle=fail_first, **rows)
    finish(lambda: Item.objects.filter(pk=2).update(rank=F("rank") - 1))
    assert (ledgered(), is_done()) == ({"2": (1, False), "7": (1, False)}, False)
    Item.objects.update(bad=False)
    with travel(120):
        run_due()
        assert (done(), is_done()) == (once_each(10), True)


def fail_first(batch, item):
    """It fails before it writes, so that it suits atomic=False too."""
    if item.bad:
        raise ValueError("bad")
    count_once(batch, item)


@in_every_mode
def test_a_row_that_is_retried_during_the_pass_is_not_met_again(mode):
    make_items(10, bad={1})
    backfill(fail_first, mode, order_by="rank")
    run(interrupt_after=3)
    Item.objects.update(bad=False)
    with travel(120):
        finish()
        assert (done(), is_done()) == (once_each(10), True)


@in_every_mode
def test_a_quarantined_row_that_a_person_dismisses_is_not_handled_again(mode):
    make_items(8, bad={1})
    backfill(fail_first, mode, items=unfilled, max_attempts=1)
    run(interrupt_after=3)
    assert ledgered() == {"1": (1, True)}
    FailedItem.objects.all().delete()
    Item.objects.update(bad=False)
    finish()
    assert (done(), is_done()) == (once_each(8) | {1: 0}, True)


SHAPES = {
    "aggregate": lambda: Item.objects.annotate(parts=Count("part")).filter(parts__gt=0).order_by("parts", "rank"),
    "join": lambda: Item.objects.filter(part__isnull=False).order_by("rank"),
    "distinct": lambda: Item.objects.filter(part__isnull=False).distinct().order_by("rank"),
    "deferred": lambda: Item.objects.only("bad").prefetch_related("part_set").order_by(F("rank") * 2),
    "locked": lambda: Item.objects.select_for_update().order_by("rank"),
    "inherited": lambda: Special.objects.order_by("rank"),
}


@on_all_databases
@pytest.mark.parametrize("rows_leave", [False, True], ids=["stay", "leave"])
@pytest.mark.parametrize("shape", SHAPES)
def test_any_kind_of_queryset_is_exact(shape, rows_leave):
    for pk in range(1, 7):
        Part.objects.bulk_create(Part(item=item) for item in [Special.objects.create(id=pk, rank=pk)] * 2)
    backfill(items=lambda _: SHAPES[shape]().filter(**{"done": 0} if rows_leave else {}))
    finish(lambda: Item.objects.update(rank=7 - F("rank")), step=2)
    assert (done(), is_done()) == (once_each(6), True)


@in_every_mode
def test_rows_that_keep_coming_back_fail_the_run_until_that_stops(mode):
    make_items(2)
    calls, undoing = [], [True]

    def handle(batch, item):
        calls.append(item.pk)
        count_once(batch, item)
        if undoing:
            Item.objects.exclude(pk=item.pk).update(done=0)

    backfill(handle, mode, items=unfilled)
    result = run_now("job")
    assert (result.status, is_done()) == ("failed", False)
    assert "something keeps writing more rows" in result.error and len(calls) <= 2 * (MOST_LAST_LOOKS + 1)
    undoing.clear()
    finish()
    assert (done(), is_done()) == (once_each(2), True)


@in_every_mode
def test_a_new_ordering_is_refused_where_it_would_repeat_rows_and_rewind_starts_again(mode):
    make_items(8)
    order = ["pk"]
    backfill(mode=mode, items=lambda _: Item.objects.order_by(*order))
    run(interrupt_after=3)
    order[:] = ["rank"]
    assert "Restore the ordering (id)" in run_now("job").error
    assert command("rewind", "job").code == 0
    finish()
    assert done() == once_each(8) | {1: 2, 2: 2, 3: 2}


def test_rewind_forgets_the_handled_rows():
    make_items(6)
    backfill(order_by="rank")
    run(interrupt_after=2)
    assert command("rewind", "job").code == 0
    finish()
    assert done() == once_each(6) | {1: 2, 2: 2}


def test_with_resume_off_no_row_is_repeated():
    make_items(10)
    backfill(resume=False)
    finish()
    assert (done(), is_done()) == (once_each(10), True)


@in_every_mode
def test_a_missed_expectation_does_not_start_the_pass_again(mode):
    make_items(3)
    backfill(mode=mode | {"expect": Expect(at_least=5)})
    assert [ending(run_now("job")) for _ in range(2)] == ["failed/expectation"] * 2
    assert (done(), is_done()) == (once_each(3), False)


def test_each_job_has_its_own_record():
    make_items(6)
    backfill(mode={"for_each": lambda: ["a", "b"]}, order_by="rank", max_items=4)
    for minutes in range(4):
        with travel(timedelta(minutes=minutes)):
            run_due()
    assert done() == dict.fromkeys(range(1, 7), 2)


def store_as_release_0_2_did():
    progress = json.loads(tables.state("job").progress)
    progress["cursor"] = {name: progress["cursor"][name] for name in ("order", "after", "end", "top", "last_value")}
    TaskState.objects.filter(name="job").update(progress=json.dumps(progress))
    KeyValue.objects.filter(kind="handled").delete()


@in_every_mode
@pytest.mark.parametrize("order_by", ["pk", "rank"])
def test_a_pass_that_release_0_2_left_open_repeats_no_row(order_by, mode):
    make_items(8)
    backfill(mode=mode, order_by=order_by)
    run(interrupt_after=3)
    store_as_release_0_2_did()
    finish()
    assert (done(), is_done()) == (once_each(8), True)


def test_a_pass_that_release_0_2_left_open_takes_a_last_look_if_its_rows_have_left():
    make_items(8)
    backfill(items=unfilled, order_by="rank")
    run(interrupt_after=3)
    store_as_release_0_2_did()
    Item.objects.filter(pk__gt=5).update(rank=1)
    finish()
    assert (done(), is_done()) == (once_each(8), True)
