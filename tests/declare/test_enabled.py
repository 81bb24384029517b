import pytest

from maintenance import Expect, nudge, run_now, task
from maintenance.testing import run_due
from tests.support.shortcuts import alerts, command, ending, endings, fail, live_through, status, trigger, watch

pytestmark = pytest.mark.usefixtures("database")


def test_a_disabled_task_runs_only_by_name_and_says_why(settings):
    task(name="job", probability=1, at_least_every="1m")(lambda: 1)
    settings.MAINTENANCE = {"TASKS": {"job": {"enabled": False}}}
    nudge("job")
    live_through(2 * 86400, 43200, "job")
    assert "job" not in run_due()
    assert ending(trigger("job", won=True)) == "skipped/disabled"
    assert command("run", "--all", "--json").json[0]["reason"] == "disabled"
    assert (endings("job"), alerts(), command("check").code) == ([], [], 0)
    assert status("job")["health"] == "disabled" and "enabled=False" in status("job")["why"]
    assert command("simulate", "--rps", "1", "--json").json[0]["runs_per_day"] == 0
    assert "enabled=False" in command("resume", "job").err
    assert ending(run_now("job")) == "succeeded/finished"


def test_settings_can_enable_what_the_code_disables(settings):
    task(name="job", probability=1, enabled=False)(lambda: 1)
    assert trigger("job", won=True).status == "skipped"
    settings.MAINTENANCE = {"TASKS": {"job": {"enabled": "true"}}}
    assert trigger("job", won=True).status == "succeeded"


def test_disabling_a_failing_task_is_no_recovery(settings):
    task(name="job", alert_after=1)(fail)
    run_now("job")
    watch()
    settings.MAINTENANCE = {"TASKS": {"job": {"enabled": False}}}
    live_through(7200, 3600)
    assert alerts() == [("job", "failing")]


def test_a_task_that_is_enabled_again_gets_a_whole_window_to_produce(settings):
    task(name="job", expect=Expect(at_least=1, within="2h"))(lambda: 1)
    run_now("job")
    settings.MAINTENANCE = {"TASKS": {"job": {"enabled": False}}}
    live_through(86400, 43200)
    settings.MAINTENANCE = {}
    live_through(3600, 3600)
    assert (alerts(), command("check").code) == ([], 0)
    live_through(7200, 7200)
    assert alerts() == [("job", "no_output")]
