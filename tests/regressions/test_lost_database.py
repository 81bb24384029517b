"""The database goes away at the worst moment."""

import psycopg
import pytest
from django.db import OperationalError, connection
from django.db.models import F

from maintenance import Batch, nudge, run_now, task
from tests.site.shop.models import Item
from tests.support.marks import on_postgresql
from tests.support.shortcuts import make_items, status

pytestmark = [on_postgresql, pytest.mark.usefixtures("database")]


def test_a_nudge_does_not_fail_its_caller_while_the_database_is_down(databases, caplog):
    task(name="job")(lambda: None)
    connection.close()
    databases.servers["postgresql"].stop()
    try:
        nudge("job")
    finally:
        databases.servers["postgresql"].start()
    assert "A nudge of job was not recorded" in caplog.text


def test_a_page_is_not_written_again_when_tls_loses_the_answer_to_its_commit(monkeypatch):
    make_items(4)
    commit, handled = connection.commit, []

    def commit_unanswered():
        commit()
        if len(handled) == 1:
            handled.append("lost")
            with connection.wrap_database_errors:
                raise psycopg.OperationalError("consuming input failed: SSL SYSCALL error: EOF detected")

    @task(name="job")
    class Job(Batch):
        page_size = 4

        def items(self):
            return Item.objects.all()

        def process_page(self, items):
            handled.append(items)
            Item.objects.filter(pk__in=[item.pk for item in items]).update(done=F("done") + 1)

    monkeypatch.setattr(connection, "commit", commit_unanswered)
    run_now("job")
    assert "lost" in handled
    assert list(Item.objects.values_list("done", flat=True)) == [1, 1, 1, 1]


def test_an_outage_does_not_skip_the_quarantine_hook():
    make_items(2, bad=[1])
    outages = [OperationalError("server closed the connection unexpectedly")]

    @task(name="job")
    class Job(Batch):
        max_attempts = 1
        retry_delay = 0.001

        def items(self):
            return Item.objects.all()

        def process(self, item):
            assert not item.bad

        def on_quarantine(self, item, error):
            if outages:
                raise outages.pop()
            Item.objects.filter(pk=item.pk).update(label="set aside")

    run_now("job")
    run_now("job")
    assert (Item.objects.get(pk=1).label, status("job")["quarantined"]) == ("set aside", 1)
