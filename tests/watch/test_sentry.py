"""The signal item_failed, and the real Sentry SDK with a transport that sends nowhere."""

import signal
import subprocess
import sys
import threading

import pytest
import sentry_sdk
from django.db import connection
from sentry_sdk.integrations.dedupe import DedupeIntegration
from sentry_sdk.transport import Transport

from maintenance import run_now, signals, task
from tests.support.batches import declare, ledgered
from tests.support.processes import ROOT
from tests.support.shortcuts import command, fail, later, live_through, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")


class Local(Transport):
    def __init__(self):
        super().__init__()
        self.errors, self.check_ins, self.arrived = [], [], threading.Event()

    def capture_envelope(self, envelope):
        for item in envelope.items:
            {"event": self.errors, "check_in": self.check_ins}.get(item.type, []).append(item.payload.json)
        self.arrived.set()

    def told(self):
        """The task, the reason and the innermost function of each error."""
        found = []
        for event in self.errors:
            frames = event["exception"]["values"][-1].get("stacktrace", {}).get("frames", [])
            found.append((event["tags"]["task"], event["tags"]["reason"], [frame["function"] for frame in frames]))
        return found


@pytest.fixture
def sentry(settings):
    settings.MAINTENANCE = {"SENTRY": True}
    transport = Local()
    sentry_sdk.init(
        "http://key@127.0.0.1/1", transport=transport, default_integrations=False, integrations=[DedupeIntegration()]
    )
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
    by_id = {}
    for each in sentry.check_ins:
        by_id.setdefault(each["check_in_id"], []).append(each["status"])
    assert list(by_id.values()) == [["in_progress", end] for end in ("ok", "error", "ok")]
    assert {each["monitor_slug"] for each in sentry.check_ins} == {"shop-job"}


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
