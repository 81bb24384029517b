"""A batch that shares its process with requests."""

import copy
import pickle
import threading
import time
from contextlib import contextmanager

import pytest
from django.test import RequestFactory

from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.middleware import MaintenanceMiddleware
from tests.site.shop.models import Item, Part
from tests.support import internals
from tests.support.batches import declare
from tests.support.servers import wait_for
from tests.support.shortcuts import endings, make_items, status
from tests.support.traffic import settle, visit


@pytest.fixture(autouse=True)
def threaded(database, settings):
    settings.MAINTENANCE = {"MODE": "thread"}


def declare_pages(process_page, **attributes):
    """The task gets only one run, so its budget must be enough for all the items on a busy machine."""
    options = {"probability": 1, "cooldown": 600, "budget": 60}
    declare(paged=True, process_page=process_page, options=options, **attributes)


@contextmanager
def request_in_flight():
    arrived, leave = threading.Event(), threading.Event()
    middleware = MaintenanceMiddleware(lambda request: (arrived.set(), leave.wait()))
    thread = threading.Thread(target=middleware, args=[RequestFactory().get("/static/slow")])
    thread.start()
    try:
        assert arrived.wait(30)
        yield
    finally:
        leave.set()
        thread.join()


def test_a_page_serves_wherever_a_list_does(client):
    make_items(6)
    Part.objects.create(item_id=5)
    parts = []

    def process_page(self, items):
        parts.extend(Part.objects.filter(item__in=items))
        Item.objects.bulk_update(items, ["rank"])
        assert pickle.loads(pickle.dumps(items)) == copy.deepcopy(items) == items[:] == items

    declare_pages(process_page)
    visit(client)
    job = status("job")
    assert (endings("job"), job["processed"], job["last_error"], len(parts)) == (["succeeded/drained"], 6, "", 1)


def test_a_page_waits_between_items_for_a_request_in_flight(client, monkeypatch):
    internals.set_constants(monkeypatch, longest_wait_for_requests=60, wait_per_second_of_work=1e9)
    make_items(2)
    began, go_on, seen = threading.Event(), threading.Event(), []

    def process_page(self, items):
        began.set()
        go_on.wait(30)
        seen.extend(item.pk for item in items)

    declare_pages(process_page)
    client.get("/")
    assert began.wait(30)
    with request_in_flight():
        time.sleep(0.001)
        go_on.set()
        time.sleep(0.2)
        assert seen == []
    settle()
    assert seen == [1, 2]


def test_an_item_is_read_again_only_after_a_request_that_has_just_arrived(client, monkeypatch):
    internals.set_constants(monkeypatch, longest_wait_for_requests=60, wait_per_second_of_work=1e9)
    make_items(1)
    began, go_on, ranks = threading.Event(), threading.Event(), []
    read_again = QuerySetSource.read_again

    def slow_read_again(*arguments, **options):
        began.set()
        go_on.wait(30)
        return read_again(*arguments, **options)

    monkeypatch.setattr(QuerySetSource, "read_again", slow_read_again)
    declare(lambda self, item: ranks.append(item.rank), options={"probability": 1, "cooldown": 600})
    client.get("/")
    assert began.wait(30)
    with request_in_flight():
        go_on.set()
        time.sleep(0.2)
        Item.objects.update(rank=7)
    settle()
    assert ranks == [7]


def test_a_request_that_never_ends_does_not_stop_the_batch(client):
    make_items(1000)
    seen = []
    declare_pages(lambda self, items: seen.extend(item.pk for item in items), page_size=1000)
    with request_in_flight():
        wait_for(lambda: client.get("/") and "succeeded/drained" in endings("job"))
    assert seen == list(range(1, 1001))
