"""A visitor who writes at a chosen point of a run, on a connection of their own."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from itertools import count

import pytest
from django.db import OperationalError, connection, connections, transaction
from django.utils.timezone import now

from tests.support.servers import wait_for

on_servers = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)

WAITING = {
    "postgresql": "SELECT count(*) FROM pg_locks WHERE NOT granted",
    "mysql": "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'",
}


def long_ago():
    return now() - timedelta(days=30)


def stale(rows):
    return rows.filter(touched__lt=now() - timedelta(days=7))


def use_repeatable_read(monkeypatch):
    level = {"postgresql": 3, "mysql": "repeatable read"}[connection.vendor]
    connection.close()
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", {"isolation_level": level})


def own_connection():
    """At the default isolation level, whichever the run uses."""
    made = connections.create_connection("default")
    if made.vendor != "sqlite":
        made.settings_dict = {**made.settings_dict, "OPTIONS": {}}
    made.inc_thread_sharing()
    return made


class Visit:
    """Calls `write(linger)` in a transaction, just before the run's nth statement on the shop's tables.

    The run goes on once the visitor has committed, waits for a lock, or has called `linger()`.
    That call keeps the transaction open until the run waits for it, gives way to it or ends.
    """

    def __init__(self, write, before, pool, own, observer):
        self._write, self._before, self._pool = write, before, pool
        self._own, self._observer = own, observer
        self._statements = count()
        self._lingering, self.may_commit = threading.Event(), threading.Event()
        self.future = None

    def __call__(self, execute, sql, *arguments):
        if "shop_" in sql and next(self._statements) == self._before:
            self.future = self._pool.submit(self._visit)
            wait_for(lambda: self.future.done() or self._lingering.is_set() or self._someone_waits(self._observer))
        try:
            return execute(sql, *arguments)
        except OperationalError:
            self.may_commit.set()  # the run has met the lock, and given way
            raise

    def _visit(self):
        connections["default"] = self._own
        with transaction.atomic():
            return self._write(self._linger)

    def _linger(self):
        self._lingering.set()
        wait_for(lambda: self.may_commit.is_set() or self._someone_waits(connection))

    def _someone_waits(self, asking):
        if asking.vendor == "sqlite":
            return connection.in_atomic_block
        with asking.cursor() as cursor:
            cursor.execute(WAITING[asking.vendor])
            return int(cursor.fetchone()[-1])


def at_every_point(fill, run, write):
    """Repeats `fill` and `run`, with the visit one statement later each time. Yields what `run` and `write` gave."""
    with closing(own_connection()) as own, closing(own_connection()) as observer, ThreadPoolExecutor(1) as pool:
        for point in count():
            fill()
            visit = Visit(write, point, pool, own, observer)
            try:
                with connection.execute_wrapper(visit):
                    result = run()
            finally:
                visit.may_commit.set()
            if visit.future is None:
                assert point > 1, result
                return
            yield result, visit.future.result(30)
