"""The request path in this process, with the real background threads."""

import asyncio
import logging
import pickle
import threading
import time

import pytest
from django.db import connection, connections
from django.http import HttpResponse
from django.test import AsyncClient, RequestFactory

from maintenance import Batch, task, testing
from maintenance.middleware import MaintenanceMiddleware
from maintenance.models import TaskState
from tests.conftest import point, sqlite
from tests.site.shop.models import Item
from tests.support import internals
from tests.support.clock import later
from tests.support.marks import on_two_databases
from tests.support.servers import free_port, wait_for
from tests.support.shortcuts import command, endings, make_items, statements, status
from tests.support.traffic import later_for_all, settle, visit


@pytest.fixture(autouse=True)
def threaded(settings):
    settings.MAINTENANCE = {"MODE": "thread"}


@pytest.fixture
def wins(monkeypatch):
    """Dice with nothing behind them: counts the wins of a stream of requests."""
    won = internals.record_wins_and_run_nothing(monkeypatch, seed=3)

    def stream(paths):
        middleware = MaintenanceMiddleware(lambda request: None)
        requests = {path: RequestFactory().get(path) for path in set(paths)}
        for path in paths:
            middleware(requests[path])
        return won

    return stream


def test_each_task_wins_at_its_rate_and_only_on_its_paths(wins):
    task(name="everywhere", probability=0.03)(lambda: None)
    task(name="forum", probability=0.1, paths=["^/forum/"])(lambda: None)
    task(name="nowhere", probability=0.2, paths="^/never/")(lambda: None)
    won = wins(["/", "/forum/1", "/static/a.css", "/"] * 25_000)
    assert won.count("everywhere") == pytest.approx(75_000 * 0.03, rel=0.08)
    assert won.count("forum") == pytest.approx(25_000 * 0.1, rel=0.08)
    assert won.count("nowhere") == 0


def test_forked_workers_draw_differently(site, wins):
    for name in "abcd":
        task(name=name, probability=0.1)(lambda: None)
    wins(["/"] * 10)
    draws = [site.fork(lambda: wins(["/"] * 300)).result() for _ in range(3)]
    assert len({tuple(each) for each in draws}) == 3


def test_unset_mode_is_off_under_a_test_runner(client, settings, caplog):
    settings.MAINTENANCE = {}
    task(name="job", probability=1)(lambda: None)
    before = threading.active_count()
    assert client.get("/").status_code == 200  # and pytest-django would fail any query
    assert threading.active_count() == before and internals.background_is_idle() and not caplog.records


@on_two_databases
def test_losing_requests_and_resting_tasks_cost_no_sql_and_no_redis(database, client, redis, connects, monkeypatch):
    internals.set_constants(monkeypatch, schedule_cache_seconds=600)
    task(name="resting", probability=1, cooldown=600)(lambda: None)
    task(name="unlucky", probability=1e-12)(lambda: None)
    visit(client)
    assert endings("resting") == ["succeeded/finished"]
    watcher = redis.connect()
    before = len(connects), watcher.info("stats")["total_commands_processed"]
    with statements() as sql:
        visit(client, 300)
    assert (sql, len(connects), watcher.info("stats")["total_commands_processed"] - 1) == ([], *before)


def test_a_site_with_no_visitors_makes_no_query_and_the_next_one_starts_what_is_due(
    database, client, connects, monkeypatch
):
    internals.set_constants(monkeypatch, schedule_cache_seconds=0.2)
    task(name="job", at_least_every=1.5, paths="^/elsewhere")(lambda: None)
    visit(client)
    before = len(connects)
    time.sleep(1.7)
    assert (len(connects), endings("job")) == (before, [])
    visit(client)
    assert endings("job") == ["succeeded/finished"]


def test_a_look_is_one_query_for_all_tasks(database, client, settings):
    settings.MAINTENANCE = {"MODE": "inline"}
    for number in range(200):
        task(name=f"job{number}", probability=1e-12)(lambda: None)
    visit(client)
    assert TaskState.objects.count() == 201
    later_for_all(6)
    with statements() as sql:
        visit(client)
    assert len(sql) == 1


@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_a_win_waits_for_the_response_to_be_sent(database, settings, mode):
    settings.MAINTENANCE = {"MODE": mode}
    threads = []
    task(name="job", probability=1)(lambda: threads.append(threading.current_thread()))
    response = MaintenanceMiddleware(lambda request: HttpResponse())(RequestFactory().get("/"))
    assert pickle.loads(pickle.dumps(response)).status_code == 200, "an outer cache must be able to store it"
    time.sleep(0.2)
    assert threads == []
    response.close()
    settle()
    assert [thread is threading.current_thread() for thread in threads] == [mode == "inline"]


def test_a_response_that_is_never_closed_does_not_strand_its_win(database):
    task(name="job", probability=1)(lambda: None)
    MaintenanceMiddleware(lambda request: HttpResponse())(RequestFactory().get("/"))
    assert wait_for(lambda: endings("job")) == ["succeeded/finished"]


@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_the_async_path_runs_tasks_too(database, settings, mode):
    settings.MAINTENANCE = {"MODE": mode}
    task(name="job", probability=1)(lambda: Item.objects.count() + 1)
    assert asyncio.run(AsyncClient().get("/")).status_code == 200
    assert wait_for(lambda: endings("job")) == ["succeeded/finished"]


@on_two_databases
@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_a_task_that_always_fails_is_tried_a_handful_of_times(database, client, settings, mode):
    settings.MAINTENANCE = {"MODE": mode}
    task(name="job", probability=1, cooldown=0)(lambda: exit(1))
    visit(client, 1000)
    assert 1 <= status("job")["failures"] <= 3


@on_two_databases
@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_a_tasks_database_error_leaves_the_visitors_write_alone(database, client, settings, monkeypatch, mode):
    settings.MAINTENANCE = {"MODE": mode}
    monkeypatch.setitem(connections["default"].settings_dict, "ATOMIC_REQUESTS", True)
    task(name="job", probability=1)(lambda: connection.cursor().execute("SELECT nothing FROM nowhere"))
    visit(client, path="/write/")
    assert (Item.objects.count(), endings("job")) == (1, ["failed/exception"])


def test_with_the_database_down_pages_are_served_and_it_is_logged_once(database, databases, client, redis, caplog):
    gone = {"ENGINE": "django.db.backends.postgresql", "NAME": "gone", "HOST": "127.0.0.1", "PORT": free_port()}
    point("default", gone)
    task(name="job", probability=1)(lambda: None)
    watcher = redis.connect()
    before = watcher.info("stats")["total_commands_processed"]
    visit(client, 20, "/static/site.css")
    assert (caplog.records, watcher.info("stats")["total_commands_processed"] - 1) == ([], before)
    assert internals.background_threads() == []
    for _ in range(3):
        visit(client, 20)
        databases.use(database)  # moving the clock needs one, and no request comes meanwhile
        later_for_all(6)
        point("default", gone)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_an_unmigrated_site_waits_quietly(database, databases, client, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    point("default", sqlite(tmp_path / "empty.sqlite3"))
    task(name="job", probability=1)(lambda: None)
    visit(client, 20)
    assert caplog.records == []
    assert "migrate" in command("status").err


def test_a_nudge_from_a_view_runs_without_waiting_for_the_next_look(database, client):
    task(name="job")(lambda: None)
    visit(client)
    visit(client, path="/nudge/job/")
    assert endings("job") == ["succeeded/finished"]


def test_a_nudge_from_a_view_does_not_wait_for_the_budget_that_wins_share(database, client):
    for number in range(9):
        task(name=f"other{number}", probability=1e-9)(lambda: None)
    task(name="job", probability=1)(lambda: None)
    visit(client), later(2), visit(client)
    assert len(endings("job")) == 1
    visit(client, path="/nudge/job/")
    assert len(endings("job")) == 2


def test_a_batch_is_finished_by_requests_when_there_is_no_cluster(database, client):
    make_items(30)

    @task(name="job", probability=1, paths="^/start", budget=0.02, cooldown=0)
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            time.sleep(0.005)

    visit(client, path="/start")
    wait_for(lambda: client.get("/") and "succeeded/drained" in endings("job"))
    assert endings("job")[0] == "partial/budget"
    assert status("job")["processed"] == 30


def test_a_function_that_keeps_overrunning_is_advised_to_become_heavy(database, client):
    task(name="job", probability=1, budget=0.001, cooldown=0)(lambda: time.sleep(0.01))
    for _ in range(3):
        visit(client)
    assert "heavy=True" in status("job")["why"]


def test_the_testing_dice_refuse_a_task_that_could_never_win():
    task(name="job", cron="@daily")(lambda: 1)
    with pytest.raises(ValueError, match="no probability"), testing.dice(win="job"):
        pass


def test_a_fault_before_the_view_never_reaches_the_visitor(client, settings, caplog):
    class Unreadable(dict):
        def items(self):
            self.items = super().items  # only the first time
            raise OSError("the settings are out of reach")

    settings.MAINTENANCE = Unreadable(MODE="thread")
    assert client.get("/").status_code == 200
    assert ["out of reach" in message for message in caplog.messages] == [True]


def test_a_fault_after_the_view_never_reaches_the_visitor(client, monkeypatch, caplog):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert client.get("/").status_code == 200
    assert ["new thread" in message for message in caplog.messages] == [True]
