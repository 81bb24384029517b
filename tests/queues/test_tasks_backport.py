"""The django-tasks package has its own copies of the two back ends that have no worker."""

import re
from importlib.util import find_spec

import pytest

from tests.conftest import skip_or_fail
from tests.queues.backends import HAS_DJANGO_TASKS


@pytest.mark.skipif(not HAS_DJANGO_TASKS, reason="django.tasks needs Django 6")
@pytest.mark.parametrize("backend", ["immediate.ImmediateBackend", "dummy.DummyBackend"])
def test_a_heavy_task_is_not_handed_to_a_back_end_without_workers(site, backend):
    if not find_spec("django_tasks"):
        skip_or_fail("django-tasks is not installed")
    site.tasks('task(name="job", heavy=True)(lambda: journal.write("ran"))')
    site.settings = {
        "MAINTENANCE": {"QUEUE": "django.tasks"},
        "TASKS": {"default": {"BACKEND": f"django_tasks.backends.{backend}"}},
    }
    assert re.search(rf"maintenance\.W007\).*\n.*{backend.partition('.')[2]}", site.manage("check").stderr)
    refused = site.manage("maintenance", "run", "job", "--queue")
    assert (refused.returncode, site.journal.read()) == (2, []) and "cannot be queued" in refused.stderr
