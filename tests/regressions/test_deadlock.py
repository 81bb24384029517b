"""A page and a visitor each hold a row that the other wants."""

import time

import pytest
from django.db import connection, transaction
from django.db.models import F

from maintenance import Purge, run_now, task
from maintenance.testing import run_task
from tests.site.shop.models import Item, Part
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.servers import wait_for
from tests.support.shortcuts import ending, make_items, someone_waits

pytestmark = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)


def touch(pk):
    Item.objects.filter(pk=pk).update(rank=F("rank") + 1)


def patience():
    with connection.cursor() as cursor:
        is_postgresql = connection.vendor == "postgresql"
        cursor.execute("SHOW lock_timeout" if is_postgresql else "SELECT @@innodb_lock_wait_timeout")
        return cursor.fetchone()


def test_the_page_gives_way_and_the_visitor_never_fails(site):
    """Left to choose, PostgreSQL fails whoever waited first, and MariaDB whoever wrote less. Both are the visitor."""
    make_items(20)
    # The page is of other rows than those it writes, so it takes their locks one by one.
    Part.objects.bulk_create(Part(pk=key, item_id=key) for key in range(1, 21))

    def visit():
        with transaction.atomic():
            touch(20)
            site.journal.write("visitor holds the last")
            site.journal.wait("page holds the rest")
            touch(1)
        return "served"

    def handle(batch, part):
        if part.pk == 20 and not site.journal.read("page holds the rest"):
            site.journal.write("page holds the rest")
            wait_for(someone_waits, what="the visitor to wait")
        count_once(batch, part.item)

    declare(handle, paged=True, page_size=20, items=lambda self: Part.objects.all())
    visitor = site.fork(visit)
    site.journal.wait("visitor holds the last")
    result = run_now("job")
    assert visitor.result() == "served"
    assert (ending(result), result.items_failed, ledgered()) == ("succeeded/drained", 0, {})
    assert done() == dict.fromkeys(range(1, 21), 1)
    assert list(Item.objects.filter(rank=1).order_by("pk").values_list("pk", flat=True)) == [1, 20]


def test_a_page_leaves_the_connection_as_patient_as_it_found_it(database):
    make_items(2)
    declare(paged=True)
    before = patience()
    assert (run_now("job").processed, patience()) == (2, before)
    block = transaction.atomic()
    block._from_testcase = True  # as around each test of a site's own TestCase
    with block:
        assert (run_task("job").processed, patience()) == (2, before)


def test_a_purge_holds_no_rows_while_it_waits_for_one(site):
    make_items(20)

    @task(name="job")
    class Job(Purge):
        def items(self):
            return Item.objects.all()

    purge = site.fork(lambda: site.journal.wait("held") and ending(run_now("job")))
    with transaction.atomic():
        touch(20)
        site.journal.write("held")
        wait_for(lambda: Item.objects.count() == 1, what="the other rows to go")
    assert (purge.result(), Item.objects.count(), ledgered()) == ("succeeded/drained", 0, {})


@with_both_handlers
def test_an_item_by_itself_waits_for_its_row(site, paged):
    make_items(2)
    alone = []

    def visit():
        with transaction.atomic():
            touch(1)
            site.journal.write("held")
            site.journal.wait("wanted", 2 if paged else 1)
            time.sleep(0.5)  # longer than any page waits

    def handle(batch, item):
        site.journal.write("wanted")
        count_once(batch, item)
        alone.append(item.pk)

    declare(handle, paged=paged, page_size=20)
    site.fork(visit)
    site.journal.wait("held")
    assert (ending(run_now("job")), alone, ledgered()) == ("succeeded/drained", [1, 2], {})
    # The page of two gave way, and the page of one was done again because its row had changed. `process` may send
    # mail, so it is never repeated for this.
    assert len(site.journal.read("wanted")) == (4 if paged else 2)


def bulk_update(items):
    Item.objects.bulk_update(items, ["done"])


def update(items):
    Item.objects.filter(pk__in=[item.pk for item in items]).update(done=F("done") + 1)


def delete(items):
    Item.objects.filter(pk__in=[item.pk for item in items]).delete()


@transaction.atomic
def save_together(items):
    for item in items:
        item.save()


def save_apart(items):
    for item in items:
        with transaction.atomic():
            item.save()


def after_commit(items):
    transaction.on_commit(lambda: bulk_update(items))


def page_meets_visitor(site, write, hold=lambda: touch(20), *, atomic=False):
    """The visitor holds the page's last row, and then writes its first. Returns the size of each page."""
    sizes = []

    def visit():
        with transaction.atomic():
            hold()
            site.journal.write("held")
            site.journal.wait("writing")
            # PostgreSQL looks for a deadlock once, a second into a wait. After that, only the visitor can find one.
            time.sleep(1.3)
            touch(1)
        return "served"

    def process_page(self, items):
        sizes.append(len(items))
        for item in items:
            item.done += 1
        site.journal.write("writing")
        write(items)

    declare(paged=True, process_page=process_page, page_size=20, options={"atomic": atomic})
    visitor = site.fork(visit)
    site.journal.wait("held")
    result = run_now("job")
    assert visitor.result() == "served"
    assert (ending(result), ledgered()) == ("succeeded/drained", {})
    return sizes


@pytest.mark.parametrize("write", [bulk_update, update, save_apart, after_commit])
def test_a_page_with_no_transaction_holds_no_row_while_it_waits_and_is_not_repeated(site, write):
    make_items(20)
    assert page_meets_visitor(site, write, atomic=write is after_commit) == [20]
    assert done() == dict.fromkeys(range(1, 21), 1)
    assert list(Item.objects.filter(rank=1).order_by("pk").values_list("pk", flat=True)) == [1, 20]


def test_a_page_gives_way_in_a_transaction_that_the_handler_opened(site):
    make_items(20)
    assert page_meets_visitor(site, save_together)[:2] == [20, 10]
    assert done() == dict.fromkeys(range(1, 21), 1)


def test_a_page_with_no_transaction_gives_way_at_a_dependant_of_what_it_deletes(site):
    make_items(20)
    Part.objects.create(pk=1, item_id=20)
    page_meets_visitor(site, delete, lambda: list(Part.objects.select_for_update()))
    assert (Item.objects.count(), Part.objects.count()) == (0, 0)


def test_a_page_with_no_transaction_is_halved_if_a_row_stays_locked(site, monkeypatch):
    monkeypatch.setattr("maintenance.batch.protection.locks._PATIENCE", 0.05)
    make_items(20)
    assert page_meets_visitor(site, bulk_update)[:2] == [20, 10]
    assert done() == dict.fromkeys(range(1, 21), 1)


def test_the_rest_of_a_handlers_own_transaction_waits_as_usual(database):
    make_items(2)
    seen = [patience()]

    @transaction.atomic
    def process_page(self, items):
        bulk_update(items)
        seen.append(patience())

    declare(paged=True, process_page=process_page, page_size=20, options={"atomic": False})
    assert (run_now("job").processed, seen) == (2, [seen[0]] * 2)


@with_both_handlers
@pytest.mark.parametrize("option", ["nowait", "skip_locked"])
def test_a_locked_row_is_put_off_and_does_not_fail_a_run_with_no_transaction(site, paged, option):
    make_items(4)
    rows = Item.objects.select_for_update(**{option: True})
    declare(paged=paged, page_size=20, items=lambda self: rows.all(), options={"atomic": False})
    run = site.fork(lambda: site.journal.wait("held") and run_now("job").status)
    with transaction.atomic():
        touch(2)
        site.journal.write("held")
        assert run.result() != "failed"
    assert (done(), ledgered()) == ({1: 1, 2: 0, 3: 1, 4: 1}, {"2": (0, False)})


def update_one_more(items):
    """One statement that also wants a row which is not an item of the page."""
    Item.objects.filter(pk__in=[21, *(item.pk for item in items)]).update(done=F("done") + 1)


@pytest.mark.parametrize("write", [bulk_update, update, save_together, update_one_more])
def test_an_on_commit_callback_is_never_repeated_so_it_waits_for_as_long_as_it_takes(site, write, monkeypatch):
    monkeypatch.setattr("maintenance.batch.protection.locks._PATIENCE", 0.05)
    make_items(21)

    def visit():
        with transaction.atomic():
            touch(21 if write is update_one_more else 20)
            site.journal.write("held")
            site.journal.wait("writing")
            time.sleep(0.6)

    def process_page(self, items):
        def callback():
            for item in items:
                item.done += 1
            site.journal.write("writing")
            write(items)

        transaction.on_commit(callback)

    declare(paged=True, process_page=process_page, page_size=20, items=lambda self: Item.objects.filter(pk__lte=20))
    site.fork(visit)
    site.journal.wait("held")
    assert run_now("job").items_failed == 0
    assert done() == dict.fromkeys(range(1, 21), 1) | {21: int(write is update_one_more)}
