"""A site that ignores a warning about its queue has work that waits, and is told so. Nothing runs in its place."""

import pytest
from django.core import checks

from maintenance import nudge, task
from tests.support.shortcuts import alerts, command, status
from tests.support.traffic import later_for_all, visit

CLUSTER = {"name": "test", "orm": "default", "timeout": 20, "retry": 30}


@pytest.mark.parametrize(
    ("check", "cluster", "q_cluster"),
    [
        ("W006", {}, {}),
        ("W007", {}, {**CLUSTER, "sync": True}),
        ("W010", {"cluster": "far"}, CLUSTER),
        ("W020", {"cluster": "far"}, {**CLUSTER, "scheduler": False, "ALT_CLUSTERS": {"far": {"orm": "other"}}}),
    ],
)
def test_a_heavy_task_is_reported_as_overdue_and_stays_due(
    database, client, settings, monkeypatch, check, cluster, q_cluster
):
    settings.MAINTENANCE = {"MODE": "thread"}
    settings.Q_CLUSTER, ran = q_cluster, []
    task(name="job", heavy=True, **cluster)(lambda: ran.append(1))
    with monkeypatch.context() as outside_tests:
        outside_tests.setattr("maintenance.compat.under_test", lambda: False)
        assert f"maintenance.{check}" in [message.id for message in checks.run_checks(tags=["maintenance"])]
    nudge("job")
    for _ in range(4):
        later_for_all(600)
        visit(client)
    assert (ran, status("job")["health"]) == ([], "overdue")
    assert ("job", "overdue") in alerts()
    command("run", "--due")
    assert ran == [1]
