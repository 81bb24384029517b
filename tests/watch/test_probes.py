import pytest
from django.core import mail
from prometheus_client.parser import text_string_to_metric_families

from maintenance import run_now, task
from tests.conftest import point
from tests.support import internals, tables
from tests.support.servers import free_port
from tests.support.shortcuts import command, later

pytestmark = pytest.mark.usefixtures("database")

BEARER = {"Authorization": "Bearer t0ken"}
on_both_probes = pytest.mark.parametrize("url", ["/probes/health/", "/probes/metrics/"])


@pytest.fixture(autouse=True)
def token(settings):
    settings.MAINTENANCE = {"PROBE_TOKEN": "t0ken", "MODE": "thread"}
    settings.ADMINS = ["ops@example.com"]


@on_both_probes
def test_only_the_bearer_gets_in_and_a_probe_triggers_nothing(client, settings, url):
    task(name="job", probability=1)(lambda: None)
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    for header in ("", "Bearer ", "Bearer wrong", "t0ken", "Basic t0ken", "Bearer tökén"):
        assert client.get(f"{url}?token=t0ken", headers={"Authorization": header}).status_code == 401
    response = client.get(url, headers=BEARER)
    assert response.status_code == 200 and "no-store" in response["Cache-Control"]
    assert internals.background_threads() == []
    settings.MAINTENANCE = {"PROBE_TOKEN": ""}
    assert client.get(url, headers={"Authorization": "Bearer "}).status_code == 404


def test_health_names_the_problem_without_its_text_and_mails_nobody(client):
    task(name="job", alert_after=1)(lambda: {}["private words"])
    run_now("job")
    response = client.get("/probes/health/", headers=BEARER)
    assert (response.status_code, response.json()) == (503, {"healthy": False, "tasks": {"job": "failing"}, "site": []})
    assert b"private" not in client.get("/probes/metrics/", headers=BEARER).content
    assert mail.outbox == []


def test_health_notices_that_everything_has_stopped(client):
    command("sync")
    tables.add_alert("job", "notice", "never sent")
    later(700)
    body = client.get("/probes/health/", headers=BEARER).json()
    assert (body["tasks"], body["site"]) == ({"maintenance.watchdog": "overdue"}, ["undelivered"])


@on_both_probes
def test_a_database_outage_is_a_plain_503(client, url):
    gone = {"ENGINE": "django.db.backends.postgresql", "NAME": "gone", "HOST": "127.0.0.1", "PORT": free_port()}
    point("default", {**gone, "ATOMIC_REQUESTS": True})
    response = client.get(url, headers=BEARER)
    assert (response.status_code, response.json()["site"]) == (503, ["database_down"])


def test_metrics_parse_whatever_a_counter_is_called(client, redis):
    task(name="café.job")(lambda run: run.report(processed=2, **{'a"} 1\nfake_metric{b="\\': 1.5}))
    run_now("café.job")
    families = list(text_string_to_metric_families(client.get("/probes/metrics/", headers=BEARER).text))
    values = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert values["maintenance_task_processed_total", "café.job"] == 2
    assert values["maintenance_task_health", "café.job", "ok"] == values["maintenance_redis_up",] == 1
    assert [value for key, value in values.items() if key[0] == "maintenance_task_reported_total"] == [1.5]
    assert all(family.name.startswith("maintenance_") for family in families)
