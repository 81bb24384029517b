"""A "recovered" alert is raised only for a problem that is really over."""

import pytest

from maintenance import Expect, run_now, task
from tests.support import internals, tables
from tests.support.shortcuts import alerts, command, fail, live_through, trigger, watch

pytestmark = pytest.mark.usefixtures("database")


def kinds():
    return [kind for _, kind in alerts()]


@pytest.fixture(params=["pause", "disable"])
def switch_off_and_on(request, settings):
    def switch():
        if request.param == "pause":
            command("pause", "job")
        else:
            settings.MAINTENANCE = {"TASKS": {"job": {"enabled": False}}}
        live_through(600, 300)
        settings.MAINTENANCE = {}
        command("resume", "job")

    return switch


@pytest.mark.parametrize("for_each", [None, lambda: ["a", "b"]], ids=["plain", "jobs"])
def test_an_overdue_task_recovers_only_when_it_runs(switch_off_and_on, for_each):
    task(name="job", at_least_every=3600, for_each=for_each)(lambda: 1)
    run_now("job")
    live_through(5400, 600)
    switch_off_and_on()
    live_through(1500, 300)
    assert kinds() == ["overdue"]
    trigger("job"), live_through(60)
    assert kinds() == ["overdue", "recovered"]


@pytest.mark.parametrize("for_each", [None, lambda: ["a", "b"]], ids=["plain", "jobs"])
def test_a_task_with_no_output_recovers_only_when_it_produces(switch_off_and_on, for_each):
    produced = [0]
    task(name="job", probability=0.5, for_each=for_each, expect=Expect(at_least=1, within=600))(lambda: produced[0])
    live_through(1200, 300, "job")
    switch_off_and_on()
    live_through(1200, 300, "job")
    assert kinds() == ["no_output"]
    produced[0] = 5
    live_through(300, 300, "job")
    assert kinds() == ["no_output", "recovered"]


@pytest.fixture
def broken():
    broken = {"a"}
    task(name="job", for_each=lambda: ["a", "b"], alert_after=1)(lambda run: fail() if run.subject in broken else 1)
    run_now("job"), watch()
    command("pause", "job/a")
    live_through(120)
    return broken


def test_pausing_a_failing_job_is_no_recovery_and_resuming_it_no_new_problem(broken):
    command("resume", "job/a")
    live_through(120)
    assert kinds() == ["failing"]
    broken.clear()
    run_now("job"), live_through(60)
    assert kinds() == ["failing", "recovered"]


def test_a_paused_failing_job_does_not_hide_the_failure_of_another(broken):
    broken.add("b")
    run_now("job/b"), live_through(180)
    assert kinds() == ["failing", "failing"]


def test_a_removed_task_does_not_recover():
    with internals.temporary_tasks():
        task(name="job", alert_after=1)(fail)
        run_now("job"), watch()
    live_through(120)
    assert kinds() == ["failing"]


def test_a_failing_channel_that_is_taken_out_of_the_settings_does_not_recover(receiver, settings):
    settings.MAINTENANCE, receiver.judge = {"WEBHOOK_URL": receiver.url}, lambda body: 503
    tables.add_alert("job", "notice", "news")
    live_through(1200, 300)
    settings.MAINTENANCE = {}
    live_through(120)
    assert kinds() == ["notice", "channel_failing"]
