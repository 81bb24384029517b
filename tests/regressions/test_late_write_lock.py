"""A run that times out while it waits for SQLite's write lock must not keep the lock once it gets it."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from django.db import connection, connections, transaction

from maintenance import run_now, task
from tests.support.servers import wait_for


def test_a_transaction_that_begins_after_the_timeout_is_rolled_back(database):
    started, locked, stopped, finish = (threading.Event() for _ in range(4))

    @task(name="job", timeout=0.5)
    def job():
        started.set()
        locked.wait(20)
        try:
            with transaction.atomic():
                pass
        finally:
            stopped.set()
            finish.wait(20)

    def run():
        try:
            return run_now("job")
        finally:
            connections.close_all()

    other = sqlite3.connect(connection.settings_dict["NAME"], timeout=3, isolation_level=None)
    with closing(other), ThreadPoolExecutor() as threads:
        result = threads.submit(run)
        try:
            wait_for(started.is_set, what="the run")
            other.execute("BEGIN IMMEDIATE")
            locked.set()
            assert not stopped.wait(1.5)
            other.rollback()
            wait_for(stopped.is_set, what="the run to get the lock")
            other.execute("BEGIN IMMEDIATE")  # as a visitor would
            other.rollback()
        finally:
            finish.set()
    assert result.result().reason == "timeout"
