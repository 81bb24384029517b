"""One run at a time, with real processes and a real Redis."""

import re
import signal
import time

import pytest
from django.db import connection, connections, transaction

from maintenance import nudge, run_now, task
from maintenance.models import Run, TaskState
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.holding import declare_held, hold, refused_for
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, endings, later, trigger

on_every_lock = pytest.mark.parametrize("redis", ["django-redis", "builtin", "none"], indirect=True)


def writes_state(sql):
    return re.search(r"UPDATE \W?maintenance_taskstate", sql)


@on_all_databases
@on_every_lock
def test_twenty_processes_that_win_at_once_make_one_run(site, redis):
    task(name="job", cooldown=60)(lambda: site.journal.write("ran"))

    def contend():
        connection.ensure_connection()
        site.journal.write("ready")
        site.journal.wait("ready", 20)
        return trigger("job", won=True).status

    results = [fork.result() for fork in [site.fork(contend) for _ in range(20)]]
    assert sorted(results) == ["skipped"] * 19 + ["succeeded"]
    assert len(site.journal.read("ran")) == 1


@on_all_databases
def test_a_contender_that_stalls_before_its_claim_does_not_repeat_the_run(site):
    task(name="job", at_least_every=60)(lambda: site.journal.write("ran"))
    later(61)
    rival = site.fork(lambda: site.journal.wait("stalled") and trigger("job").status)

    def stall(execute, sql, *arguments):
        if writes_state(sql) and not site.journal.read("stalled"):
            site.journal.write("stalled")
            assert rival.result() == "succeeded"
        return execute(sql, *arguments)

    with connection.execute_wrapper(stall):
        assert [trigger("job").status for _ in range(2)] == ["skipped"] * 2
    assert len(site.journal.read("ran")) == 1


@on_all_databases
@on_every_lock
def test_a_run_longer_than_its_lease_keeps_the_lock(site, redis):
    declare_held(site, lease=1.5)
    holder = hold(site)
    refused_for(2.2)
    site.journal.write("release", 1)
    assert holder.result() == "succeeded/finished"
    assert redis.connect().keys() == []


@pytest.mark.parametrize(
    ("database", "options"),
    [
        ("sqlite", {"transaction_mode": "DEFERRED"}),
        ("postgresql", {"isolation_level": 3}),
        ("mariadb", {"isolation_level": "repeatable read"}),
    ],
    indirect=["database"],
)
@pytest.mark.parametrize("atomic", [True, False])
def test_neither_heartbeat_nor_nudge_fails_the_runs_transaction(site, options, atomic, monkeypatch):
    settings = connections["default"].settings_dict
    monkeypatch.setitem(settings, "OPTIONS", settings["OPTIONS"] | options)
    connection.close()

    @task(name="job", lease=1.2, atomic=atomic)
    def job():
        with transaction.atomic():
            Item.objects.count()
            site.journal.write("start")
            site.journal.wait("release")
            Item.objects.create()

    holder = hold(site)
    if connection.vendor != "sqlite":  # there, any other writer is the site's own affair
        nudge("job")
    refused_for(1.7)
    site.journal.write("release")
    assert (holder.result(), Item.objects.count()) == ("succeeded/finished", 1)


@on_all_databases
@on_every_lock
def test_a_killed_holder_frees_the_lock_within_a_lease_and_is_recorded(site, redis):
    declare_held(site, lease=1)
    hold(site).kill()
    site.journal.write("release", 2)
    time.sleep(1.05)
    assert ending(trigger("job", won=True)) == "succeeded/finished"
    assert endings("job") == ["failed/abandoned", "succeeded/finished"]


def test_a_task_that_keeps_killing_its_process_backs_off(site):
    task(name="job", cooldown=0)(lambda: signal.raise_signal(signal.SIGKILL))
    for _ in range(2):
        assert site.fork(lambda: trigger("job", won=True).status).result() is None
        later(31)
    assert ending(trigger("job", won=True)) == "skipped/not_due"
    assert endings("job") == ["failed/abandoned"] * 2


@on_all_databases
@on_every_lock
def test_a_frozen_holder_that_wakes_records_nothing_and_spares_its_successor(site, redis):
    declare_held(site, after=lambda run: (run.check_in(), Item.objects.create()), lease=1)
    first = hold(site)
    first.signal(signal.SIGSTOP)
    time.sleep(1.05)
    second = hold(site)
    site.journal.write("release", 1)
    first.signal(signal.SIGCONT)
    assert first.result() == "failed/lock_lost"
    assert ending(run_now("job")) == "skipped/locked"
    site.journal.write("release", 2)
    assert second.result() == "succeeded/finished"
    assert (endings("job"), Item.objects.count()) == (["failed/abandoned", "succeeded/finished"], 1)


@pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)
def test_the_fence_alone_rolls_back_an_atomic_run_that_was_taken_over(site):
    @task(name="job", atomic=True)
    def job():
        Item.objects.create()
        site.journal.write("start")
        site.journal.wait("release")

    holder = hold(site)
    command("unlock", "job")
    site.journal.write("release")
    assert (holder.result(), Item.objects.count()) == ("failed/lock_lost", 0)


@on_postgresql
def test_a_process_frozen_just_before_its_commit_gives_the_row_up(site):
    task(name="job", atomic=True, lease=1)(lambda: Item.objects.create() and None)

    def freeze(execute, sql, *arguments):
        result = execute(sql, *arguments)
        if writes_state(sql) and connection.in_atomic_block and not site.journal.read("start"):
            site.journal.write("start", Item.objects.count())
            signal.raise_signal(signal.SIGSTOP)
        return result

    def freeze_after_fencing():
        with connection.execute_wrapper(freeze):
            return ending(run_now("job"))

    holder = site.fork(freeze_after_fencing)
    assert site.journal.wait("start")[0]["value"] == 1, "it must freeze with its own write uncommitted"
    wait_for(lambda: run_now("job").status == "succeeded", 15)
    holder.signal(signal.SIGCONT)
    assert (holder.result(), Item.objects.count()) == ("failed/lock_lost", 1)


@on_all_databases
def test_the_claim_does_not_wait_for_a_row_that_is_locked(site):
    task(name="job")(lambda: None)
    tables.create_state("job")

    def sit_on_the_row():
        with transaction.atomic():
            TaskState.objects.update(overruns=1)
            site.journal.write("locked")
            site.journal.wait("release", timeout=15)
        return "released"

    sitter = site.fork(sit_on_the_row)
    site.journal.wait("locked")
    assert ending(run_now("job")) == "skipped/locked"
    site.journal.write("release")
    assert (sitter.result(), run_now("job").status) == ("released", "succeeded")


@on_all_databases
def test_unlock_frees_both_halves_at_once(site, redis):
    declare_held(site)
    hold(site).kill()
    site.journal.write("release", 2)
    assert command("run", "job").code == 75
    assert command("unlock", "job", "--json").json == [{"name": "job", "changed": True}]
    assert trigger("job", won=True).status == "succeeded"


@on_all_databases
@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_host_with_a_wrong_clock_keeps_the_lock_and_the_cooldown(site, monkeypatch, skew):
    declare_held(site, cooldown=60)
    holder = hold(site)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    assert ending(run_now("job")) == "skipped/locked"
    task(name="other")(lambda: 1)
    run_now("other")
    assert Run.objects.get(task="other").started == pytest.approx(true_time(), abs=5)
    site.journal.write("release", 1)
    holder.result()
    assert ending(trigger("job", won=True)) == "skipped/not_due"
