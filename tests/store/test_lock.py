"""One run at a time, with real processes and a real Redis."""

import signal
import time

import pytest
from django.db import connection, connections, transaction

from maintenance import nudge, run_now, task
from maintenance.models import TaskState
from maintenance.store import clock, states
from maintenance.store.claim import Claim
from tests.site.shop.models import Item
from tests.support.holding import declare_held, hold, refused_for
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, endings, knock, later

on_every_lock = pytest.mark.parametrize("redis", ["django-redis", "builtin", "none"], indirect=True)


@on_all_databases
@on_every_lock
def test_twenty_processes_that_win_at_once_make_one_run(site, redis):
    task(name="job", cooldown=60)(lambda: site.journal.write("ran"))

    def contend():
        connection.ensure_connection()
        site.journal.write("ready")
        site.journal.wait("ready", 20)
        return knock("job", won=True).status

    results = [fork.result() for fork in [site.fork(contend) for _ in range(20)]]
    assert sorted(results) == ["skipped"] * 19 + ["succeeded"]
    assert len(site.journal.read("ran")) == 1


@on_all_databases
def test_a_contender_that_stalls_before_its_claim_does_not_repeat_the_run(site, monkeypatch):
    task(name="job", at_least_every=60)(lambda: site.journal.write("ran"))
    later(61)
    take = Claim.take

    def stall(*arguments, **keywords):
        monkeypatch.setattr(Claim, "take", take)
        assert site.fork(lambda: knock("job").status).result() == "succeeded"
        return take(*arguments, **keywords)

    monkeypatch.setattr(Claim, "take", stall)
    assert [knock("job").status for _ in range(2)] == ["skipped"] * 2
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
    assert ending(knock("job", won=True)) == "succeeded/finished"
    assert endings("job") == ["failed/abandoned", "succeeded/finished"]


def test_a_task_that_keeps_killing_its_process_backs_off(site):
    task(name="job", cooldown=0)(lambda: signal.raise_signal(signal.SIGKILL))
    for _ in range(2):
        assert site.fork(lambda: knock("job", won=True).status).result() is None
        later(31)
    assert ending(knock("job", won=True)) == "skipped/not_due"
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
def test_a_process_frozen_just_before_its_commit_gives_the_row_up(site, monkeypatch):
    task(name="job", atomic=True, lease=1)(lambda: Item.objects.create() and None)
    confirm = Claim.confirm

    def freeze_after_fencing():
        def frozen(*arguments):
            confirm(*arguments)
            site.journal.write("start")
            signal.raise_signal(signal.SIGSTOP)

        Claim.confirm = frozen
        return ending(run_now("job"))

    holder = site.fork(freeze_after_fencing)
    site.journal.wait("start")
    wait_for(lambda: run_now("job").status == "succeeded", 15)
    holder.signal(signal.SIGCONT)
    assert (holder.result(), Item.objects.count()) == ("failed/lock_lost", 1)


@on_all_databases
def test_the_claim_does_not_wait_for_a_row_that_is_locked(site):
    task(name="job")(lambda: None)
    states.read("job")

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
    assert knock("job", won=True).status == "succeeded"


@on_all_databases
@pytest.mark.parametrize("skew", [-3600, 3600])
def test_a_host_with_a_wrong_clock_keeps_the_lock_and_the_cooldown(site, monkeypatch, skew):
    declare_held(site, cooldown=60)
    holder = hold(site)
    true_time = time.time
    monkeypatch.setattr(time, "time", lambda: true_time() + skew)
    assert ending(run_now("job")) == "skipped/locked"
    assert clock.now() == pytest.approx(true_time(), abs=5)
    site.journal.write("release", 1)
    holder.result()
    assert ending(knock("job", won=True)) == "skipped/not_due"
