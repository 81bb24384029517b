"""A failed item never drops out of sight."""

from datetime import timedelta

import pytest
from django.db.models import F
from django.utils.timezone import now

from maintenance.models import Alert, FailedItem
from maintenance.testing import run_due, run_task, travel
from tests.site.shop.models import Cart, Item, TextKey
from tests.support import tables
from tests.support.batches import declare, done, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, make_items, statements

pytestmark = pytest.mark.usefixtures("database")


def notices():
    return list(Alert.objects.filter(task="job", kind="notice").values_list("text", flat=True))


def counted_as_left():
    return tables.tallies("job")["counters"].get("items_left", 0)


def failed_keys():
    return sorted(FailedItem.objects.values_list("key", flat=True))


def since_last_success(batch):
    since = batch.run.last_success
    return Item.objects.filter(created__gte=since) if since else Item.objects.all()


def make_old_items(count, bad):
    make_items(count, bad)
    Item.objects.update(created=now() - timedelta(hours=1))


@with_both_handlers
@pytest.mark.parametrize("passes_between", [0, 2])
@on_all_databases
def test_an_item_is_retried_after_last_success_has_moved_past_it(paged, passes_between):
    make_old_items(5, bad={3})
    declare(paged=paged, items=since_last_success)
    assert run_task("job").items_failed == 1
    for _ in range(passes_between):
        run_task("job")
    Item.objects.update(bad=False)
    with travel(120):
        assert run_due()["job"].processed == 1
    assert (done(), failed_keys(), notices(), counted_as_left()) == (dict.fromkeys(range(1, 6), 1), [], [], 0)


def test_under_last_success_an_item_reaches_quarantine_and_can_be_released():
    make_old_items(3, bad={2})
    told = []
    declare(items=since_last_success, max_attempts=3, on_quarantine=lambda self, item, error: told.append(item.pk))
    for hours in range(5):
        with travel(hours * 3600):
            run_task("job")
    assert (told, list(FailedItem.objects.values_list("key", "retry_at"))) == ([2], [("2", None)])
    Item.objects.update(bad=False)
    with travel(6 * 3600):
        assert command("retry", "job").code == 0
        run_task("job")
    assert (done(), failed_keys()) == ({1: 1, 2: 1, 3: 1}, [])


def test_under_last_success_the_other_filters_still_hold_for_a_retry():
    make_old_items(3, bad={2})
    declare(items=lambda self: since_last_success(self).filter(rank=0))
    run_task("job")
    Item.objects.filter(pk=2).update(bad=False, rank=1)
    with travel(120):
        run_task("job")
    assert (done()[2], failed_keys(), counted_as_left(), len(notices())) == (0, [], 1, 1)


@with_both_handlers
@pytest.mark.parametrize("wait", [0, 120], ids=["before its retry", "at its retry"])
@pytest.mark.parametrize("how", ["filtered out", "deleted"])
def test_items_that_leave_are_counted_and_told_in_one_notice(paged, wait, how):
    make_items(50, bad={17, 29, 43})
    declare(paged=paged, items=lambda self: Item.objects.filter(done=0, rank=0))
    assert run_task("job").items_failed == 3
    leaving = Item.objects.filter(bad=True)
    leaving.delete() if how == "deleted" else leaving.update(rank=1)
    with travel(wait):
        assert run_task("job").processed == 0
    with travel(3600):
        run_task("job")
    (notice,) = notices()
    assert all(key in notice for key in ("17", "29", "43"))
    assert (counted_as_left(), failed_keys()) == (3, [])


@on_all_databases
def test_a_later_departure_gets_a_notice_of_its_own():
    make_items(5, bad={2, 4})
    declare(items=lambda self: Item.objects.filter(done=0), max_attempts=None)
    run_task("job")
    for hours, key in enumerate((2, 4), 1):
        Item.objects.filter(pk=key).delete()
        with travel(hours * 3600):
            run_task("job")
    assert (len(notices()), counted_as_left()) == (2, 2)


def test_a_departure_is_told_even_if_the_run_then_fails():
    make_items(5, bad={2, 4})
    declare(items=lambda self: Item.objects.filter(done=0))
    run_task("job")
    Item.objects.filter(pk=2).delete()
    with travel(120):
        assert run_task("job").items_failed == 1
    assert (failed_keys(), len(notices()), counted_as_left()) == (["4"], 1, 1)


def test_an_item_that_its_own_failed_attempt_took_out_of_items_is_told():
    make_items(3, bad={2})
    declare(items=lambda self: Item.objects.filter(done=0), options={"atomic": False})
    run_task("job")
    with travel(120):
        run_task("job")
    assert (len(notices()), counted_as_left()) == (1, 1)


def test_a_quarantined_item_that_leaves_is_no_news():
    make_items(3, bad={2})
    declare(items=lambda self: Item.objects.filter(done=0), max_attempts=1)
    run_task("job")
    Item.objects.filter(pk=2).delete()
    run_task("job")
    assert (notices(), counted_as_left()) == ([], 0)


@with_both_handlers
@pytest.mark.parametrize("max_attempts", [1, 5], ids=["quarantined", "waiting"])
@pytest.mark.parametrize("model", [Cart, TextKey])
def test_a_failed_key_does_not_hide_the_same_key_of_another_model(paged, max_attempts, model):
    make_items(17, bad={16})
    model.objects.bulk_create(model(pk=key) for key in (15, 16, 17))
    source, seen = [Item], []

    def handle(batch, row):
        if getattr(row, "bad", False):
            raise ValueError("bad")
        seen.append(int(row.pk))

    declare(handle, paged=paged, items=lambda self: source[0].objects.all(), max_attempts=max_attempts)
    assert run_task("job").items_failed == 1
    source[0] = model
    for hours in (1, 2):
        seen.clear()
        with travel(hours * 3600):
            run_task("job")
        assert sorted(seen) == [15, 16, 17]


@on_all_databases
def test_the_same_key_can_fail_in_the_other_model_too():
    make_items(2, bad={2})
    Cart.objects.bulk_create([Cart(pk=1), Cart(pk=2, open=False)])
    source = [Item]

    def handle(batch, row):
        if row.pk == 2:
            raise ValueError(type(row).__name__)
        Item.objects.filter(pk=1).update(done=F("done") + 1)

    declare(handle, items=lambda self: source[0].objects.all(), max_attempts=1)
    run_task("job")
    source[0] = Cart
    result = run_task("job")
    assert (result.status, result.processed, result.items_failed, done()[1]) == ("succeeded", 1, 1, 2)
    assert "Cart" in FailedItem.objects.get(model="shop.cart").error


def test_a_run_that_only_loses_items_has_not_succeeded_at_anything():
    make_items(3, bad={2})
    declare(items=lambda self: Item.objects.filter(done=0))
    run_task("job")
    Item.objects.filter(pk=2).delete()
    with travel(120):
        assert (run_due()["job"].status, counted_as_left()) == ("idle", 1)


@on_all_databases
def test_a_locked_retry_finds_an_item_that_is_older_than_last_success():
    make_old_items(3, bad={2})

    def items(batch):
        return Item.objects.filter(done=0, created__lt=batch.run.last_success or now()).select_for_update()

    declare(items=items)
    run_task("job")
    Item.objects.update(bad=False)
    with travel(120):
        run_task("job")
    assert (done()[2], notices()) == (1, [])


def test_someone_is_told_of_an_item_that_is_quarantined_and_leaves_before_the_watchdog_runs():
    make_items(3, bad={2})
    declare(
        items=lambda self: Item.objects.filter(done=0), max_attempts=1, on_quarantine=lambda _, item, __: item.delete()
    )
    run_task("job")
    run_task("job")
    run_task("maintenance.watchdog")
    assert Alert.objects.filter(task="job").count() == 1


def test_looking_for_items_that_left_reads_no_tracebacks():
    make_items(6, bad={2, 3, 4})
    declare(max_attempts=1)
    run_task("job")
    Item.objects.filter(pk=3).delete()
    with statements() as seen:
        run_task("job")
    assert failed_keys() == ["2", "4"]
    assert not [sql for sql in seen if "faileditem" in sql and "traceback" in sql]
