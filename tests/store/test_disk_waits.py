"""A commit on PostgreSQL waits for the disk, unless nobody could notice that it was lost."""

import time
from contextlib import contextmanager

import pytest
from django.db import connection, transaction
from django.db.models.signals import post_delete

from maintenance import Purge, run_now, task
from maintenance.batch import commit
from tests.site.shop.models import Cart, Item, Line
from tests.support.batches import count_once, declare
from tests.support.marks import on_postgresql
from tests.support.shortcuts import make_items, statements

pytestmark = [on_postgresql, pytest.mark.usefixtures("database")]


@contextmanager
def waits_for_disk():
    """For each write of the state row, whether the server will then wait for the disk."""
    seen = []

    def note(execute, sql, *rest):
        result = execute(sql, *rest)
        if "UPDATE maintenance_taskstate" in sql:
            seen.append(connection.connection.execute("SHOW synchronous_commit").fetchone() == ("on",))
        return result

    connection.cursor().execute("SET synchronous_commit = on")
    with connection.execute_wrapper(note):
        yield seen
    connection.close()


def read(batch, item):
    return Item.objects.filter(pk=item.pk).exists()


# The handler, how it is declared, and how many of its commits return early.
HANDLERS = {
    "a page that only reads": (read, {"paged": True}, 2),
    "a page that writes": (count_once, {"paged": True}, 0),
    "a page with a callback": (lambda batch, item: transaction.on_commit(list), {"paged": True}, 0),
    "a slow page": (lambda batch, item: time.sleep(0.6 * (item.pk == 1)), {"paged": True}, 1),
    "a page that is not atomic": (read, {"paged": True, "options": {"atomic": False}}, 0),
    "one item": (read, {}, 0),
}


@pytest.mark.parametrize(("handle", "how", "early"), HANDLERS.values(), ids=HANDLERS)
def test_only_a_quick_page_that_wrote_nothing_goes_on_without_the_disk(monkeypatch, handle, how, early):
    monkeypatch.setattr(commit, "_QUICK_PAGE_SECONDS", 0.5)
    make_items(4)
    declare(handle, page_size=2, **how)
    with waits_for_disk() as seen:
        assert run_now("job").processed == 4
    assert seen.count(False) == early
    assert seen[-1], "The end of the run makes every earlier commit safe."


@pytest.mark.parametrize("receiver", [False, True])
def test_a_purge_waits_for_the_disk_if_any_code_hears_of_the_delete(receiver):
    cart = Cart.objects.create()
    Line.objects.bulk_create(Line(cart=cart) for _ in range(4))

    @task(name="job")
    class Job(Purge):
        page_size = 2

        def items(self):
            return Line.objects.all()

    def hear(**kwargs):
        pass

    if receiver:
        post_delete.connect(hear, sender=Line)
    try:
        with waits_for_disk() as seen:
            assert run_now("job").processed == 4
    finally:
        post_delete.disconnect(hear, sender=Line)
    assert (seen.count(False), seen[-1], Line.objects.count()) == (0 if receiver else 2, True, 0)


@pytest.mark.parametrize(("handle", "timeouts"), [(lambda batch, item: None, 0), (read, 2)], ids=["idle", "reads"])
def test_a_page_sets_its_lock_timeout_once_and_only_if_it_makes_a_query(handle, timeouts):
    make_items(4)
    declare(handle, paged=True, page_size=2)
    with statements() as seen:
        run_now("job")
    assert sum(sql.startswith("SET LOCAL lock_timeout") for sql in seen) == timeouts
