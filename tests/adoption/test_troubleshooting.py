"""Whoever has an alert or a check's error finds its words in a heading of the troubleshooting page."""

import re

import pytest
from django.core.checks import run_checks

from maintenance import task
from maintenance.rules import labels
from maintenance.rules.health import Health
from tests.adoption.manual import PAGES, headings
from tests.support.processes import ROOT

QUOTED = [words for heading in headings("troubleshooting.md") for words in re.findall(r'"(.+?)"', heading)]
NOT_PROBLEMS = {"recovered", "notice", "changed"}


def kinds_in_the_manual():
    section = PAGES["monitoring.md"].split("\n## Alerts\n")[1].split("\n### ")[0]
    return {*re.findall(r"^\| `(\w+)` \|", section, re.M)} - {"kind"}


def site_problems():
    source = (ROOT / "maintenance/watch/site_problems.py").read_text()
    return {*re.findall(r'"([a-z_]+)"', "".join(re.findall(r'^[A-Z_, ]+ = .*|SiteProblem\("\w+"', source, re.M)))}


def test_each_problem_has_a_heading_with_its_label():
    assert {"copy", "redis_down"} < site_problems()
    problems = {health for health in Health if health.is_problem} | site_problems() | kinds_in_the_manual()
    problems = (problems - NOT_PROBLEMS) | {"last_run_failed", "items_failed", "removed", "not_responding"}
    assert {labels.of(problem) for problem in problems} - {*QUOTED} == set()


def test_the_manual_gives_each_health_its_label():
    shown = dict(re.findall(r"^\| `(\w+)` \| \[?([\w ]+?)(?:\]\(.*?\))? \|", PAGES["monitoring.md"], re.M))
    assert {health: shown[health] for health in Health} == {health: labels.of(health) for health in Health}


def errors_by_their_words():
    """settings.md lists the errors in one table for each heading."""
    tables = re.findall(r'^These errors say .*?\["(.+?)"\].*\n\n((?:\|.*\n)+)', PAGES["settings.md"], re.M)
    return {check: words for words, table in tables for check in re.findall(r"^\| `(E\d+)`", table, re.M)}


def test_each_error_is_listed_under_a_heading():
    source = "".join(path.read_text() for path in (ROOT / "maintenance").rglob("*.py"))
    assert {*errors_by_their_words()} == {*re.findall(r"maintenance\.(E\d+)", source)}
    assert {*errors_by_their_words().values()} <= {*QUOTED}


@pytest.mark.usefixtures("database")
def test_errors_use_the_words_of_their_heading(settings, monkeypatch):
    monkeypatch.setattr("maintenance.isolation.host.settings_module", lambda: "")
    monkeypatch.setattr("maintenance.isolation.host.isolates", lambda task: task.isolate)
    monkeypatch.setattr("maintenance.store.schemas.misplaced", lambda: "is in TENANT_APPS")
    task(name="isolated", isolate=True)(lambda: None)
    task(name="parameter")(lambda period: None)
    task(name="once", once=True, cron="@daily")(lambda: None)
    settings.MAINTENANCE = {
        "COLOUR": "red",
        "KEEP_RUNS": "many",
        "TASKS": {"unknown": {}, "isolated": {"probability": "3"}},
        "LOCK_CACHE": "missing",
        "ALERT_CHANNELS": ["no.such"],
    }
    said = {each.id.removeprefix("maintenance."): each.msg for each in run_checks(tags=["maintenance"])}
    # E014, E015 and E018 are refusals of a task, and get their first sentence from the same line as E012 and E016.
    expected = {
        check: words for check, words in errors_by_their_words().items() if check not in ("E014", "E015", "E018")
    }
    assert [check for check, words in expected.items() if words not in said[check]] == []
