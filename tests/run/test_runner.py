import asyncio
import contextvars
import logging
import sys
import time
from functools import partial

import pytest
from django.db import connection, transaction
from django.utils import timezone, translation

from maintenance import Batch, nudge, run_now, signals, task
from maintenance.models import Run
from tests.site.shop.models import Item, Part
from tests.support.marks import on_all_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, endings, fail, later, statements, status, trigger

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]


@pytest.mark.parametrize(
    ("returned", "expected", "processed"),
    [
        (None, "succeeded/finished", 0),
        (7, "succeeded/finished", 7),
        (0, "idle/nothing_to_do", 0),
        ((3, {}), "succeeded/finished", 3),
    ],
)
def test_the_return_value_decides_the_result(returned, expected, processed):
    task(name="job")(lambda: returned)
    result = run_now("job")
    assert (ending(result), result.processed) == (expected, processed)
    assert endings("job") == ([] if returned == 0 else [expected])
    assert status("job")["runs"] == 1


def test_a_default_argument_is_not_taken_for_the_run():
    task(name="days")(lambda days=30: days)
    task(name="optional")(lambda run=None: len(run.trigger))
    assert (run_now("days").processed, run_now("optional").processed) == (30, len("manual"))


def test_a_run_records_who_ran_what(settings):
    settings.MAINTENANCE = {"RELEASE": "v7"}
    task(name="job")(lambda run: run.report(processed=2, failed=1, paid_calls=3))
    run_now("job")
    run = Run.objects.get()
    assert (run.trigger, run.release, run.counters, run.processed, run.items_failed) == (
        "manual",
        "v7",
        {"paid_calls": 3},
        2,
        1,
    )
    assert run.host and run.pid and run.process_started < run.started
    assert run.code == status("job")["code"]


def test_an_async_function_may_use_the_database():
    @task(name="job")
    async def job(run):
        await asyncio.sleep(0)
        run.check_in()
        await Item.objects.acreate()
        return 1

    assert ending(run_now("job")) == "succeeded/finished"
    assert Item.objects.count() == 1


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


def raises(error):
    def body():
        raise error

    return body


def closes_and_raises():
    connection.close()
    fail()


def breaks_the_socket():
    connection.connection.close()
    Item.objects.count()


def leaves_a_block_open():
    transaction.atomic().__enter__()
    Item.objects.create()


def turns_autocommit_off():
    transaction.set_autocommit(False)
    Item.objects.create()


def bad_sql():
    connection.cursor().execute("SELECT nothing FROM nowhere")


def makes_the_session_read_only():
    sql = {"sqlite": "PRAGMA query_only = ON", "postgresql": "SET default_transaction_read_only = on"}
    connection.cursor().execute(sql.get(connection.vendor, "SET SESSION TRANSACTION READ ONLY"))
    fail()


async def exits_from_a_coroutine():
    sys.exit(3)


VANDALS = [
    raises(SystemExit(0)),
    raises(GeneratorExit()),
    raises(KeyboardInterrupt()),
    raises(Unprintable()),
    raises(ValueError("nul \0 surrogate \ud800 escape \x1b[2J " + "x" * 100_000)),
    closes_and_raises,
    breaks_the_socket,
    leaves_a_block_open,
    turns_autocommit_off,
    bad_sql,
    makes_the_session_read_only,
]


@pytest.mark.parametrize("atomic", [False, True])
def test_whatever_a_task_does_it_is_recorded_and_the_next_one_runs(atomic):
    task(name="next", cooldown=0)(lambda: Item.objects.count() + 1)
    for number, vandal in enumerate(VANDALS if atomic else [*VANDALS, exits_from_a_coroutine]):
        task(name=f"vandal{number}", atomic=atomic)(vandal)
        assert ending(trigger(f"vandal{number}", won=True)) == "failed/exception", vandal
        run = Run.objects.get(task=f"vandal{number}")
        assert run.error.isprintable() and 0 < len(run.error) <= 1000 and len(run.traceback) <= 8000
        assert not status(f"vandal{number}")["running"]
        assert trigger("next", won=True).processed == 1, f"{vandal} left a row behind"


@pytest.mark.parametrize(("atomic", "rows"), [(True, 0), (False, 1)])
def test_atomic_rolls_a_failure_back(atomic, rows):
    task(name="job", atomic=atomic)(lambda: Item.objects.create() and fail())
    assert run_now("job").error == "ValueError: boom"
    assert Item.objects.count() == rows


def test_an_error_that_appears_at_commit_fails_the_run_and_leaves_the_nudge_owed():
    task(name="job", atomic=True)(lambda: Part.objects.create(item_id=999).item_id)
    nudge("job")
    assert ending(trigger("job")) == "failed/exception"
    later(15)
    assert ending(trigger("job")) == "failed/exception"


def test_an_idle_run_takes_at_most_four_statements():
    task(name="function")(lambda: 0)
    task(name="unwanted", when=lambda: False)(fail)
    task(name="unlocked", lock=False)(lambda: 0)

    @task(name="batch")
    class Empty(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            fail()

    command("sync")
    trigger("maintenance.watchdog")  # The first automatic attempt also records who the site is.
    for name in ("function", "unwanted", "unlocked", "batch"):
        with statements() as sql:
            assert trigger(name, won=True).status == "idle"
        assert len(sql) <= 4, sql


def test_a_run_starts_from_a_clean_context():
    variable, seen = contextvars.ContextVar("tenant", default=None), []

    @task(name="job")
    def job():
        seen.append((translation.get_language(), timezone.get_current_timezone_name(), variable.get()))
        translation.activate("de")
        variable.set("leaked")

    with translation.override("fr"), timezone.override("Asia/Tokyo"):
        run_now("job")
        run_now("job")
        assert translation.get_language() == "fr"
    assert seen == [("en-us", "UTC", None)] * 2


def test_a_hung_run_fails_loses_the_lock_and_is_stuck_until_it_returns(site):
    @task(name="job", timeout=0.3, atomic=False)
    def hangs_here():
        if not site.journal.read("hung"):
            site.journal.write("hung")
            site.journal.wait("release")

    holder = site.fork(lambda: ending(run_now("job")))
    site.journal.wait("hung")
    wait_for(lambda: endings("job"))
    assert (status("job")["health"], status("job")["running"]) == ("stuck", False)
    assert "hangs_here" in Run.objects.get().traceback
    site.journal.write("release")
    assert holder.result() == "failed/timeout"
    assert (endings("job"), status("job")["health"]) == (["failed/timeout"], "failing")


def test_an_atomic_run_that_times_out_writes_nothing():
    task(name="job", timeout=0.2, atomic=True)(lambda: Item.objects.create() and time.sleep(0.5))
    assert ending(run_now("job")) == "failed/timeout"
    assert (Item.objects.count(), endings("job")) == (0, ["failed/timeout"])


def test_checking_in_restarts_the_timeout():
    @task(name="job", timeout=1)
    def job(run):
        for _ in range(13):
            time.sleep(0.1)
            run.check_in()

    assert run_now("job").status == "succeeded"


@pytest.mark.parametrize(("verb", "expected"), [("pause", "partial/paused"), ("unlock", "failed/lock_lost")])
def test_check_in_raises_past_the_tasks_own_handlers(site, verb, expected):
    @task(name="job", lease=0.6)
    def job(run):
        site.journal.write("started")
        for _ in range(2000):
            try:
                run.check_in()
            except Exception:
                continue
            time.sleep(0.01)

    holder = site.fork(lambda: ending(trigger("job", won=True)))
    site.journal.wait("started")
    command(verb, "job")
    assert holder.result() == expected
    assert endings("job") == [expected]


def test_signals_fire_and_a_broken_receiver_changes_nothing(request):
    task(name="job")(fail)
    heard = []

    def receiver(signal, **details):
        heard.append(details)
        raise RuntimeError

    for signal in (signals.run_started, signals.run_finished):
        signal.connect(receiver)
        request.addfinalizer(partial(signal.disconnect, receiver))
    result = run_now("job")
    assert [each["name"] for each in heard] == ["job", "job"]
    assert (heard[1]["result"], str(heard[1]["exception"]), heard[1]["sender"]) == (result, "boom", fail)


def test_a_healthy_run_logs_nothing_above_debug(caplog):
    caplog.set_level(logging.INFO)
    task(name="job")(lambda: 1)
    assert run_now("job").status == "succeeded"
    assert caplog.records == []
