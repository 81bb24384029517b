"""The released settings are still taken, and each check keeps the id by which sites silence it."""

from datetime import timedelta

import pytest
from django.core import checks

from maintenance import Feed, task
from tests.compatibility.versions import ROOT, Process

SETTINGS = {
    "LOCK_CACHE": None,
    "EXCLUDE_PATHS": ["^/api/"],
    "RELEASE": "v1",
    "ALERT_CHANNELS": ["maintenance.channels.log", "maintenance.channels.mail", "maintenance.channels.webhook"],
    "WEBHOOK_URL": "http://127.0.0.1/never-called",
    "PING_URL": "http://127.0.0.1/never-called",
    "PROBE_TOKEN": "token",
    "KEEP_RUNS": 10,
    "KEEP_FAILURES": timedelta(days=7),
}
OVERRIDES = {
    "probability": "0.03",
    "paths": ["^/shop/"],
    "cooldown": "60",
    "at_least_every": 3600,
    "cron": "@daily",
    "timezone": "Europe/Paris",
    "heavy": "false",
    "cluster": None,
    "when": None,
    "budget": 5,
    "lease": 60,
    "timeout": "none",
    "lock": "true",
    "atomic": False,
    "expect": None,
    "alert_after": 2,
    "page_size": "100",
    "resume": True,
    "max_items": 10,
    "max_consecutive_errors": None,
    "max_attempts": 3,
    "retry_delay": timedelta(minutes=5),
    "quarantine_after": 3600,
}
CLUSTER = {"name": "depot", "orm": "default", "timeout": 60, "retry": 90}
# Settings of the depot site that earn each check.
CAUSES = {
    "E001": {"MAINTENANCE": {"NO_SUCH_KEY": 1}},
    "E002": {"MAINTENANCE": {"KEEP_RUNS": "many"}},
    "E003": {"MAINTENANCE": {"TASKS": {"no.such_task": {}}}},
    "E004": {"MAINTENANCE": {"TASKS": {"upgrade.paused": {"no_such_option": 1}}}},
    "E005": {"MAINTENANCE": {"LOCK_CACHE": "no_such_cache"}},
    "E006": {"MAINTENANCE": {"ALERT_CHANNELS": ["no.such_channel"]}},
    "W001": {"MAINTENANCE": {"MODE": "thread"}, "MIDDLEWARE": []},
    "W002": {"MAINTENANCE": {"LOCK_CACHE": "default"}},
    "W005": {"MAINTENANCE": {"ALERT_CHANNELS": []}},
    "W006": {"Q_CLUSTER": {}},
    "W007": {"Q_CLUSTER": {**CLUSTER, "sync": True}},
    "W008": {"Q_CLUSTER": {**CLUSTER, "retry": 5}},
    "W010": {"Q_CLUSTER": CLUSTER},
}


def test_every_released_setting_is_taken(settings):
    @task(name="surface.feed")
    class Entries(Feed):
        def fetch(self, after):
            return []

        def key(self, item):
            return item

        def process(self, item):
            pass

    for mode in ("thread", "inline", "queue", "off"):
        settings.MAINTENANCE = {**SETTINGS, "MODE": mode, "TASKS": {"surface.feed": OVERRIDES}}
        assert [message for message in checks.run_checks(tags=["maintenance"]) if message.is_serious()] == []


@pytest.mark.slow
def test_each_check_keeps_its_id(tmp_path):
    stray = tmp_path / "stray"
    stray.mkdir()
    (stray / "maintenance_tasks.py").touch()
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path / "depot.sqlite3")}
    # In a process of its own, because some checks keep quiet under a test runner.
    with Process(ROOT, database, tmp_path / "log") as site:
        usual = site.check_ids({})
        found = {check: site.check_ids(cause) for check, cause in CAUSES.items()}
        found["W011"] = site.check_ids({"BASE_DIR": str(stray)})
    assert [check for check, ids in found.items() if f"maintenance.{check}" not in set(ids) - set(usual)] == []
