"""The background threads: their number, their connections, and the wins that they leave out."""

import threading

import pytest
from django.db import connection
from django.db.backends.signals import connection_created

from maintenance import run_now, task
from tests.support import internals, tables
from tests.support.clock import now
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import endings, status
from tests.support.traffic import later_for_all, visit


@pytest.fixture(autouse=True)
def threaded(settings):
    settings.MAINTENANCE = {"MODE": "thread"}


@pytest.mark.slow
@on_postgresql
@pytest.mark.parametrize("max_age", [0, 600])
def test_two_hundred_runs_leave_no_connection_open(database, client, monkeypatch, max_age):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", max_age)

    def open_connections():
        with connection.cursor() as cursor:
            cursor.execute("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")
            return cursor.fetchone()[0]

    backends = set()
    task(name="job", probability=1, cooldown=0)(lambda: backends.add(connection.connection.info.backend_pid))
    before = open_connections()
    while tables.state("job").runs < 200:
        visit(client, 5)
    wait_for(lambda: open_connections() <= before, 5)
    assert len(backends) < 100


@on_postgresql
def test_without_persistent_connections_a_run_inherits_nothing_from_the_last(database, client, monkeypatch):
    internals.set_constants(monkeypatch, keep_connection_seconds=30, most_threads=1)
    backends, seen = [], set()

    def set_up(connection, **kwargs):
        connection.cursor().execute("SET statement_timeout = '77s'")

    @task(name="job", probability=1, cooldown=0)
    def untidy():
        with connection.cursor() as cursor:
            cursor.execute("SELECT current_setting('statement_timeout'), current_setting('timezone')")
            seen.add(cursor.fetchone())
            cursor.execute("SET statement_timeout = '1h'; SET TIME ZONE 'Asia/Tokyo'; CREATE TEMP TABLE mine ()")
        backends.append(connection.connection.info.backend_pid)

    connection_created.connect(set_up)
    while tables.state("job").runs < 10:
        visit(client)
    assert seen == {("77s", "UTC")} and not tables.state("job").failures
    assert len(set(backends)) < len(backends)


@on_postgresql
def test_a_kept_connection_that_has_died_costs_no_run(database, client, monkeypatch, caplog):
    monkeypatch.setitem(connection.settings_dict, "CONN_MAX_AGE", 600)
    internals.set_constants(monkeypatch, keep_connection_seconds=30, most_threads=1)
    backends = []
    task(name="job", probability=1, cooldown=0)(lambda: backends.append(connection.connection.info.backend_pid))
    visit(client)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(%s, 5000)", backends)
    visit(client)
    assert len(set(backends)) == 2 and not caplog.records


@pytest.mark.parametrize(("awake_for", "sits_out"), [(0, True), (2, False)])
def test_a_process_leaves_a_busy_task_to_another_until_that_one_stops(database, client, awake_for, sits_out):
    task(name="job", probability=1, cooldown=8)(lambda: 1)
    visit(client)
    wakes_at = tables.state("job").cooldown_until
    later_for_all(wakes_at - 1 - now())
    visit(client)  # this look is good until well after it wakes
    later_for_all(max(wakes_at + awake_for - now(), 0))
    run_now("job")  # as the other process
    visit(client)
    later_for_all(5)
    visit(client)  # this look finds it resting
    later_for_all(3.5)
    visit(client)
    assert tables.state("job").runs == (2 if sits_out else 3)
    later_for_all(2)
    visit(client, 1)  # and this one finds it awake
    visit(client, 1)
    assert tables.state("job").runs == 3


def test_a_hung_task_is_not_restarted_but_the_others_go_on(database, client):
    release, started = threading.Event(), []
    task(name="hung", probability=1, budget=0.05, timeout=0.1, cooldown=0)(
        lambda: started.append(1) or release.wait(30) * 1
    )
    task(name="other", probability=1, cooldown=0)(lambda: None)
    client.get("/")
    wait_for(lambda: endings("hung"))
    later_for_all(3600)
    wait_for(lambda: client.get("/") and status("other")["runs"] > 5)
    assert started == [1]
    release.set()
