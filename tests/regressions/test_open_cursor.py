"""A transaction that SQLite was too busy to begin must leave nothing that blocks Python 3.11's garbage collector."""

import gc
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from django.db import OperationalError, connection

from maintenance.store import database as store
from tests.site.shop.models import Item


@pytest.fixture
def no_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def test_a_visitor_who_collects_garbage_does_not_wait_for_the_task_that_waits_for_them(
    database, no_automatic_collection
):
    waiting = threading.Event()

    def visit():
        waiting.wait(20)
        time.sleep(0.1)  # The event is set just before the task begins to wait for the lock.
        gc.collect()
        visitor.rollback()

    visitor = sqlite3.connect(connection.settings_dict["NAME"], isolation_level=None, check_same_thread=False)
    with closing(visitor), ThreadPoolExecutor() as threads:
        visitor.execute("BEGIN IMMEDIATE")
        with pytest.raises(OperationalError) as busy, store.vendor().short_lock_timeout(), store.writing():
            pass
        busy.value.cycle = busy.value  # Only the collector can now free the error and its cursor.
        del busy

        connection.connection.set_trace_callback(lambda sql: waiting.set())
        visited = threads.submit(visit)
        try:
            with store.writing():
                Item.objects.create(rank=1)
        finally:
            connection.connection.set_trace_callback(None)
            visited.result()
    assert Item.objects.count() == 1
