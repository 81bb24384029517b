"""A run whose lease may have lapsed must not go on beside its successor."""

import time

import pytest
from django.db import OperationalError

from maintenance import run_now, task
from maintenance.declare import registry
from maintenance.engine import runner
from maintenance.store import beats, states
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending, endings, later

pytestmark = pytest.mark.usefixtures("database")


def unreachable(*arguments, **options):
    raise OperationalError("connection refused")


def cut_off_the_heartbeat(monkeypatch):
    monkeypatch.setattr(beats, "write", unreachable)
    monkeypatch.setattr(states, "standing", unreachable)


def test_check_in_raises_once_the_lease_has_passed_unrenewed(monkeypatch):
    @task(name="job", lease=0.3)
    def job(run):
        cut_off_the_heartbeat(monkeypatch)
        time.sleep(0.5)
        run.check_in()

    assert ending(run_now("job")) == "failed/retry_later"


def test_a_run_goes_on_if_the_database_returns_and_nobody_took_over():
    @task(name="job", lease=0.3)
    def job(run):
        with pytest.MonkeyPatch.context() as monkeypatch:
            cut_off_the_heartbeat(monkeypatch)
            time.sleep(0.5)
        run.check_in()

    assert ending(run_now("job")) == "succeeded/finished"


@on_all_databases
def test_a_run_that_renews_after_it_was_seen_to_lapse_is_not_reaped():
    @task(name="job")
    def job():
        later(31)
        seen = states.read("job")
        assert seen.lapsed
        beats.write("job", seen.fence, 30, hung=False)
        runner.reap(registry.get("job"), seen)

    run_now("job")
    assert endings("job") == ["succeeded/finished"]
