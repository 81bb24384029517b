"""Throttles, and the two ready-made ones against real servers."""

import threading
import time
from contextlib import closing
from itertools import pairwise

import pytest
from django.core.checks import run_checks
from django.db import connections, transaction

from maintenance import nudge, run_now, task
from maintenance.contrib import database_load, replica_lag
from maintenance.testing import run_task
from tests.conftest import point
from tests.site.shop.models import Item
from tests.support import servers, tables
from tests.support.batches import count_once, declare, done
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.servers import HOST, wait_for
from tests.support.shortcuts import alerts, ending, later, live_through, make_items, status, trigger, watch

pytestmark = pytest.mark.usefixtures("database")


class Replica(servers.PostgreSQL):
    def __init__(self, primary):
        super().__init__()
        self.primary, self.bin = primary, primary.bin

    def prepare(self):
        source = ["-h", HOST, "-p", str(self.primary.port), "-U", "test"]
        self.run(self.bin / "pg_basebackup", *source, "-D", "data", "-R", "--no-sync", "--checkpoint=fast")

    def ask(self, query):
        with self.connect() as connection:
            return connection.execute(query).fetchone()[0]

    def pause(self):
        self.ask("SELECT pg_wal_replay_pause()")
        wait_for(lambda: self.ask("SELECT pg_get_wal_replay_pause_state()") == "paused")

    def resume(self):
        self.ask("SELECT pg_wal_replay_resume()")


@pytest.fixture
def replica(database, databases):
    """A streaming replica as the alias "other", read by a role that may only select from the site's tables."""
    with connections["default"].cursor() as cursor:
        cursor.execute("CREATE ROLE reader LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader")
    before = connections.settings["other"]
    with Replica(databases.servers["postgresql"]) as server:
        point("other", {**connections.settings["default"], "PORT": server.port, "USER": "reader"})
        yield server
        point("other", before)
    with connections["default"].cursor() as cursor:
        cursor.execute("DROP OWNED BY reader; DROP ROLE reader")


@on_postgresql
@pytest.mark.slow
def test_a_paused_replica_holds_the_batch_which_says_why_and_goes_on_by_itself(replica, site, settings):
    settings.MAINTENANCE = {"MODE": "thread"}
    site.tasks("""
        from maintenance.contrib import replica_lag

        @task(name="job", once=True, budget=600, throttle=replica_lag("other", 1))
        class Job(Batch):
            def items(self):
                return Item.objects.all()

            def process(self, item):
                Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
                time.sleep(0 if journal.read("hurry") else 0.2)
    """)
    make_items(300)
    site.serve()
    site.visit_until(lambda: Item.objects.filter(done=1).exists())
    replica.pause()
    site.visit_until(lambda: tables.state("job").throttle_reason)
    assert "The replica 'other' is at least" in str(status("job"))
    before, fence = done(), tables.state("job").fence
    site.visit_until(lambda: tables.state("job").fence > fence + 1 and tables.state("job").lease_until is None)
    assert done() == before and 0 in before.values()
    site.journal.write("hurry")
    replica.resume()
    site.visit_until(lambda: tables.state("job").finished_at, 90)
    assert (set(done().values()), tables.state("job").failures) == ({1}, 0)


@on_postgresql
def test_a_quiet_time_shows_no_lag_and_hides_none_and_a_lost_replica_holds_the_work(replica):
    task(name="job", throttle=replica_lag("other", "4s"))(lambda: 1)
    for quiet in (0, 30 * 86400):
        later(quiet)
        assert ending(run_now("job")) == "succeeded/finished"
    replica.pause()
    later(86400)
    assert replica_lag("other", 0.1)().startswith("The replica 'other' is at least 0.")
    later(100)
    assert ending(run_now("job")) == "partial/throttled"
    assert "is at least 10" in tables.state("job").throttle_reason  # since the first write that it lacks, not a day
    replica.resume()
    wait_for(lambda: ending(run_now("job")) == "succeeded/finished")
    replica.stop()
    assert ending(run_now("job")) == "partial/throttled"
    assert "replica_lag cannot measure" in tables.state("job").throttle_reason


@on_all_databases
def test_the_primary_under_another_alias_never_lags():
    before = connections.settings["other"]
    point("other", connections.settings["default"])
    try:
        assert [replica_lag("other", 5)() for _ in range(2)] == ["", ""]
    finally:
        point("other", before)


def test_a_sites_own_test_is_not_held_by_a_replica_that_cannot_see_its_transaction():
    task(name="job", throttle=replica_lag("other", 5))(lambda: 1)
    block = transaction.atomic()
    block._from_testcase = True
    with block:
        assert ending(run_task("job")) == "succeeded/finished"


@pytest.mark.parametrize("throttle", [replica_lag("othr", 5), database_load(5, using="othr")])
def test_an_unknown_alias_holds_the_work_and_is_named(throttle):
    task(name="job", throttle=throttle)(lambda: 1)
    assert ending(run_now("job")) == "partial/throttled"
    assert "'othr' is not in DATABASES" in tables.state("job").throttle_reason


@pytest.mark.parametrize("make", [lambda: replica_lag("other", 0), lambda: replica_lag("other", "soon")])
def test_a_wrong_limit_is_refused_at_once(make):
    with pytest.raises(ValueError, match=r"seconds=.* must"):
        make()
    with pytest.raises(ValueError, match="sessions=-1 must"):
        database_load(-1)


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
def test_database_load_counts_other_sessions_that_are_at_work(database):
    lock, unlock = {
        "postgresql": ("SELECT pg_advisory_lock(1)", "SELECT pg_advisory_unlock(1)"),
        "mariadb": ("SELECT GET_LOCK('a', 60)", "SELECT RELEASE_LOCK('a')"),
    }[database]

    def wait_for_the_lock():
        with closing(connections["default"]) as own:
            own.cursor().execute(lock)

    waiting = [threading.Thread(target=wait_for_the_lock) for _ in range(2)]
    connections["default"].cursor().execute(lock)
    try:
        wait_for(lambda: not database_load(0)())
        for each in waiting:
            each.start()
        wait_for(lambda: "has 2 active sessions, and the limit is 1" in database_load(1)())
        assert database_load(2)() == ""
    finally:
        connections["default"].cursor().execute(unlock)
    for each in waiting:
        each.join()


def test_sqlite_is_never_loaded():
    assert database_load(0)() == ""


def test_it_is_asked_once_a_second_outside_transactions_and_a_held_batch_frees_its_locks(redis):
    asked = []

    def third_time():
        asked.append((time.monotonic(), connections["default"].in_atomic_block))
        return len(asked) == 3

    make_items(200)
    declare(
        lambda batch, item: (count_once(batch, item), time.sleep(0.05 * (len(asked) < 3))),
        options={"throttle": third_time},
    )
    result = run_now("job")
    assert (ending(result), result.processed) == ("partial/throttled", sum(done().values()))
    assert result.processed <= 42  # what fits into two seconds, so it was asked at the first chance
    assert all(second[0] - first[0] >= 1 and not second[1] for first, second in pairwise(asked))
    assert (tables.state("job").lease_until, redis.connect().keys("*lock*")) == (None, [])
    assert (ending(run_now("job")), set(done().values())) == ("succeeded/drained", {1})


def test_an_hour_with_no_progress_is_overdue_and_alerts_once():
    reason = ["the disk is busy"]
    task(name="job", throttle=[lambda: False, lambda: reason[0]])(lambda: 1)
    nudge("job")
    trigger("job")
    live_through(3000, 600, "job")
    assert (alerts(), status("job")["health"]) == ([], "new")
    live_through(1800, 600, "job")
    assert alerts() == [("job", "overdue")] and "the disk is busy" in str(status("job"))
    reason[0] = ""
    later(4)
    assert ending(trigger("job")) == "succeeded/finished"
    watch()
    assert status("job")["health"] == "ok"


def test_progress_between_holds_restarts_the_hour():
    make_items(3)
    held = []
    declare(lambda batch, item: None, max_items=1, options={"once": True, "throttle": lambda: bool(held)})
    for _ in range(2):
        held.append(1)
        trigger("job")
        live_through(2400, 1200, "job")
        held.clear()
        later(4)
        assert trigger("job").processed == 1
    assert alerts() == []


def test_one_held_job_holds_no_other():
    served = []
    task(name="job", for_each=lambda: ["a", "b", "c"], throttle=lambda run: run.subject == "a")(
        lambda run: served.append(run.subject)
    )
    nudge("job")
    trigger("job")
    assert (sorted(served), tables.state("job/a").throttle_reason) == (["b", "c"], "<lambda> returned true.")


@pytest.mark.parametrize(
    ("throttle", "expected"),
    [
        (database_load, {"maintenance.E012": "as in database_load(25)"}),
        ([lambda run: False, replica_lag("othr", 5)], {"maintenance.W017": "Did you mean 'other'?"}),
        (database_load(5, using="othr"), {"maintenance.W017": "Did you mean 'other'?"}),
        ([database_load(5), replica_lag("other", 5), lambda: False], {}),
    ],
)
def test_a_check_finds_a_throttle_that_could_never_measure(throttle, expected):
    task(name="job", throttle=throttle)(lambda: 1)
    hints = {each.id: each.hint for each in run_checks(tags=["maintenance"]) if "throttle" in each.msg}
    assert hints.keys() == expected.keys()
    assert all(advice in hints[key] for key, advice in expected.items())
