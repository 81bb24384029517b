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
    def patience():
        with connection.cursor() as cursor:
            cursor.execute("SHOW lock_timeout" if database == "postgresql" else "SELECT @@innodb_lock_wait_timeout")
            return cursor.fetchone()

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
