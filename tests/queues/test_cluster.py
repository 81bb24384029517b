"""django-q2's side, with its real scheduler, broker and worker loop driven one step at a time."""

import logging
import time
from datetime import timedelta
from multiprocessing import Value
from queue import SimpleQueue

import pytest
from django.core.management import call_command
from django.utils import timezone
from django_q.brokers import get_broker
from django_q.brokers.orm import ORM
from django_q.models import OrmQ, Schedule
from django_q.models import Task as Saved
from django_q.monitor import monitor
from django_q.scheduler import scheduler
from django_q.signing import SignedPackage
from django_q.worker import worker

from maintenance import RetryLater, StopBatch, queues, task
from maintenance.triggers.cluster import sweep
from tests.support import internals, tables
from tests.support.batches import count_once, declare, done
from tests.support.clock import now
from tests.support.marks import on_two_databases
from tests.support.shortcuts import command, endings, later, make_items, statements, status
from tests.support.traffic import later_for_all, visit

pytestmark = [on_two_databases, pytest.mark.usefixtures("database")]


@pytest.fixture(autouse=True)
def quiet_watchdog(settings):
    settings.MAINTENANCE = {"MODE": "thread", "TASKS": {"maintenance.watchdog": {"at_least_every": None}}}


def messages():
    return [SignedPackage.loads(row.payload) for row in OrmQ.objects.order_by("id")]


def work_off(*, timeout=20, copies=1):
    """Pass what is queued now through django-q2's worker and monitor."""
    todo, results = SimpleQueue(), SimpleQueue()
    for row in OrmQ.objects.order_by("id"):
        for _ in range(copies):
            todo.put({**SignedPackage.loads(row.payload), "ack_id": row.pk})
    todo.put("STOP")
    worker(todo, results, Value("f", -1), timeout)
    results.put("STOP")
    monitor(results, get_broker())


def sweep_and_work():
    sweep("test")
    work_off()


def test_sync_leaves_one_good_row_per_cluster_and_spares_other_rows(site, settings):
    task(name="job", cluster="slow")(lambda: None)
    theirs = Schedule.objects.create(name="maintenance: backups", func="math.floor", args="1.5", repeats=3)
    Schedule.objects.create(name="maintenance: gone", func="maintenance.triggers.cluster.sweep", cluster="gone")
    for _ in range(2):
        Schedule.objects.create(name="maintenance: slow", func="broken", args="(", repeats=0, next_run=None)
    assert [fork.result() for fork in [site.fork(lambda: command("sync").code) for _ in range(4)]] == [0] * 4
    ours = Schedule.objects.exclude(pk=theirs.pk).order_by("name")
    assert [(row.name, row.cluster, row.repeats, row.minutes, row.args) for row in ours] == [
        ("maintenance: slow", "slow", -1, 1, "('slow',)"),
        ("maintenance: test", "test", -1, 1, "('test',)"),
    ]
    assert all(row.next_run for row in ours)
    assert Schedule.objects.filter(pk=theirs.pk, func="math.floor", repeats=3).exists()


def test_migrate_syncs_and_a_sweep_runs_what_is_overdue_and_saves_no_result():
    task(name="job", at_least_every=60)(lambda: 1)
    call_command("migrate", verbosity=0)
    later(61)
    scheduler()
    work_off()
    assert [(each["args"], each["kwargs"], each["timeout"]) for each in messages()] == [(("job",), {}, 3610)]
    work_off()
    assert (endings("job"), Saved.objects.count(), messages()) == (["succeeded/finished"], 0, [])


@pytest.mark.parametrize("count", [1, 1000])
def test_a_sweep_that_finds_nothing_makes_the_same_few_queries(count):
    for number in range(count):
        task(name=f"job{number}", at_least_every=3600, cron="@yearly")(lambda: None)
    sweep("test")
    with statements() as sql:
        sweep("test")
    assert len(sql) == 3


def test_after_four_days_off_each_task_runs_once():
    task(name="calendar", cron="@hourly")(lambda: None)
    task(name="interval", at_least_every=3600)(lambda: None)
    command("sync")
    Schedule.objects.update(next_run=timezone.now() - timedelta(days=4))
    later(4 * 86400 + 3700 - time.time() % 3600)
    for _ in range(5):
        scheduler()
        work_off()
    assert endings("calendar") == endings("interval") == ["succeeded/finished"]
    assert Schedule.objects.get().next_run > timezone.now()


def test_while_traffic_keeps_a_task_fresh_the_cluster_leaves_it_alone(client):
    task(name="job", probability=1, at_least_every=100)(lambda: None)
    for _ in range(4):
        visit(client)
        later_for_all(60)
        sweep("test")
    assert (messages(), status("job")["runs"]) == ([], 4)


@pytest.mark.parametrize("how", ["heavy", "queue mode"])
def test_a_thousand_wins_queue_one_message_and_nothing_runs_on_the_web(client, settings, how):
    settings.MAINTENANCE |= {"MODE": "thread" if how == "heavy" else "queue"}
    task(name="job", probability=1, heavy=how == "heavy", cooldown=0)(lambda: None)
    sweep("test")
    for _ in range(10):
        visit(client, 100)
        later_for_all(6)
    assert (len(messages()), endings("job")) == (1, [])
    assert "It is in the queue" in status("job")["why"]
    work_off(copies=2)
    sweep_and_work()
    assert endings("job") == ["succeeded/finished"]


def test_a_lost_message_is_sent_again_once_its_mark_expires(client):
    task(name="job", probability=1, heavy=True)(lambda: None)
    sweep("test")
    visit(client)
    OrmQ.objects.all().delete()
    for _ in range(6):
        later(60)
        sweep_and_work()
    assert endings("job") == ["succeeded/finished"]


def test_a_forced_run_is_stored_so_redelivery_cannot_repeat_it():
    task(name="job", when=lambda: False, cooldown=0)(lambda: None)
    command("pause", "job")
    said = command("run", "job", "--queue")
    assert (said.code, messages()) == (0, []) and "waits for a worker of 'test'" in said.err
    sweep("test")
    work_off(copies=3)
    assert endings("job") == ["succeeded/finished"]
    assert command("run", "job", "--queue", "--json").json == [{"name": "job", "queued": True}]


def test_a_batch_that_outgrows_its_budget_goes_on_in_slices(client, settings):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "timeout": 0.1}
    make_items(20)
    triggers = []
    declare(
        lambda batch, item: (count_once(batch, item), triggers.append(batch.run.trigger), time.sleep(0.02)),
        options={"probability": 1, "budget": 0.01, "cooldown": 600},
    )
    sweep("test")
    visit(client)
    while queued := messages():
        assert len(queued) == 1
        work_off()
    assert (triggers, set(done().values())) == (["request"] + ["schedule"] * 19, {1})
    assert len(endings("job")) > 3


def test_a_batch_hands_its_work_back_when_the_cluster_is_stopping_and_a_function_finishes(monkeypatch):
    make_items(20)
    declare(count_once, options={"heavy": True})
    task(name="plain", heavy=True)(lambda run: run.check_in() or 1)
    sweep("test")
    command("run", "job", "plain", "--queue")
    with monkeypatch.context() as patch:
        patch.setattr(type(queues.get()), "is_stopping", lambda queue: True)
        work_off()
    assert (endings("job"), endings("plain"), messages()) == (["partial/shutdown"], ["succeeded/finished"], [])
    later(61), sweep_and_work()
    assert (endings("job")[-1], set(done().values())) == ("succeeded/drained", {1})


def test_the_workers_timeout_is_a_visible_failure_that_keeps_progress():
    make_items(3)
    declare(lambda batch, item: (count_once(batch, item), item.pk == 2 and time.sleep(30)))
    sweep("test")
    command("run", "job", "--queue")
    work_off(timeout=1)
    assert (endings("job"), done(), messages()) == (["failed/timeout"], {1: 1, 2: 0, 3: 0}, [])
    assert "exceeded maximum timeout" in Saved.objects.get().result, "django-q2 must still see its own timeout"


def test_a_task_that_exits_does_not_take_the_worker_down():
    task(name="job", timeout=None)(lambda: exit(1))
    sweep("test")
    command("run", "job", "--queue")
    assert messages()[0]["timeout"] == -1
    work_off()
    assert (endings("job"), messages(), Saved.objects.count()) == (["failed/exception"], [], 0)


def test_an_old_worker_leaves_a_new_name_standing_and_the_old_name_raises_no_alert(caplog):
    def new_code():
        task(name="renamed", at_least_every=60)(lambda: None)

    with internals.temporary_tasks():
        new_code()
        sweep("test")
        command("run", "renamed", "--queue")
    work_off()
    assert [record.levelno for record in caplog.records if "renamed" in record.message] == [logging.WARNING]
    later(3600)
    sweep("test")
    assert command("check").code == 0
    new_code()
    sweep_and_work()
    assert endings("renamed") == ["succeeded/finished"]


@pytest.mark.parametrize(
    ("missing", "why"),
    [("cluster", "been seen yet"), ("app", "Install django-q2"), ("setting", "not configured"), ("async", "sync=True")],
)
def test_without_a_cluster_light_work_stays_on_requests_and_heavy_work_says_why(client, settings, missing, why):
    if missing == "app":
        settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "django_q"]
    settings.Q_CLUSTER = {"setting": {}, "async": {**settings.Q_CLUSTER, "sync": True}}.get(missing, settings.Q_CLUSTER)
    task(name="interval", at_least_every=60)(lambda: None)
    task(name="calendar", cron="* * * * *")(lambda: None)
    task(name="heavy", probability=1, heavy=True)(lambda: None)
    later(61)
    visit(client)
    assert [status(name)["runs"] for name in ("interval", "calendar", "heavy")] == [1, 1, 0]
    assert why in status("heavy")["why"] and messages() == []
    later(601)
    assert status("heavy")["health"] == "overdue"


def test_a_busy_cluster_is_live_while_it_holds_a_run():
    def is_live():
        return "cluster_down" not in [problem["health"] for problem in command("check", "--json").json]

    seen = []

    @task(name="job", lease=1000)
    def job():
        later(200)
        seen.append(is_live())

    sweep("test")
    command("run", "job", "--queue")
    work_off()
    later(181)
    assert (seen, is_live()) == ([True], False)


def test_a_sweeper_queues_only_its_own_tasks_and_the_watchdog(settings):
    settings.MAINTENANCE = {}
    task(name="mine", at_least_every=1, cluster="slow")(lambda: None)
    task(name="theirs", at_least_every=1)(lambda: None)
    later(60)
    sweep("slow")
    assert [(each["cluster"], *each["args"]) for each in messages()] == [
        ("slow", "mine"),
        ("slow", "maintenance.watchdog"),
    ]


@pytest.mark.parametrize("heavy", [False, True])
@pytest.mark.parametrize("trouble", ["paused", "failing", "stopped", "unwanted", "unqueueable"])
def test_no_state_loops_hot(client, connects, monkeypatch, trouble, heavy):
    """Two minutes of traffic and sweeps. Each look or run opens one connection, and a look is good for 5 s."""
    began = now()
    make_items(3)
    sent, wanted, enqueue = [], [True], ORM.enqueue

    def handle(batch, item):
        if item.pk > 1:
            raise StopBatch if trouble in ("stopped", "unwanted") else RetryLater

    def counting(broker, package):
        sent.append(package)
        if trouble == "unqueueable":
            raise ConnectionError
        return enqueue(broker, package)

    monkeypatch.setattr(ORM, "enqueue", counting)
    declare(handle, options={"probability": 1, "at_least_every": 1, "heavy": heavy, "when": lambda: wanted[0]})
    if trouble == "unwanted":
        command("run", "job")
        wanted[0] = False
    if trouble == "paused":
        command("pause", "job")
    for step in range(24):
        if step % 12 == 0:
            sweep("test")
        visit(client, 25)
        work_off()
        later_for_all(5)
    most = 0 if trouble == "paused" else 6
    assert len(sent) <= most and tables.state("job").runs <= most
    looks, watchdog_runs = (now() - began) / 5 + 1, (now() - began) / 55 + 1
    assert len(connects) <= looks + 3 * (most + watchdog_runs)  # a try, the run, and a slow run's heartbeat


def site_problems():
    return [problem["health"] for problem in command("check", "--json").json]


def test_while_other_jobs_fill_the_workers_the_cluster_is_busy_and_the_watchdog_stays_on_the_web(client, settings):
    settings.MAINTENANCE = {"MODE": "queue"}
    task(name="job", probability=1)(lambda: None)
    command("sync")
    sweep("test")
    later(400)
    assert "cluster_down" in site_problems()
    scheduler()
    visit(client)
    assert "cluster_down" not in site_problems() and "busy with other work" in status("job")["why"]
    assert [each["args"] for each in messages()] == [("test",), ("job",)]
    assert status("maintenance.watchdog")["runs"] == 1
    later(181)
    assert "cluster_down" in site_problems()


def test_with_no_scheduler_requests_send_a_sweep_a_minute_and_fewer_while_none_is_answered(client, settings):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "scheduler": False}
    sent = []
    for step in range(12):
        visit(client)
        sent.append(len(messages()))
        if step < 4:
            work_off()
        later_for_all(31)
    assert sent == [1, 0, 1, 0, 1, 1, 1, 1, 1, 1, 2, 2]
    assert "cluster_down" in site_problems()


def test_after_a_night_with_no_requests_a_cluster_with_no_scheduler_has_time_to_answer(client, settings):
    settings.Q_CLUSTER = {**settings.Q_CLUSTER, "scheduler": False}
    sweep("test")
    later(8 * 3600)
    visit(client)
    assert "cluster_down" not in site_problems()
    later(31)
    assert "cluster_down" in site_problems()
