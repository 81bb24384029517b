"""The signal item_failed, and the real Sentry SDK with a transport that sends nowhere."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import sentry_sdk
from django.db import OperationalError, connection, connections
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.integrations.threading import ThreadingIntegration
from sentry_sdk.transport import Transport

from maintenance import run_now, signals, task
from maintenance.models import KeyValue, TaskState
from tests.support.batches import declare, ledgered
from tests.support.processes import ROOT
from tests.support.servers import wait_for
from tests.support.shortcuts import command, fail, later, live_through, make_items, trigger
from tests.support.traffic import visit

pytestmark = pytest.mark.usefixtures("database")


class Local(Transport):
    def __init__(self):
        super().__init__()
        self.errors, self.check_ins, self.arrived = [], [], threading.Event()

    def capture_envelope(self, envelope):
        for item in envelope.items:
            {"event": self.errors, "check_in": self.check_ins}.get(item.type, []).append(item.payload.json)
        self.arrived.set()

    def statuses(self):
        """The statuses that were sent for each check-in."""
        by_id = {}
        for each in self.check_ins:
            by_id.setdefault(each["check_in_id"], []).append(each["status"])
        return list(by_id.values())

    def told(self):
        """The task, the reason and the innermost function of each error."""
        found = []
        for event in self.errors:
            frames = event["exception"]["values"][-1].get("stacktrace", {}).get("frames", [])
            found.append((event["tags"]["task"], event["tags"]["reason"], [frame["function"] for frame in frames]))
        return found


def connect(transport, dsn="http://key@127.0.0.1/1", **options):
    integrations = [DedupeIntegration(), ThreadingIntegration()]
    options.setdefault("release", "test")  # Without a release, the SDK starts git to find one.
    sentry_sdk.init(dsn, transport=transport, default_integrations=False, integrations=integrations, **options)


@pytest.fixture
def sentry(settings):
    settings.MAINTENANCE = {"SENTRY": True}
    transport = Local()
    connect(transport)
    yield transport
    sentry_sdk.get_global_scope().set_client(None)


@pytest.mark.parametrize(("attempts", "expected"), [(1, [True]), (3, [False, False, True])])
def test_item_failed_is_sent_for_each_attempt_after_its_commit(attempts, expected):
    seen = []

    def note(name, key, exception, quarantined, **kwargs):
        seen.append((name, key, str(exception), quarantined, ledgered()[key][1], connection.in_atomic_block))

    signals.item_failed.connect(note)
    make_items(2, bad=[1])
    declare(max_attempts=attempts, retry_delay=1)
    live_through(300, 60, "job")
    signals.item_failed.disconnect(note)
    assert seen == [("job", "1", "bad item 1", each, each, False) for each in expected]


def test_a_failed_run_arrives_once_and_other_runs_send_nothing(sentry, settings):
    for name, body in {"idle": lambda: 0, "busy": lambda: 1, "job": fail}.items():
        task(name=name)(body)
        run_now(name)
    settings.MAINTENANCE = {}
    run_now("job")
    ((name, reason, functions),) = sentry.told()
    assert (name, reason, functions[-1], sentry.check_ins) == ("job", "exception", "fail", [])


@pytest.mark.parametrize("max_items", [None, 1], ids=["in the same run", "in a later run"])
def test_a_quarantined_item_arrives_once(sentry, max_items):
    make_items(2, bad=[1])
    declare(max_attempts=1, max_items=max_items, options={"alert_after": 100})
    live_through(240, 60, "job")
    ((name, _, functions),) = [each for each in sentry.told() if each[1] == "quarantined"]
    assert (name, functions[-1]) == ("job", "count_once")


def test_a_hung_run_arrives_once_while_it_still_hangs(sentry):
    @task(name="job", timeout=0.2, atomic=False)
    def hangs_here():
        sentry.arrived.wait(30)

    run_now("job")
    ((_, reason, functions),) = sentry.told()
    assert reason == "timeout" and "hangs_here" in functions


def test_an_abandoned_run_arrives_once(sentry, site):
    task(name="job", lease=5)(lambda: signal.raise_signal(signal.SIGKILL))
    site.fork(lambda: run_now("job").status).result()
    live_through(180)
    assert sentry.told() == [("job", "abandoned", [])]


def test_an_isolated_run_whose_death_cannot_be_recorded_arrives(site):
    site.settings["MAINTENANCE"] = {"SENTRY": True}
    site.tasks(
        """
        import sentry_sdk

        class Local(sentry_sdk.Transport):
            def capture_envelope(self, envelope):
                if event := envelope.get_event():
                    journal.write("error", event["tags"]["reason"])

        if "MAINTENANCE_ISOLATED" in os.environ:
            sentry_sdk.init("http://key@127.0.0.1/1", transport=Local(), default_integrations=False)

        @task(name="job", isolate=True)
        def job():
            connection.cursor().execute(
                "CREATE TRIGGER refuse BEFORE INSERT ON maintenance_run BEGIN SELECT RAISE(FAIL, 'no'); END"
            )
            signal.raise_signal(signal.SIGKILL)
        """
    )
    try:
        said = site.manage("maintenance", "run", "job").stderr
    finally:
        connection.cursor().execute("DROP TRIGGER IF EXISTS refuse")
    assert "could not be recorded" in said
    assert site.journal.values("error") == ["abandoned"]


def test_a_cron_task_checks_in_once_for_each_slot(sentry):
    results = iter([lambda: 1, fail, fail, lambda: 1, lambda: 0])
    task(name="shop.job", cron="@yearly")(lambda: next(results)())
    command("sync")
    for seconds in (366 * 86400, 366 * 86400, 60, 60, 366 * 86400, 60):
        later(seconds)
        trigger("shop.job")
    assert sentry.statuses() == [["in_progress", end] for end in ("ok", "error", "ok")]
    assert {each["monitor_slug"] for each in sentry.check_ins} == {"shop-job"}


@pytest.mark.slow
def test_the_sdk_is_not_imported_unless_chosen():
    code = "import django, sys; django.setup(); sys.exit('sentry_sdk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_a_copy_of_production_sends_no_check_in(sentry, copier):
    task(name="job", cron="@hourly")(lambda: None)
    trigger("job")
    later(3600)
    copier.use(copier.dump(), SECRET_KEY="staging")
    assert run_now("job").status == "succeeded" and sentry.check_ins == []
    copier.use(copier.original)
    assert run_now("job").status == "succeeded" and len(sentry.check_ins) == 2


def test_the_same_slot_has_another_id_in_each_project_and_environment(sentry):
    task(name="job", cron="@yearly")(lambda: 1)
    command("sync")
    later(366 * 86400)
    for dsn, environment in [("a@127.0.0.1/1", "live"), ("a@127.0.0.1/1", "staging"), ("a@127.0.0.1/2", "live")]:
        connect(sentry, f"http://{dsn}", environment=environment)
        trigger("job")
        TaskState.objects.update(slots_served_until=None)
        KeyValue.objects.filter(kind="check_in").delete()
    assert sentry.statuses() == [["in_progress", "ok"]] * 3


def declare_for_tenants(body):
    task(name="shop.job", cron="@yearly", for_each=lambda: ["a", "b", "c"], cooldown=0)(body)
    command("sync")
    later(366 * 86400)


@pytest.mark.parametrize("bad", ["a", "c", None])
def test_a_task_with_jobs_has_one_check_in_that_speaks_for_them_all(sentry, bad):
    declare_for_tenants(lambda run: fail() if run.subject == bad else 1)
    trigger("shop.job")
    assert sentry.statuses() == [["in_progress", "error" if bad else "ok"]]
    assert {each["monitor_slug"] for each in sentry.check_ins} == {"shop-job"}


def test_a_round_is_ok_only_after_its_last_job_and_an_error_if_the_next_overtakes_it(sentry):
    declare_for_tenants(lambda run: 1)
    for _ in range(2):
        trigger("shop.job", budget=0)  # This leaves time for one job.
    assert sentry.statuses() == [["in_progress"]]
    later(366 * 86400)
    trigger("shop.job")
    assert sentry.statuses() == [["in_progress", "error"], ["in_progress", "ok"]]


def test_a_paused_job_does_not_keep_the_check_in_open(sentry):
    declare_for_tenants(lambda run: 1)
    trigger("shop.job")
    assert command("pause", "shop.job/b").code == 0
    later(366 * 86400)
    trigger("shop.job")
    assert sentry.statuses() == [["in_progress", "ok"]] * 2


@contextmanager
def serving_a_stranger():
    """Fill the scope as the SDK does for a request. Each value is joined, so that no line of source holds it."""
    secret = "-".join(["private", "to", "the", "visitor"])
    with sentry_sdk.isolation_scope() as scope:
        scope.set_user({"email": secret, "ip_address": secret})
        scope.add_breadcrumb(message=secret)
        scope.add_event_processor(lambda event, hint: {**event, "request": {"query_string": secret}})
        yield


def assert_nothing_of_the_stranger(sentry):
    assert sentry.errors and "private-to-the-visitor" not in json.dumps(sentry.errors)


@pytest.mark.parametrize("mode", ["thread", "inline"])
@pytest.mark.parametrize("trouble", ["exception", "timeout", "abandoned"])
def test_no_event_carries_the_request_that_started_the_run(sentry, site, client, settings, mode, trouble):
    settings.MAINTENANCE = {"SENTRY": True, "MODE": mode}
    parent = os.getpid()

    # A web process looks at a heavy task's last run itself, outside any run of its own.
    options = {"exception": {}, "timeout": {"timeout": 0.2}, "abandoned": {"heavy": True}}[trouble]

    @task(name="job", probability=1, lease=5, atomic=False, **options)
    def job():
        if os.getpid() != parent:
            signal.raise_signal(signal.SIGKILL)
        return {"exception": fail, "timeout": lambda: sentry.arrived.wait(30), "abandoned": int}[trouble]()

    if trouble == "abandoned":
        site.fork(lambda: run_now("job").status).result()
        later(60)
    with serving_a_stranger():
        visit(client)
    wait_for(lambda: trouble in [reason for _, reason, _ in sentry.told()])
    assert_nothing_of_the_stranger(sentry)


@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_no_event_that_the_site_makes_of_a_log_line_carries_the_request(sentry, client, settings, monkeypatch, mode):
    settings.MAINTENANCE = {"MODE": mode}
    monkeypatch.setattr(logging.getLogger("maintenance"), "warning", lambda *_: sentry_sdk.capture_message("log"))
    task(name="job", probability=1)(lambda: 1)

    def unreachable(*args, **kwargs):
        raise OperationalError

    monkeypatch.setattr(type(connections["default"]), "cursor", unreachable)
    with serving_a_stranger():
        visit(client)
    monkeypatch.undo()
    assert_nothing_of_the_stranger(sentry)


def test_a_dead_run_that_a_view_finds_is_reported_without_that_request(sentry, site):
    task(name="job", lease=5)(lambda: signal.raise_signal(signal.SIGKILL))
    site.fork(lambda: run_now("job").status).result()
    later(60)
    with serving_a_stranger():
        command("unlock", "job")
    assert_nothing_of_the_stranger(sentry)


def test_a_run_whose_end_cannot_be_recorded_arrives_but_a_mere_mention_of_that_does_not_repeat(sentry, monkeypatch):
    @task(name="mention")
    def mention():
        raise ValueError("The order could not be recorded: no stock")

    run_now("mention")
    task(name="job")(lambda: 1)
    monkeypatch.setattr("maintenance.store.claim.Claim.finish", Mock(side_effect=OperationalError))
    run_now("job")
    assert [name for name, _, _ in sentry.told()] == ["mention", "job"]
