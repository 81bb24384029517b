"""States that must not pass for health."""

import pytest
from django.db import connection
from prometheus_client.parser import text_string_to_metric_families

from maintenance import run_now, task
from maintenance.models import FailedItem
from tests.conftest import point
from tests.site.shop.models import Item
from tests.support.batches import declare
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, live_through, make_items, status

pytestmark = pytest.mark.usefixtures("database")

BEARER = {"Authorization": "Bearer t0ken"}


@pytest.fixture(autouse=True)
def token(settings):
    settings.MAINTENANCE = {"PROBE_TOKEN": "t0ken"}


@on_all_databases
def test_probes_say_at_once_that_nothing_can_run_on_a_read_only_database(database, client):
    assert command("check").code == 0
    task(name="never_seen")(lambda: None)
    config = connection.settings_dict
    changes = {
        "sqlite": {"NAME": f"file:{config['NAME']}?mode=ro", "OPTIONS": {}},
        "postgresql": {"OPTIONS": {"options": "-c default_transaction_read_only=on"}},
        "mariadb": {"OPTIONS": {"init_command": "SET SESSION TRANSACTION READ ONLY"}},
    }
    point("default", {**config, **changes[database]})
    said, health = command("check"), client.get("/probes/health/", headers=BEARER)
    assert said.code == 1 and "Nothing can run" in said.out
    assert (health.status_code, health.json()["site"]) == (503, ["database_read_only"])
    assert "maintenance_healthy 0" in client.get("/probes/metrics/", headers=BEARER).text


@pytest.mark.parametrize("end", ["mended", "dismissed"])
def test_recovery_waits_until_a_retried_item_succeeds_or_is_dismissed(client, end):
    make_items(2, bad=[1])
    declare(max_attempts=2, retry_delay=1, max_consecutive_errors=None, options={"alert_after": 100})
    live_through(180, 60, "job")
    command("retry", "job")
    live_through(60)
    run_now("job")
    live_through(60)
    assert FailedItem.objects.get().retry_at and alerts() == [("job", "quarantined")]
    assert client.get("/probes/health/", headers=BEARER).status_code == 503
    if end == "mended":
        Item.objects.update(bad=False)
    else:
        FailedItem.objects.all().delete()
    live_through(60, 60, "job")
    assert alerts() == [("job", "quarantined"), ("job", "recovered")]
    Item.objects.filter(pk=1).update(bad=True)
    run_now("job")
    assert status("job")["health"] == "ok"  # a first failure, like any other


@pytest.mark.parametrize("amounts", [[-5], [10, -5], [-5, 10]])
def test_a_counter_that_falls_is_a_gauge(client, amounts):
    left = [*amounts]
    task(name="job")(lambda run: run.report(1, credit=left.pop(0), calls=1))
    for _ in amounts:
        run_now("job")
    families = text_string_to_metric_families(client.get("/probes/metrics/", headers=BEARER).text)
    seen = {each.labels.get("counter"): (family.type, each.value) for family in families for each in family.samples}
    assert (seen["credit"], seen["calls"]) == (("gauge", sum(amounts)), ("counter", len(amounts)))
