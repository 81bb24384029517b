"""The incidents and the clusters' times that release 0.2 kept as JSON reach their own tables."""

import json

import pytest
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from maintenance.models import Cluster, Control, Incident, KeyValue

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("database")]

OPEN = {"open": True, "flapping": False, "clear_since": None}


def convert(*values):
    for number, (kind, value) in enumerate(values):
        KeyValue.objects.create(kind=kind, digest=str(number), value=json.dumps(value), seen=number + 1)
    MigrationExecutor(connection).migrate([("maintenance", "0005_state_columns")])
    executor = MigrationExecutor(connection)
    executor.migrate(executor.loader.graph.leaf_nodes("maintenance"))


def test_incidents_are_carried_over_except_the_failure_of_a_form_job():
    Control.objects.create(name="form/a=1", parent="form", subject='{"params": {"a": ["1"]}}')
    Control.objects.create(name="each/params", parent="each", subject='{"key": "params"}')
    incidents = {
        "form": {"failing": OPEN, "stuck": OPEN},
        "each": {"failing": OPEN},
        "/redis": {"redis_down": OPEN},
        "/cluster/eu/1": {"cluster_down": OPEN},
    }
    convert(("watchdog", {"incidents": incidents}))
    assert set(Incident.objects.filter(status="open").values_list("task", "service", "kind")) == {
        ("form", "", "stuck"),
        ("each", "", "failing"),
        ("", "", "redis_down"),
        ("", "eu/1", "cluster_down"),
    }


def test_each_time_of_a_cluster_reaches_its_column():
    convert(*(("cluster", f"main{suffix}") for suffix in ("", " (busy)", " (sent)", " (awaited)")))
    assert list(Cluster.objects.values_list()) == [("main", 1, 2, 3, 4)]
