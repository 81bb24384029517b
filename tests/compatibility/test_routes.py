"""The URLs, permissions and metrics that monitors, dashboards and bookmarks rely on."""

import re

import pytest
from django.contrib.auth.models import Permission, User
from django.urls import reverse

from maintenance import run_now, task
from maintenance.models import Alert, FailedItem, Run

BEARER = {"Authorization": "Bearer token"}
# The type and the labels.
METRICS = {
    "healthy": "gauge",
    "task_health": "gauge task health",
    "task_runs_total": "counter task",
    "task_failures_total": "counter task",
    "task_processed_total": "counter task",
    "task_items_failed_total": "counter task",
    "task_quarantined_items": "gauge task",
    "task_running": "gauge task",
    "task_last_run_timestamp_seconds": "gauge task",
    "task_last_success_timestamp_seconds": "gauge task",
    "task_last_duration_seconds": "gauge task",
    "task_reported_total": "counter task counter",
    "redis_up": "gauge",
    "cluster_up": "gauge cluster",
    "alerts_undelivered": "gauge",
}
HEALTHS = "stuck failing overdue no_output quarantined stale_code paused new ok"
PERMISSIONS = (
    "view_taskstate run_task pause_task unlock_task rewind_task view_run view_faileditem retry_faileditem "
    "dismiss_faileditem view_alert"
)


@pytest.fixture(autouse=True)
def routes(settings):
    settings.ROOT_URLCONF = "tests.compatibility.urls"
    settings.MAINTENANCE = {"PROBE_TOKEN": "token"}


@pytest.fixture
def operator(client, tasks):
    client.force_login(User.objects.create_superuser("operator"))
    return client


@pytest.mark.parametrize("probe", ["health", "metrics"])
def test_a_probe_keeps_its_route_and_its_statuses(client, database, settings, probe):
    url = reverse(f"maintenance:{probe}")
    assert url == f"/probes/{probe}/"
    assert client.get(url, headers=BEARER).status_code == 200
    assert client.get(url).status_code == 401
    settings.MAINTENANCE = {}
    assert client.get(url, headers=BEARER).status_code == 404


def test_health_keeps_its_json_keys(client, tasks):
    response = client.get("/probes/health/", headers=BEARER)
    assert response.status_code == 503
    assert response.json().items() >= {"healthy": False, "tasks": {"surface.feed": "quarantined"}, "site": []}.items()


def test_a_metric_keeps_its_name_type_and_labels(client, tasks):
    page = client.get("/probes/metrics/", headers=BEARER).content.decode()
    for name, description in METRICS.items():
        kind, *labels = description.split()
        assert f"# TYPE maintenance_{name} {kind}\n" in page
        for label in labels:
            assert re.search(rf'^maintenance_{name}{{(.*,)?{label}="', page, re.MULTILINE), (name, label)
    assert set(HEALTHS.split()) <= set(re.findall(r'health="(\w+)"', page))


@pytest.mark.parametrize("site", ["admin", "other"])
def test_an_admin_page_keeps_its_route(operator, site):
    task(name="surface.notice")(lambda run: run.notify("key", "Hello"))
    run_now("surface.notice")
    keys = {model._meta.model_name: model.objects.earliest("pk").pk for model in (Run, FailedItem, Alert)}
    for model, key in {**keys, "taskstate": "surface.feed"}.items():
        listing = reverse(f"{site}:maintenance_{model}_changelist")
        detail = reverse(f"{site}:maintenance_{model}_change", args=[key])
        assert (listing, detail) == (f"/{site}/maintenance/{model}/", f"/{site}/maintenance/{model}/{key}/change/")
        assert operator.get(listing).status_code == operator.get(detail).status_code == 200


@pytest.mark.parametrize("verb", ["run", "pause", "resume", "unlock", "rewind"])
def test_an_admin_button_keeps_its_route(operator, verb):
    url = reverse("admin:maintenance_taskstate_do", args=["surface.batch", verb])
    assert url == f"/admin/maintenance/taskstate/surface.batch/do/{verb}/"
    assert operator.post(url).status_code in (200, 302)  # it asks first, or it acts


def test_failed_items_keep_their_admin_actions(operator):
    choices = operator.get("/admin/maintenance/faileditem/").context["action_form"].fields["action"].choices
    assert {"retry", "dismiss"} <= {name for name, _ in choices}


def test_a_permission_keeps_its_codename(database):
    stored = Permission.objects.filter(content_type__app_label="maintenance").values_list("codename", flat=True)
    assert set(PERMISSIONS.split()) <= set(stored)
