"""What is noticed, and how often it is said."""

import logging
import signal
import threading

import pytest
from django.core import mail
from django.db import connections

from maintenance import Expect, run_now, task
from maintenance.models import Alert, KeyValue, Run
from maintenance.triggers.cluster import work
from tests.support import internals, tables
from tests.support.batches import declare
from tests.support.clock import now
from tests.support.marks import on_two_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import alerts, command, later, live_through, make_items, statements, status, watch

pytestmark = [on_two_databases, pytest.mark.usefixtures("database")]

HOUR, DAY = 3600, 86400


def switchable(**options):
    broken = []
    task(name="job", **options)(lambda: 1 // (not broken))
    return broken


def test_a_healthy_day_prints_and_sends_nothing(settings, caplog, capfd):
    settings.ADMINS = ["ops@example.com"]
    caplog.set_level(logging.INFO)
    make_items(3)
    declare(options={"at_least_every": HOUR, "expect": Expect(at_least=3, within=2 * HOUR)})
    task(name="calendar", cron="0 3 * * *")(lambda run: run.observe("version", 1))
    task(name="idle", at_least_every=600)(lambda: 0)
    task(name="manual")(lambda: 1 / 0)
    for _ in range(75):
        later(1200)
        assert command("run", "--due") == command("check") == (0, "", "")
    assert (alerts(), mail.outbox, caplog.records, capfd.readouterr().out) == ([], [], [], "")
    assert status("calendar")["runs"] >= 1 and status("job")["runs"] >= 18


def test_forty_eight_failures_give_one_alert_and_recovery_one_more():
    broken = switchable(at_least_every=1800)
    broken.append(1)
    live_through(50 * HOUR, HOUR, "job")
    assert (status("job")["failures"], alerts()) == (50, [("job", "failing")])
    assert "ZeroDivisionError" in Alert.objects.get().text
    broken.clear()
    live_through(3 * HOUR, HOUR, "job")
    assert alerts() == [("job", "failing"), ("job", "recovered")]


def test_a_task_that_flips_for_an_hour_gives_a_few_alerts():
    broken = switchable(alert_after=1)
    for minute in range(60):
        broken[:] = [1] * (1 - minute % 2)
        live_through(60, 60, "job")
    live_through(540)
    assert [kind for _, kind in alerts()] == ["failing", "recovered", "failing"]
    live_through(120)
    assert len(alerts()) == 4


def test_pausing_freezes_an_incident_and_a_new_or_resumed_task_is_not_overdue():
    switchable(alert_after=1).append(1)
    task(name="late", at_least_every=HOUR)(lambda: None)
    live_through(60, 60, "job")
    command("pause", "job", "late")
    live_through(2 * HOUR, 600)
    command("resume", "job", "late")
    live_through(300)
    assert alerts() == [("job", "failing")]


def test_a_task_that_stopped_running_is_overdue_but_a_quiet_night_is_not():
    task(name="job", at_least_every=HOUR)(lambda: None)
    task(name="dice", probability=0.01)(lambda: None)
    watch()
    later(8 * HOUR)
    assert "no visit or queue worker has come" in status("job")["why"]
    assert [each["name"] for each in command("check", "--json").json] == ["job", "maintenance.watchdog"]
    watch()
    assert alerts() == []
    live_through(660)
    assert (alerts(), status("job")["health"]) == ([("job", "overdue")], "overdue")


def test_a_task_that_hangs_is_stuck():
    release = threading.Event()
    task(name="job", timeout=0.1)(lambda: release.wait(30) * 1)
    thread = threading.Thread(target=lambda: (run_now("job"), connections.close_all()))
    thread.start()
    wait_for(lambda: tables.state("job").hung)
    watch()
    release.set()
    thread.join()
    assert alerts() == [("job", "stuck")]


def test_a_task_that_produces_nothing_for_its_window_is_named():
    produced = [5]
    task(name="job", expect=Expect(at_least=5, within=600))(lambda: produced[0])
    live_through(60, 60, "job")
    produced[0] = 0
    live_through(540, 60, "job")
    assert alerts() == []
    live_through(120, 60, "job")
    assert (alerts(), status("job")["failures"]) == ([("job", "no_output")], 0)


def test_a_quarantined_item_is_named():
    make_items(2, bad={1})
    declare(max_attempts=1)
    live_through(180, 60, "job")
    assert alerts() == [("job", "quarantined")]


@pytest.mark.parametrize("change", ["file", "release"])
def test_a_process_that_runs_old_code_is_one_incident_however_many_tasks_it_has(site, settings, change):
    settings.MAINTENANCE = {"RELEASE": "old"}
    site.tasks("for name in ('job', 'other', 'third'): task(name=name)(lambda: None)")
    command("sync")
    if change == "file":
        (site.folder / "site_tasks.py").write_text("# a deploy")
    else:
        site.settings["MAINTENANCE"] = {"RELEASE": "new"}
        assert site.manage("maintenance", "sync").returncode == 0
    for minute in range(14):
        assert alerts() == [] or minute > 10
        later(61)
        work("job")  # a worker compares its code with the disk, although nothing is due
        watch()
    assert alerts() == [("job", "stale_code")]
    for name in ("job", "other", "third"):
        assert status(name)["health"] == "stale_code" and "Restart that process" in status(name)["why"]
    live_through(660)
    assert alerts() == [("job", "stale_code"), ("job", "recovered")]


def test_a_stopped_cluster_is_one_incident():
    tables.stamp_cluster("test")
    live_through(600)
    assert alerts() == [("", "cluster_down")]
    tables.stamp_cluster("test")
    live_through(60)
    assert alerts() == [("", "cluster_down"), ("", "recovered")]


def test_a_redis_outage_is_one_incident(redis):
    watch()
    redis.stop()
    live_through(300)
    assert (alerts(), command("check").code) == ([("", "redis_down")], 1)
    redis.start()
    live_through(120)
    assert alerts() == [("", "redis_down"), ("", "recovered")]


def test_an_ignored_setting_is_an_incident(settings):
    settings.MAINTENANCE = {"KEEP_RUNS": "many"}
    live_through(120)
    assert alerts() == [("", "misconfigured")]


def test_new_code_that_never_gets_a_good_run_is_named_after_a_day(settings):
    task(name="job", probability=0.5, paths="^/moved/")(lambda: None)
    task(name="manual")(lambda: None)
    live_through(2 * DAY, 6 * HOUR, "job")
    settings.MAINTENANCE = {"RELEASE": "2"}
    live_through(DAY, 6 * HOUR)
    assert alerts() == []
    live_through(DAY, 6 * HOUR)
    assert alerts() == [("job", "unverified")]


def test_it_records_a_dead_run_that_nothing_else_comes_back_to(site):
    task(name="job", alert_after=1)(lambda: signal.raise_signal(signal.SIGKILL))
    site.fork(lambda: run_now("job")).result()
    live_through(60)
    assert (status("job")["last_reason"], alerts()) == ("abandoned", [("job", "failing")])


def test_many_watchdogs_at_once_raise_an_incident_once(site):
    switchable(alert_after=1).append(1)
    run_now("job")
    forks = [site.fork(lambda: [run_now("maintenance.watchdog").status for _ in range(10)]) for _ in range(4)]
    assert sum(fork.result().count("succeeded") for fork in forks) == 1
    assert alerts() == [("job", "failing")]


def test_with_nothing_to_report_the_queries_do_not_grow_with_the_tasks(client, settings):
    settings.MAINTENANCE = {"PROBE_TOKEN": "token"}
    counts = []
    for total in (1, 1000):
        for number in range(total):
            task(name=f"job{total}.{number}", probability=0.01, at_least_every=DAY)(lambda: None)
        live_through(120)
        later(60)
        with statements() as run:
            watch()
        with statements() as probe:
            assert client.get("/probes/health/", headers={"Authorization": "Bearer token"}).status_code == 200
        counts.append((len(run), len(probe)))
    # Up to 11 of the run's queries are the check, once a minute, that the site is not a copy.
    assert counts[0] == counts[1] and counts[0][0] <= 22 + 11 and counts[0][1] == 7


@pytest.mark.slow
def test_pruning_catches_up_in_pages_and_leaves_the_totals(database):
    broken = switchable()
    run_now("job")
    broken.append(1)
    run_now("job")
    before, hours = tables.state("job"), tables.tallies("job")["hours"]
    with connections["default"].cursor() as cursor:
        columns = ", ".join(f'"{field.column}"' for field in Run._meta.fields[1:])
        for _ in range(16):
            cursor.execute(f"INSERT INTO maintenance_run ({columns}) SELECT {columns} FROM maintenance_run")
    assert Run.objects.count() > 100_000
    Run.objects.create(task="gone", status="failed", started=now() - 31 * DAY, duration=0)
    newest = Run.objects.filter(task="job").latest("id").pk
    deleted = []

    def count(execute, sql, parameters, many, context):
        result = execute(sql, parameters, many, context)
        if sql.startswith("DELETE"):
            deleted.append(context["cursor"].rowcount)
        return result

    with connections["default"].execute_wrapper(count):
        run_now("maintenance.watchdog")
    assert 0 < max(deleted) <= 1000
    kept = Run.objects.exclude(task="maintenance.watchdog")
    assert [kept.filter(status=each).count() for each in ("succeeded", "failed")] == [100, 1000]
    assert Run.objects.filter(pk=newest).exists()
    after = tables.state("job")
    assert (after.runs, after.failures, tables.tallies("job")["hours"]) == (before.runs, before.failures, hours)


def test_facts_and_delivered_alerts_are_bounded_and_undelivered_ones_are_not(monkeypatch, settings):
    internals.set_constants(monkeypatch, most_keys=5, most_alerts=3)
    task(name="job")(lambda run: [run.notify(number, "news") for number in range(8)] and None)
    run_now("job")
    watch()
    assert Alert.objects.count() == 3 and 0 < KeyValue.objects.filter(task="job").count() <= 5
    settings.MAINTENANCE = {"ALERT_CHANNELS": ["no.such_channel"]}
    Alert.objects.create(kind="notice", text="undelivered", raised=0)
    live_through(401 * DAY, 401 * DAY)
    assert ([alert.text for alert in Alert.objects.all()], KeyValue.objects.filter(task="job").count()) == (
        ["undelivered"],
        0,
    )
