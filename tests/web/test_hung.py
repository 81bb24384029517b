"""Runs that hang, fork or are refused a connection, and what goes on beside them."""

import os
import signal
import sys
import threading
import time

import pytest
from django.db import connection, transaction
from django.db.models import F

from maintenance import nudge, run_now, task
from tests.site.shop.models import Item
from tests.support import internals, tables
from tests.support.batches import declare, done, ledgered
from tests.support.marks import on_all_databases, on_postgresql, on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import alerts, command, ending, endings, make_items, status, trigger, watch
from tests.support.traffic import later_for_all, visit

ENDLESS = {
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n",
    "postgresql": "SELECT pg_sleep(600)",
    "mysql": "SELECT SLEEP(600)",
}


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def endless_query():
    with connection.cursor() as cursor:
        cursor.execute(ENDLESS[connection.vendor])


def add_one(pk):
    Item.objects.filter(pk=pk).update(done=F("done") + 1)


@on_all_databases
@pytest.mark.parametrize(("where", "paged"), [("python", False), ("query", False), slow("cursor", True)])
def test_a_hung_item_loses_its_locks_and_the_rest_are_done(site, where, paged):
    def handle(batch, item):
        add_one(item.pk)
        if item.bad:
            rows = Item.objects.iterator(chunk_size=1)
            if where == "cursor":
                next(rows)
            endless_query() if where == "query" else site.journal.wait("wake", timeout=60)
            add_one(item.pk)

    make_items(9, bad=[5])
    declare(handle, paged=paged, options={"timeout": 1})
    hung = []
    for count in range(1, 2 + paged):  # a page does not say which of its items hangs
        hung.append(site.fork(lambda: ending(trigger("job", won=True))))
        wait_for(lambda count=count: len(endings("job")) == count)
    assert Item.objects.filter(pk=5).update(rank=7) == 1
    trigger("job")
    watch()
    site.journal.write("wake")
    assert {each.result() for each in hung} == {"failed/timeout"}
    later_for_all(60)
    watch()
    assert done() == {pk: int(pk != 5) for pk in range(1, 10)}
    assert list(ledgered().values()) == [(1, False)]
    assert alerts() == [("job", "stuck")]


def test_a_batch_is_stuck_until_the_item_that_hung_succeeds(database):
    make_items(3, bad=[2])
    declare(lambda batch, item: endless_query() if item.bad else None, options={"timeout": 0.5})
    assert command("run", "job").code
    trigger("job")
    assert status("job")["health"] == "stuck"
    Item.objects.update(bad=False)
    later_for_all(600)
    trigger("job")
    assert (status("job")["health"], ledgered()) == ("ok", {})


@on_two_databases
def test_nothing_that_a_function_does_after_its_timeout_commits(site):
    @task(name="job", timeout=0.3)
    def job():
        try:
            with transaction.atomic():
                Item.objects.create()
                transaction.on_commit(lambda: site.journal.write("committed"))
                site.journal.wait("wake")
        finally:
            connection.close()
            Item.objects.create()

    hung = site.fork(lambda: [ending(run_now("job")), Item.objects.count()])
    wait_for(lambda: endings("job"))
    site.journal.write("wake")
    assert hung.result() == ["failed/timeout", 0]
    assert not site.journal.read("committed")


@pytest.fixture
def release(database, settings, monkeypatch):
    internals.set_constants(monkeypatch, schedule_cache_seconds=0.1)
    settings.MAINTENANCE = {"MODE": "thread"}
    event = threading.Event()
    yield event
    event.set()


def watchdog_runs(client):
    runs = tables.state("maintenance.watchdog").runs
    later_for_all(60)
    wait_for(lambda: client.get("/") and tables.state("maintenance.watchdog").runs > runs)


def test_other_tasks_go_on_long_before_four_hung_ones_time_out(client, release):
    started = []
    for name in "abcd":
        task(name=name, probability=1, budget=0.05)(lambda: started.append(1) or release.wait(60) * 1)
    task(name="other", probability=1, cooldown=0)(lambda: started.append(0))
    wait_for(lambda: client.get("/") and sum(started) == 4 and started[-3:] == [0, 0, 0])


def test_hung_runs_lose_their_places_and_each_has_one_alert(client, release, monkeypatch):
    internals.set_constants(monkeypatch, most_threads=2)
    started = []
    for name in "abcd":
        task(name=name, probability=1, budget=0.05, timeout=0.3, lease=1e5)(
            lambda name=name: started.append(name) or release.wait(60) * 1
        )
    wait_for(lambda: client.get("/") and all(endings(name) for name in "abcd"))
    watchdog_runs(client)
    watchdog_runs(client)
    assert sorted(alerts()) == [(name, "stuck") for name in "abcd"]
    assert sorted(started) == list("abcd")


def test_the_watchdog_runs_while_every_place_is_taken(client, release, monkeypatch):
    internals.set_constants(monkeypatch, most_threads=1)
    for name in "ab":
        task(name=name, probability=1, budget=0.05, lease=1e5)(lambda: release.wait(60) * 1)
    wait_for(lambda: client.get("/") and status("a")["running"] + status("b")["running"])
    watchdog_runs(client)
    assert status("a")["running"] + status("b")["running"] == 1


def test_one_web_process_goes_on_past_hung_items_up_to_a_bound(client, release, monkeypatch):
    internals.set_constants(monkeypatch, most_hung=2)
    make_items(7, bad=[2, 6])
    options = {"timeout": 1, "probability": 1, "lease": 1e5}
    declare(lambda batch, item: release.wait(60) if item.bad else add_one(item.pk), options=options, retry_delay=1e6)
    wait_for(lambda: client.get("/") and endings("job").count("failed/timeout") == 2)
    watchdog_runs(client)
    assert [pk for pk, times in done().items() if times] == [1, 3, 4, 5]


@on_postgresql
@pytest.mark.parametrize("pool", [True, {"min_size": 1, "max_size": 1, "timeout": 5}], ids=["default", "one"])
def test_sleeping_tasks_leave_the_connection_pool_to_visitors(site, pool):
    site.tasks("""
        for name in "abcd":
            @task(name=name, probability=1, budget=0.05, lease=3)
            def job():
                journal.write("start", Item.objects.count())
                time.sleep(1.5)  # until its heartbeat has connected too
                journal.write("beating")
                time.sleep(60)
    """)
    site.settings["DATABASES"] = {"default": {**connection.settings_dict, "OPTIONS": {"pool": pool}}}
    site.serve()
    site.visit_until(lambda: len(site.journal.read("beating")) == 4)
    assert site.get("/write/") == "saved"


@pytest.fixture
def refuse_connections(database, databases):
    """Gives a switch. This test's own connection stays open."""
    with databases.servers[database].connect() as admin:

        def refuse(on=True):
            if database == "postgresql":
                admin.execute(f"ALTER DATABASE site ALLOW_CONNECTIONS {not on}")
            else:
                admin.cursor().execute(f"ALTER USER CURRENT_USER() ACCOUNT {'LOCK' if on else 'UNLOCK'}")
                admin.cursor().execute(f"ALTER USER IF EXISTS root@'{admin.host}' ACCOUNT {'LOCK' if on else 'UNLOCK'}")

        yield refuse
        refuse(False)


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
@pytest.mark.parametrize("doing", ["sleep", *(slow(each) for each in ("atomic", "transactions", "query"))])
def test_runs_do_not_overlap_while_the_database_refuses_new_connections(database, refuse_connections, doing):
    inside, overlaps, results = threading.Event(), [], []

    @task(name="job", lease=1.5, cooldown=0, atomic=doing == "atomic")
    def job():
        if threading.current_thread() is not holder:
            overlaps.append(inside.is_set())
            return
        refuse_connections()
        inside.set()
        try:
            until = time.monotonic() + 2.5
            while doing == "transactions" and time.monotonic() < until:
                with transaction.atomic():
                    Item.objects.count()
            endless_query() if doing == "query" else time.sleep(max(until - time.monotonic(), 0))
        finally:
            inside.clear()
            refuse_connections(False)

    holder = threading.Thread(target=lambda: (results.append(ending(run_now("job"))), connection.close()))
    Item.objects.count()
    holder.start()
    inside.wait(30)
    wait_for(lambda: run_now("job") and not holder.is_alive())
    assert not any(overlaps)
    assert doing == "query" or results == ["succeeded/finished"]


@on_all_databases
@pytest.mark.parametrize(
    ("leave", "code", "batch"), [(lambda: sys.exit(3), 3, True), (lambda: None, 0, False), (lambda: 1 / 0, 1, True)]
)
def test_a_forked_child_leaves_the_run_its_lock_and_its_connection_alone(site, redis, leave, code, batch):
    def work(*args):
        add_one(1)
        if not (child := os.fork()):
            connection.close()
            return leave()
        site.journal.write("code", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        site.journal.write("held", [status("job")["running"], len(redis.connect().keys("*lock:job"))])
        return add_one(1)

    make_items(1)
    declare(work) if batch else task(name="job")(lambda: work())
    site.fork(lambda: ending(run_now("job"))).result()
    assert (site.journal.values("code"), site.journal.values("held")) == ([code], [[True, 1]])
    assert [each.split("/")[0] for each in endings("job")] == ["succeeded"]
    assert done() == {1: 2}


def test_an_exiting_worker_does_not_wait_for_a_function_that_cannot_stop(site):
    """Judged by the function's own steps of 0.1 s, of which a wait of 3 s would allow thirty."""
    site.tasks("""
        import atexit

        @task(name="job", probability=1)
        def job():
            atexit.register(journal.write, "exiting")
            while True:
                journal.write("step")
                time.sleep(0.1)
    """)
    server = site.serve()
    site.visit_until(lambda: site.journal.read("step"))
    server.send_signal(signal.SIGTERM)
    server.wait(30)
    (exiting,) = site.journal.read("exiting")
    assert sum(step["at"] > exiting["at"] for step in site.journal.read("step")) < 12


@pytest.mark.slow
@on_postgresql
@pytest.mark.parametrize("starter", ["gunicorn", "qcluster", "command"])
def test_a_visitor_can_write_the_hung_items_row_whoever_started_the_run(site, starter):
    make_items(19, bad=[5])
    site.tasks("""
        @task(name="job", probability=1, timeout=1)
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
                time.sleep(600 * item.bad)
    """)
    if starter == "gunicorn":
        site.serve()
        site.visit_until(lambda: sum(done().values()) == 18)
    else:
        if starter == "qcluster":
            command("sync")
            nudge("job")
        site.start("django", *(["qcluster"] if starter == "qcluster" else ["maintenance", "run", "job"]))
        wait_for(lambda: endings("job"), 90)
        trigger("job")
    assert Item.objects.update(rank=1) == 19
    assert done() == {pk: int(pk != 5) for pk in range(1, 20)}


def test_the_watchdog_does_not_wait_for_ever_for_a_worker(database, client, settings):
    settings.MAINTENANCE = {"MODE": "queue"}
    command("sync")
    internals.stamp_cluster("test")
    later_for_all(100)
    visit(client)
    assert not tables.state("maintenance.watchdog").runs
    later_for_all(100)
    internals.stamp_cluster("test")
    later_for_all(100)
    visit(client)
    assert tables.state("maintenance.watchdog").runs == 1


def test_tasks_take_turns_at_the_threads(client, release, monkeypatch):
    internals.set_constants(monkeypatch, most_threads=1)
    started = []
    for name in "abcd":
        task(name=name, probability=1, cooldown=0)(lambda name=name: started.append(name) or time.sleep(0.02))
    wait_for(lambda: client.get("/") and len(started) >= 8)
    assert set(started[:5]) == set("abcd")


def test_a_task_that_has_no_thread_says_that_it_waits_for_its_turn(client, release, monkeypatch):
    internals.set_constants(monkeypatch, most_threads=1)
    task(name="a", probability=1, budget=0.05, lease=1e5)(lambda: release.wait(60) * 1)
    task(name="b")(lambda: 1)
    wait_for(lambda: client.get("/") and status("a")["running"])
    nudge("b")
    later_for_all(6)
    wait_for(lambda: client.get("/") and "starts when its turn comes" in command("status", "b").out)
