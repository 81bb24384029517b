"""MODE as people type it."""

import pytest
from django.core.management import call_command
from django.core.management.base import SystemCheckError
from django.urls import reverse

from maintenance import task
from tests.support.traffic import visit

UNREADABLE = [
    *({"MODE": value} for value in ("of", "disabled", "", False, 0, ["off"], b"off")),
    {"mode": "off"},
    {"MOED": "off"},
    {"MODE": "thread", "Mode ": "off"},
]


@pytest.fixture
def ran(database, monkeypatch):
    monkeypatch.delattr("django.test.utils._TestState.saved_data")
    calls = []
    task(name="job", probability=1)(lambda: calls.append(1))
    return calls


def health(client):
    return client.get(reverse("maintenance:health"), headers={"Authorization": "Bearer t"})


def errors(caplog):
    return [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]


@pytest.mark.parametrize(("mode", "runs"), [("OFF", False), (" Off\n", False), ("Inline ", True), (None, True)])
def test_case_and_spaces_do_not_matter(ran, client, settings, caplog, mode, runs):
    settings.MAINTENANCE = {"MODE": mode, "PROBE_TOKEN": "t"}
    visit(client, 5)
    assert (bool(ran), health(client).status_code, errors(caplog)) == (runs, 200, [])


@pytest.mark.parametrize("given", UNREADABLE, ids=str)
def test_an_unreadable_mode_runs_nothing_logs_once_and_fails_the_probe(ran, client, settings, caplog, given):
    settings.MAINTENANCE = given | {"PROBE_TOKEN": "t"}
    visit(client, 5)
    answer = health(client)
    assert (ran, answer.status_code, answer.json()["site"]) == ([], 503, ["misconfigured"])
    (error,) = errors(caplog)
    assert "No request runs a task" in error and "MODE" in error


@pytest.mark.parametrize("given", ["off", [("MODE", "off")], ({"MODE": "off"},)], ids=str)
def test_a_setting_that_is_no_dict_runs_nothing(ran, client, settings, caplog, given):
    settings.MAINTENANCE = given
    visit(client, 5)
    assert (ran, len(errors(caplog))) == ([], 1)


def test_a_cluster_does_not_start_with_an_unknown_mode(ran, settings):
    settings.MAINTENANCE = {"MODE": "of"}
    with pytest.raises(SystemCheckError, match="no request runs a task"):
        call_command("qcluster", "--run-once", skip_checks=False)
