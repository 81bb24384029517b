"""With no option set, a handler undoes nothing that a visitor writes to its items, and keeps no visitor waiting."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from decimal import Decimal

import pytest
from django.db import connection, connections, transaction
from django.db.models import Count, F
from django.db.models.signals import post_save, pre_delete, pre_save
from django.utils.timezone import now

from maintenance.models import FailedItem
from maintenance.testing import run_task, travel
from tests.batch.visitors import at_every_point, long_ago, on_servers, own_connection, stale, use_repeatable_read
from tests.site.shop.models import Bill, BillTotal, Cart, Customer, GiftCart, Item, Line
from tests.support.batches import declare, with_both_handlers
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.shortcuts import ending

pytestmark = pytest.mark.usefixtures("database")
atomic_or_not = pytest.mark.parametrize("atomic", [True, False], ids=["atomic", "not atomic"])


def visitor(write):
    """Commit a write on another connection. It fails if the run makes it wait."""

    def visit():
        with closing(own_connection()) as connections["default"]:
            if connection.vendor == "sqlite":
                connection.cursor().execute("PRAGMA busy_timeout = 2000")
            elif connection.vendor == "postgresql":
                connection.cursor().execute("SET lock_timeout = '2s'")
            else:
                connection.cursor().execute("SET innodb_lock_wait_timeout = 2")
            return write()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(visit).result()


def edit(key, **values):
    return visitor(lambda: Bill.objects.filter(pk=key).update(**values))


def bills(*fields):
    return list(Bill.objects.order_by("pk").values_list(*fields, flat=len(fields) == 1))


def open_bills():
    return Bill.objects.filter(status="open")


def batch(handle, *, count=1, items=open_bills, atomic=True, paged=False, meanwhile=None):
    """`meanwhile` is what a visitor does during the first call for the last bill. Returns the keys of all calls."""
    Bill.objects.bulk_create(Bill(pk=key) for key in range(1, count + 1))
    calls = []

    def process(self, bill):
        calls.append(bill.pk)
        if meanwhile and calls.count(count) == 1 and bill.pk == count:
            meanwhile()
        handle(bill)

    declare(process, paged=paged, items=lambda self: items(), options={"atomic": atomic})
    return calls


def by_save(bill):
    bill.status, bill.charge = "paid", f"ch_{bill.pk}"
    bill.save()


def by_update_fields(bill):
    bill.status, bill.charge = "paid", f"ch_{bill.pk}"
    bill.save(update_fields=["status", "charge", "note"])


def by_bulk_update(bill):
    bill.status, bill.charge = "paid", f"ch_{bill.pk}"
    Bill.objects.bulk_update([bill], ["status", "charge", "note"])


def by_instance(bill):
    bill.delete()


def by_queryset(bill):
    Bill.objects.filter(pk=bill.pk).delete()


any_save = pytest.mark.parametrize("save", [by_save, by_update_fields, by_bulk_update])
any_delete = pytest.mark.parametrize("delete", [by_instance, by_queryset])


@on_all_databases
@with_both_handlers
@atomic_or_not
@pytest.mark.parametrize("handle", [by_save, by_bulk_update, by_instance, by_queryset])
def test_a_visitors_writes_stand_whenever_they_come(paged, atomic, handle):
    def fill():
        FailedItem.objects.all().delete()
        Bill.objects.all().delete()
        Bill.objects.bulk_create(Bill(pk=key) for key in (1, 2))

    def write(linger):
        still_open = open_bills()
        return still_open.filter(pk=2).update(status="void"), still_open.filter(pk=1).update(note="mine")

    batch(handle, count=0, atomic=atomic, paged=paged)
    for _, (voided, noted) in at_every_point(fill, lambda: run_task("job"), write):
        assert Bill.objects.filter(status="void").count() == voided
        if handle in (by_save, by_bulk_update):
            assert bills("status", "note")[0] == ("paid", "mine" if noted else "")
        assert not (atomic and FailedItem.objects.filter(attempts__gt=0).exists())


@on_servers
@with_both_handlers
@atomic_or_not
def test_a_visitor_whose_transaction_is_still_open_wins(paged, atomic):
    def fill():
        FailedItem.objects.all().delete()
        Bill.objects.all().delete()
        Bill.objects.create(pk=1)

    def write(linger):
        voided = open_bills().update(status="void")
        linger()
        return voided

    batch(by_save, count=0, atomic=atomic, paged=paged)
    for _, voided in at_every_point(fill, lambda: run_task("job"), write):
        assert bills("status") == ["void" if voided else "paid"]


@on_all_databases
@atomic_or_not
def test_an_item_that_left_before_its_call_is_not_handled(atomic):
    calls = batch(lambda bill: (edit(2, status="void"), edit(3, cents=7), by_save(bill)), count=3, atomic=atomic)
    result = run_task("job")
    assert (ending(result), result.processed, calls) == ("succeeded/drained", 2, [1, 3])
    assert bills("status", "cents") == [("paid", 0), ("void", 0), ("paid", 7)]


@on_all_databases
@atomic_or_not
@any_save
def test_an_edit_to_another_field_neither_repeats_the_call_nor_loses_its_save(atomic, save):
    calls = batch(save, atomic=atomic, meanwhile=lambda: edit(1, note="mine", updated=now()))
    assert (ending(run_task("job")), calls) == ("succeeded/drained", [1])
    assert bills("status", "charge", "note") == [("paid", "ch_1", "mine")]


@on_servers
def test_an_edit_to_another_field_does_not_repeat_the_call_at_repeatable_read(monkeypatch):
    use_repeatable_read(monkeypatch)
    calls = batch(by_save, meanwhile=lambda: edit(1, note="mine"))
    assert (run_task("job").processed, calls, bills("status", "note")) == (1, [1], [("paid", "mine")])


def add_one(bill):
    bill.cents += 1
    bill.save()


@on_all_databases
@pytest.mark.parametrize(("paged", "atomic"), [(False, True), (True, True), (True, False)])
def test_work_that_may_repeat_is_done_again_after_an_edit_to_the_same_field(paged, atomic):
    edited = []

    def handle(bill):
        if not edited:
            edited.append(edit(bill.pk + paged, cents=10))
        add_one(bill)

    batch(handle, count=3, paged=paged, atomic=atomic)
    result = run_task("job")
    assert (ending(result), result.processed, result.items_failed) == ("succeeded/drained", 3, 0)
    assert bills("cents") == ([1, 11, 1] if paged else [11, 1, 1])


def test_a_page_is_done_again_after_any_edit():
    def handle(bill):
        bill.charge = f"{bill.cents} cents"
        bill.save()

    batch(handle, paged=True, meanwhile=lambda: edit(1, cents=5))
    run_task("job")
    assert bills("charge") == ["5 cents"]


@on_all_databases
@any_save
@pytest.mark.parametrize(
    "meanwhile",
    [lambda: edit(1, charge="by hand"), lambda: edit(1, status="void"), lambda: visitor(Bill.objects.all().delete)],
    ids=["same field", "left", "deleted"],
)
def test_without_a_transaction_a_conflict_is_quarantined_with_its_unsaved_values(save, meanwhile):
    left_by_visitor = []
    calls = batch(save, atomic=False, meanwhile=lambda: (meanwhile(), left_by_visitor.extend(bills())))
    assert run_task("job").items_failed == 1
    for days in (1, 2):  # it stays, whether or not its row is still in items()
        with travel(days * 86400):
            run_task("job")
    entry = FailedItem.objects.get()
    assert (calls, bills(), entry.retry_at) == ([1], left_by_visitor, None)
    assert '"charge": "ch_1"' in entry.error


@on_all_databases
@with_both_handlers
@pytest.mark.parametrize("handle", [by_save, lambda bill: Bill.objects.filter(pk=bill.pk).update(status="paid")])
def test_an_atomic_item_that_leaves_during_its_call_is_rolled_back(paged, handle):
    batch(lambda bill: (Customer.objects.create(), handle(bill))[1], paged=paged, meanwhile=lambda: edit(1, status="x"))
    result = run_task("job")
    assert (result.processed, result.items_failed, FailedItem.objects.count()) == (0, 0, 0)
    assert (bills("status"), Customer.objects.count()) == (["x"], 0)


@with_both_handlers
@atomic_or_not
def test_a_deleted_row_is_not_brought_back(paged, atomic):
    batch(by_save, paged=paged, atomic=atomic, meanwhile=lambda: visitor(Bill.objects.all().delete))
    assert (run_task("job").processed, bills()) == (0, [])


@on_all_databases
@atomic_or_not
@any_delete
def test_a_row_that_was_edited_is_not_deleted_on_the_strength_of_its_old_values(atomic, delete):
    batch(lambda bill: bill.note or delete(bill), atomic=atomic, meanwhile=lambda: edit(1, note="keep"))
    run_task("job")
    assert (bills("note"), FailedItem.objects.count()) == (["keep"], 0 if atomic else 1)


def test_no_delete_signal_is_sent_for_a_row_that_is_spared():
    sent = []
    batch(by_instance, meanwhile=lambda: edit(1, status="void"))
    pre_delete.connect(receiver := lambda **kwargs: sent.append(1), Bill)
    run_task("job")
    pre_delete.disconnect(receiver, Bill)
    assert (sent, bills("status")) == ([], ["void"])


def test_an_item_that_always_conflicts_waits_with_its_values_and_is_done_later():
    busy = [True]
    calls = batch(lambda bill: (busy and edit(1, cents=F("cents") + 100), add_one(bill)))
    assert (run_task("job").processed, len(calls), bills("cents")) == (0, 3, [300])
    entry = FailedItem.objects.get()
    assert (entry.attempts, '"cents": 201' in entry.traceback) == (0, True)
    busy.clear()
    with travel(60):
        run_task("job")
    assert (bills("cents"), FailedItem.objects.count()) == ([301], 0)


def test_a_page_whose_row_is_always_being_edited_elsewhere_still_gets_done():
    batch(lambda bill: (edit(1, cents=F("cents") + 1), by_save(bill)), paged=True)
    assert (run_task("job").processed, bills("status", "cents")) == (1, [("paid", 3)])


@atomic_or_not
def test_equal_values_and_expressions_do_not_conflict(atomic):
    def handle(bill):
        bill.charge, bill.cents = "same", F("cents") + 1
        bill.save()

    calls = batch(handle, atomic=atomic, meanwhile=lambda: edit(1, charge="same", cents=10))
    assert (run_task("job").processed, calls, bills("charge", "cents")) == (1, [1], [("same", 11)])


@on_all_databases
@atomic_or_not
def test_json_that_is_edited_in_place_is_saved(atomic):
    def handle(bill):
        bill.data.setdefault("log", []).append("sent")
        bill.save()

    batch(handle, atomic=atomic, meanwhile=lambda: edit(1, note="mine"))
    run_task("job")
    assert bills("data", "note") == [({"log": ["sent"]}, "mine")]


@atomic_or_not
def test_the_models_own_save_and_its_signals_work_and_see_what_is_stored(atomic):
    seen = []

    def before(instance, update_fields, **kwargs):
        instance.cents = 99
        seen.append(update_fields)

    def after(instance, created, **kwargs):
        seen.append((created, instance.note))

    batch(by_save, atomic=atomic, meanwhile=lambda: edit(1, note="mine"))
    stamped = bills("updated")
    pre_save.connect(before, Bill), post_save.connect(after, Bill)
    run_task("job")
    pre_save.disconnect(before, Bill), post_save.disconnect(after, Bill)
    assert (seen, bills("label", "cents", "note")) == ([None, (False, "mine")], [("PAID", 99, "mine")])
    assert bills("updated") > stamped


@on_all_databases
@with_both_handlers
@atomic_or_not
@pytest.mark.parametrize("mark", ["save", "update", "copy", "sql"])
def test_the_handlers_own_earlier_write_is_no_conflict(paged, atomic, mark):
    def handle(bill):
        if mark == "update":
            Bill.objects.filter(pk=bill.pk).update(status="sending")
        elif mark == "sql":
            connection.cursor().execute(f"update shop_bill set status = 'sending' where id = {bill.pk}")
        else:
            marked = bill if mark == "save" else copy.copy(bill)
            marked.status, marked.rate = "sending", Decimal("0.12345")  # which the database rounds
            marked.save()
        bill.rate = Decimal("0.5")
        by_save(bill)

    calls = batch(handle, count=2, paged=paged, atomic=atomic)
    assert (run_task("job").processed, calls, bills("status")) == (2, [1, 2], ["paid", "paid"])


@on_all_databases
@pytest.mark.parametrize("field", ["status", "note"])
def test_a_write_between_two_saves_stands(field):
    def handle(bill):
        bill.status = "sending"
        bill.save()
        edit(1, **{field: "mine"})
        by_save(bill)

    batch(handle, atomic=False)
    assert run_task("job").items_failed == (field == "status")
    assert bills("status", "note") == [("mine", "") if field == "status" else ("paid", "mine")]


@on_all_databases
@atomic_or_not
def test_a_save_that_the_handler_rolled_back_can_be_made_again(atomic):
    def handle(bill):
        with suppress(ZeroDivisionError), transaction.atomic():
            by_save(bill)
            raise ZeroDivisionError
        if connection.vendor == "postgresql" or not atomic:  # elsewhere the lock outlasts the savepoint
            edit(1, note="mine")
        bill.save()

    batch(handle, atomic=atomic)
    assert (run_task("job").processed, bills("status")) == (1, ["paid"])
    assert bills("note") == ["mine" if connection.vendor == "postgresql" or not atomic else ""]


@atomic_or_not
def test_a_handler_that_swallows_the_conflict_still_writes_nothing(atomic):
    def handle(bill):
        for _ in range(2):
            with suppress(Exception):
                by_save(bill)

    batch(handle, atomic=atomic, meanwhile=lambda: edit(1, status="void"))
    assert (run_task("job").processed, bills("status")) == (0, ["void"])


@atomic_or_not
def test_a_handler_that_reads_the_row_again_may_build_on_the_edit(atomic):
    def handle(bill):
        bill.refresh_from_db(fields=["cents"])
        add_one(bill)

    calls = batch(handle, atomic=atomic, meanwhile=lambda: edit(1, cents=10))
    assert (run_task("job").processed, calls, bills("cents")) == (1, [1], [11])


@on_all_databases
def test_a_field_that_is_loaded_late_is_protected_too():
    def handle(bill):
        assert bill.note == ""
        edit(1, note="mine")
        by_save(bill)

    batch(handle, items=lambda: open_bills().only("cents"))
    assert (run_task("job").processed, bills("status", "note")) == (1, [("paid", "mine")])


def test_items_that_the_handlers_own_threads_save_are_protected():
    batch(lambda bill: visitor(lambda: by_save(bill)), atomic=False, meanwhile=lambda: edit(1, note="mine"))
    assert (run_task("job").processed, bills("status", "note")) == (1, [("paid", "mine")])


def test_an_item_can_be_pickled_and_saved_as_a_new_row():
    def handle(bill):
        assert pickle.loads(pickle.dumps(bill)) == bill
        bill.pk, bill.status = 50, "copy"
        bill.save()

    batch(handle, atomic=False, meanwhile=lambda: edit(1, status="void"))
    assert (run_task("job").processed, bills("status")) == (1, ["void", "copy"])


def test_on_quarantine_undoes_no_write_either():
    def on_quarantine(self, bill, error):
        edit(1, note="mine")
        bill.status = "failed"
        bill.save()

    Bill.objects.create(pk=1)
    limits = {"max_attempts": 1, "max_consecutive_errors": None}
    declare(lambda *_: 1 / 0, items=lambda self: open_bills(), on_quarantine=on_quarantine, **limits)
    run_task("job")
    assert bills("status", "note") == [("failed", "mine")]


def close(cart):
    cart.open = False
    cart.save()


UNLOCKABLE = {
    "aggregate": lambda: stale(Cart.objects).annotate(lines=Count("line")).filter(lines__gt=0),
    "distinct": lambda: stale(Cart.objects).filter(line__amount=1).distinct(),
    "nullable join": lambda: stale(Cart.objects).select_related("customer"),
    "parent table": lambda: stale(GiftCart.objects),
}


@on_all_databases
@with_both_handlers
@atomic_or_not
@pytest.mark.parametrize("shape", UNLOCKABLE)
def test_a_queryset_that_cannot_be_locked_as_it_stands_is_protected(paged, atomic, shape):
    for key in (1, 2):
        Line.objects.create(cart=GiftCart.objects.create(pk=key, touched=long_ago()))
    revived = []

    def handle(self, cart):
        revived or revived.append(visitor(lambda: Cart.objects.filter(pk=1).update(touched=now())))
        close(cart)

    declare(handle, paged=paged, items=lambda self: UNLOCKABLE[shape](), options={"atomic": atomic})
    assert run_task("job").processed == 1
    assert list(Cart.objects.filter(open=True).values_list("pk", flat=True)) == [1]


@on_all_databases
@atomic_or_not
@pytest.mark.parametrize("visited", [False, True])
def test_only_a_visitors_write_to_another_table_takes_an_item_out(atomic, visited):
    Cart.objects.create(pk=1)

    def handle(self, cart):
        if visited:
            visitor(lambda: Line.objects.create(cart_id=1))
        Line.objects.create(cart=cart)
        close(cart)

    declare(handle, items=lambda self: Cart.objects.filter(line=None), options={"atomic": atomic})
    assert (run_task("job").processed, Cart.objects.get().open) == (int(not visited), visited)


@on_postgresql
@with_both_handlers
def test_a_batch_over_a_view_can_write_elsewhere(paged):
    Bill.objects.create(cents=5)
    with connection.cursor() as cursor:
        cursor.execute("CREATE VIEW shop_billtotal AS SELECT status, SUM(cents) AS cents FROM shop_bill GROUP BY 1")

        def handle(self, total):
            Item.objects.create(rank=BillTotal.objects.filter(pk=total.pk).values("cents"))

        declare(handle, paged=paged, items=lambda self: BillTotal.objects.all())
        result = run_task("job")
        cursor.execute("DROP VIEW shop_billtotal")
    assert (result.processed, Item.objects.get().rank) == (1, 5)


@on_all_databases
@with_both_handlers
def test_no_visitor_waits_for_a_handler_that_has_only_read(paged):
    if connection.vendor == "sqlite":  # Django's default, in which even a reader's transaction holds writers up
        connection.cursor().execute("PRAGMA journal_mode = DELETE")

    def handle(bill):
        with transaction.atomic():
            assert Bill.objects.count() == 1
            edit(1, note="mine")
            Customer.objects.create()

    batch(handle, paged=paged)
    assert (run_task("job").processed, bills("note"), Customer.objects.count()) == (1, ["mine"], 1)


def test_on_sqlite_a_handler_that_asks_for_a_row_lock_gets_the_write_lock():
    def handle(bill):
        Customer.objects.first()
        held.append(connection.connection.in_transaction)
        Customer.objects.select_for_update().first()
        held.append(connection.connection.in_transaction)

    held = []
    batch(handle)
    run_task("job")
    assert held == [False, True]


def test_an_addition_is_not_lost_because_the_visitor_added_as_much():
    batch(add_one, meanwhile=lambda: edit(1, cents=F("cents") + 1))
    assert (run_task("job").processed, bills("cents")) == (1, [2])


@on_all_databases
@atomic_or_not
def test_an_update_does_not_overwrite_an_edit_with_a_value_worked_out_before_it(atomic):
    def handle(bill):
        Bill.objects.filter(pk=bill.pk).update(cents=bill.cents + 1)

    batch(handle, atomic=atomic, meanwhile=lambda: edit(1, cents=100))
    assert (run_task("job").items_failed, bills("cents")) == ((0, [101]) if atomic else (1, [100]))


@on_all_databases
@atomic_or_not
@pytest.mark.parametrize("how", ["expression", "condition", "own lock"])
def test_a_write_that_looks_at_the_present_value_is_no_conflict(atomic, how):
    def handle(bill):
        row = Bill.objects.filter(pk=bill.pk)
        if how == "own lock":
            with transaction.atomic():
                add_one(row.select_for_update().get())
        else:
            row.update(cents=F("cents") + 1) if how == "expression" else row.filter(cents=100).update(cents=101)

    calls = batch(handle, atomic=atomic, meanwhile=lambda: edit(1, cents=100))
    assert (run_task("job").processed, calls, bills("cents")) == (1, [1], [101])


@with_both_handlers
@atomic_or_not
@pytest.mark.parametrize("other", [copy.copy, lambda bill: Bill.objects.get(pk=bill.pk)], ids=["copy", "read again"])
def test_saving_another_instance_of_the_item_undoes_nothing(paged, atomic, other):
    def handle(bill):
        instance = other(bill)
        edit(1, note="mine")
        by_save(instance)

    batch(handle, paged=paged, atomic=atomic)
    assert (run_task("job").processed, bills("status", "note")) == (1, [("paid", "mine")])


@atomic_or_not
def test_saving_the_items_parent_undoes_nothing(atomic):
    customer, _ = Customer.objects.create(), GiftCart.objects.create(pk=1)

    def handle(self, cart):
        parent = cart.cart_ptr
        visitor(lambda: Cart.objects.update(customer=customer))
        close(parent)

    declare(handle, items=lambda self: GiftCart.objects.all(), options={"atomic": atomic})
    assert (run_task("job").processed, *Cart.objects.values_list("open", "customer")) == (1, (False, customer.pk))


@on_all_databases
@with_both_handlers
@pytest.mark.parametrize("saves_first", [False, True])
def test_a_save_after_the_commit_undoes_nothing(paged, saves_first):
    def handle(bill):
        if saves_first:
            bill.status = "sending"
            bill.save()
        transaction.on_commit(lambda: (edit(1, note="mine"), by_save(bill)))

    batch(handle, paged=paged)
    assert (run_task("job").items_failed, bills("status", "note")) == (0, [("paid", "mine")])
