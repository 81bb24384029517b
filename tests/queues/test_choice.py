"""The QUEUE setting, and what a site is told when its queue cannot work."""

import json
import re

import pytest
from django.core import checks
from django_q.models import Schedule

from maintenance import task
from tests.queues.backends import HAS_DJANGO_TASKS
from tests.support.shortcuts import command

CELERY = "from celery import Celery\napp = Celery()\napp.conf.update({!r})\n"
HEAVY = 'task(name="job", heavy=True, cluster="reports")(lambda: journal.write("ran"))'


def found():
    return {message.id: message for message in checks.run_checks(tags=["maintenance"])}


def backend(path, **more):
    return {"TASKS": {"default": {"BACKEND": path, **more}}}


@pytest.mark.parametrize(
    ("typed", "named"),
    [
        (" Celery ", "Celery"),
        ("Django Tasks", "django.tasks"),
        ("django_tasks", "django.tasks"),
        ("Django-Q2", "django-q2"),
    ],
)
def test_a_queue_is_named_in_any_case_or_spacing(database, settings, typed, named):
    settings.MAINTENANCE, settings.Q_CLUSTER = {"QUEUE": typed}, {}
    assert "maintenance.E002" not in found()
    assert f"{named} is not set up" in command("sync", "-v2").out


@pytest.mark.parametrize("typed", ["rq", "", 3, ["celery"]])
def test_another_name_is_refused_with_the_choices(settings, typed):
    settings.MAINTENANCE = {"QUEUE": typed}
    assert '"django.tasks" or "celery"' in found()["maintenance.E002"].msg


def test_leaving_django_q2_removes_its_sweeper(database, settings):
    command("sync")
    assert Schedule.objects.exists()
    settings.MAINTENANCE = {"QUEUE": "celery"}
    command("sync")
    assert not Schedule.objects.exists()


def test_a_cluster_with_its_own_broker_and_no_scheduler_gets_a_check(settings):
    task(name="job", cluster="far")(lambda: None)
    for alternative, warned in [({"orm": "other"}, True), ({"workers": 1}, False)]:
        settings.Q_CLUSTER = {**settings.Q_CLUSTER, "scheduler": False, "ALT_CLUSTERS": {"far": alternative}}
        assert ("maintenance.W020" in found()) is warned


CASES = [
    ("celery", {}, "W006", "no broker"),
    ("celery", {"task_always_eager": True}, "W007", "task_always_eager"),
    ("celery", {"broker_url": "memory://"}, "W007", "memory://"),
    ("celery", {"broker_url": "filesystem://", "task_create_missing_queues": False}, "W010", "task_queues"),
]
if HAS_DJANGO_TASKS:
    CASES += [
        ("django.tasks", {}, "W007", "ImmediateBackend"),
        ("django.tasks", backend("django.tasks.backends.dummy.DummyBackend"), "W007", "DummyBackend"),
        ("django.tasks", backend("django_tasks_db.DatabaseBackend"), "W010", "QUEUES"),
    ]
else:
    CASES += [("django.tasks", {}, "W006", "Django 6")]


@pytest.mark.slow
@pytest.mark.parametrize(("queue", "given", "check", "cause"), CASES)
def test_a_queue_that_cannot_work_is_named_and_runs_nothing(site, settings, queue, given, check, cause):
    site.tasks(HEAVY)
    installed = [app for app in settings.INSTALLED_APPS if app != "django_q"]
    site.settings = {"MAINTENANCE": {"QUEUE": queue}, "INSTALLED_APPS": installed}
    if queue == "celery":
        (site.folder / "celery_site.py").write_text(f"from tests.site.settings import *\n{CELERY.format(given)}")
    else:
        site.settings |= given
        installed += ["django_tasks_db"] * HAS_DJANGO_TASKS
    module = ["--settings", "celery_site"] * (queue == "celery")
    assert re.search(rf"maintenance\.{check}\).*\n.*{cause}", site.manage("check", *module).stderr)
    refused = site.manage("maintenance", *module, "run", "job", "--queue")
    assert (refused.returncode, site.journal.read()) == (2, []) and "cannot be queued" in refused.stderr
    why = json.loads(site.manage("maintenance", *module, "status", "job", "--json").stdout)[0]["why"]
    assert cause in why and "qcluster" not in why


@pytest.mark.slow
def test_the_default_queue_imports_no_other(site):
    code = "import sys; print([name for name in sys.modules if name.startswith(('celery', 'django_tasks_db'))])"
    assert site.manage("shell", "--no-imports", "-c", code).stdout.strip() == "[]"
