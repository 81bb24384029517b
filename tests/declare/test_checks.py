import pytest
from django.core.checks import run_checks
from django.db import connections

from maintenance import task


@pytest.fixture(autouse=True)
def as_in_production(monkeypatch, settings, database):
    monkeypatch.delattr("django.test.utils._TestState.saved_data")  # as teardown_test_environment() does
    settings.ADMINS = ["ops@example.com"]


def found():
    return {
        message.id.removeprefix("maintenance."): f"{message.msg} {message.hint}"
        for message in run_checks(tags=["maintenance"])
    }


def test_a_good_site_has_no_message():
    task(name="job", heavy=True)(lambda: None)
    assert found() == {}


@pytest.mark.parametrize(
    ("given", "check", "words"),
    [
        ({"MOED": "off"}, "E001", "Did you mean 'MODE'"),
        ({"mode": "off"}, "E001", "Did you mean 'MODE'"),
        ({"MODE": "threads"}, "E002", "Did you mean 'thread'"),
        ({"KEEP_RUNS": "many"}, "E002", "whole number"),
        ({"EXCLUDE_PATHS": ["("]}, "E002", "regular expressions"),
        ({"ALERT_CHANNELS": "a.b"}, "E002", "list of dotted paths"),
        (["MODE"], "E002", "must be a dict"),
        ({"TASKS": {"shop.tidi": {}}}, "E003", "Did you mean 'shop.tidy'"),
        ({"TASKS": {"shop.tidy": {"probability": "3"}}}, "E004", "use 0.03"),
        ({"TASKS": {"shop.tidy": 0.03}}, "E004", "dict of options"),
        ({"LOCK_CACHE": "defualt"}, "E005", "Did you mean 'default'"),
        ({"ALERT_CHANNELS": ["no.such"]}, "E006", "no.such"),
        ({"ALERT_CHANNELS": ["os.sep"]}, "E006", "takes one alert"),
        ({"LOCK_CACHE": "default"}, "W002", "not a Redis"),
        ({"ALERT_CHANNELS": []}, "W005", "nobody"),
        ({"TASKS": {"shop.tidy": {"heavy": True, "timeout": 600}}}, "W008", "shop.tidy has a timeout of 600"),
        ({"KEEP_FAILURES": 30}, "E002", "timedelta(days=30)"),
        ({"TASKS": {"shop.tidy": {"cluster": "tset"}}}, "W010", "ALT_CLUSTERS"),
    ],
)
def test_a_wrong_setting_names_the_cause_and_the_fix(settings, given, check, words):
    task(name="shop.tidy")(lambda: None)
    settings.MAINTENANCE = given
    assert list(found()) == [check]
    assert words in found()[check]


def test_a_wrong_secret_is_not_quoted(settings):
    settings.MAINTENANCE = {"WEBHOOK_URL": "hooks.example.com/s3cret"}
    assert "WEBHOOK_URL" in found()["E002"] and "s3cret" not in found()["E002"]


def test_missing_middleware_is_fine_only_when_off(settings):
    settings.MIDDLEWARE = []
    assert list(found()) == ["W001"]
    settings.MAINTENANCE = {"MODE": "off"}
    assert found() == {}


def test_deferred_sqlite_transactions_are_risky(monkeypatch):
    monkeypatch.setitem(connections["default"].settings_dict, "OPTIONS", {"transaction_mode": "DEFERRED"})
    assert "DEFERRED" in found()["W003"]


def test_alerts_must_reach_somebody(settings):
    settings.ADMINS = []
    assert list(found()) == ["W005"]
    for remedy in ({"WEBHOOK_URL": "http://127.0.0.1/hook"}, {"ALERT_CHANNELS": ["maintenance.channels.log"]}):
        settings.MAINTENANCE = remedy
        assert found() == {}


def test_what_silently_breaks_django_q(settings):
    task(name="job", heavy=True)(lambda: None)
    good = settings.Q_CLUSTER
    for broken, check in (({}, "W006"), ({**good, "sync": True}, "W007"), ({**good, "retry": 5}, "W008")):
        settings.Q_CLUSTER = broken
        assert list(found()) == [check]
    settings.Q_CLUSTER = good
    settings.INSTALLED_APPS = [app for app in settings.INSTALLED_APPS if app != "django_q"]
    assert "job" in found()["W006"]
