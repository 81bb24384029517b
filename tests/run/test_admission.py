"""Which triggers the runner lets in: rest, pause, nudges and forced runs."""

import threading

import pytest
from django.db import connections, transaction
from django.utils import timezone

from maintenance import UnknownTask, nudge, run_now, task
from tests.support import tables
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, fail, later, status, trigger

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]


def test_cooldown_holds_back_wins_but_not_forced_runs():
    task(name="job", probability=0.5, cooldown=60)(lambda: 1)
    assert [ending(trigger("job", won=True)) for _ in range(2)] == ["succeeded/finished", "skipped/not_due"]
    assert "usual break between runs" in status("job")["why"]
    assert run_now("job").status == "succeeded"
    later(61)
    assert trigger("job", won=True).status == "succeeded"


def test_back_off_holds_until_it_ends_or_the_release_changes(settings):
    task(name="job", cooldown=0, at_least_every=1)(fail)
    assert [trigger("job", won=True).status for _ in range(2)] == ["failed", "skipped"]
    later(13)
    assert [trigger("job").status for _ in range(2)] == ["failed", "skipped"]
    later(13)
    assert trigger("job").status == "skipped"
    assert "waiting after a failure" in status("job")["why"] and "Its last 2 runs failed" in status("job")["why"]
    settings.MAINTENANCE = {"RELEASE": "fixed"}
    assert trigger("job").status == "failed"
    settings.MAINTENANCE = {}
    assert trigger("job").status == "skipped", "two fleets must not clear each other's back-off"


def test_a_forced_run_ignores_when_and_pause():
    calls = []
    task(name="job", when=lambda: False, cooldown=0)(lambda: calls.append(1))
    assert ending(trigger("job", won=True)) == "idle/condition"
    command("pause", "job")
    assert ending(trigger("job", won=True)) == "skipped/paused"
    assert calls == []
    assert run_now("job").status == "succeeded"


def test_last_success_skips_runs_that_looked_at_nothing():
    seen, wanted = [], [True]
    task(name="job", when=lambda: wanted[0], cooldown=0)(lambda run: seen.append(run.last_success))
    before = timezone.now()
    trigger("job", won=True)
    later(100)
    wanted[0] = False
    trigger("job", won=True)
    run_now("job")
    assert seen[0] is None
    assert abs((seen[1] - before).total_seconds()) < 50


def test_many_nudges_make_one_run_and_one_during_a_run_earns_another():
    calls = []

    @task(name="job", cooldown=0)
    def job():
        calls.append(1)
        if len(calls) == 1:
            nudge("job")

    for _ in range(5):
        nudge("job")
    assert [trigger("job").status for _ in range(3)] == ["succeeded", "succeeded", "skipped"]


def test_a_nudge_is_rolled_back_with_its_transaction():
    task(name="job")(fail)
    with pytest.raises(ValueError), transaction.atomic():
        nudge("job")
        fail()
    assert ending(trigger("job")) == "skipped/not_due"


def test_run_now_refuses_a_transaction_and_an_unknown_name():
    task(name="shop.tidy")(fail)
    with pytest.raises(transaction.TransactionManagementError, match="nudge"), transaction.atomic():
        run_now("shop.tidy")
    for call in (run_now, nudge):
        with pytest.raises(UnknownTask, match=r"Did you mean 'shop\.tidy'"):
            call("shop.tidi")


def test_without_the_lock_runs_overlap_and_are_all_counted():
    together = threading.Barrier(3)
    task(name="job", lock=False, cooldown=60)(lambda: together.wait(20) * 0 + 1)
    tables.create_state("job")
    threads = [threading.Thread(target=lambda: (run_now("job"), connections.close_all())) for _ in range(3)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert (status("job")["runs"], status("job")["processed"]) == (3, 3)
    assert ending(trigger("job", won=True)) == "skipped/not_due"


def test_without_the_lock_the_cooldown_is_per_process(site):
    task(name="job", lock=False, cooldown=60)(lambda: 1)
    assert trigger("job", won=True).status == "succeeded"
    assert site.fork(lambda: trigger("job", won=True).status).result() == "succeeded"
