"""Reads and arranges the package's rows."""

import json

from django.db import router

from maintenance.models import Alert, Cluster, Control, TaskState
from tests.support.clock import now


def rows(model):
    """On the database that they are written to."""
    return model.objects.using(router.db_for_write(model))


def create_state(name):
    rows(Control).get_or_create(name=name)
    rows(TaskState).get_or_create(name=name, defaults={"task": name, "first_seen": now()})


def add_jobs(task, keys, **state):
    """Rows of jobs, without the cost of running them."""
    rows(Control).bulk_create(Control(name=f"{task}/{key}", parent=task) for key in keys)
    state = {"first_seen": now(), **state}
    rows(TaskState).bulk_create(
        TaskState(name=f"{task}/{key}", task=task, key=key, kind="job", **state) for key in keys
    )


def state(name):
    """The task's row, or a blank one while it has none."""
    return rows(TaskState).filter(name=name).first() or TaskState(name=name)


def progress(name):
    """The stored progress of a pass, with its counts and its cursor's key at the top."""
    stored = json.loads(state(name).progress or "{}")
    after = stored.get("cursor", {}).get("after")
    return stored | stored.get("counts", {}) | {"after": after and after[0]}


def tallies(name):
    return json.loads(state(name).tallies or "{}")


def add_alert(task, kind, text):
    rows(Alert).create(task=task, kind=kind, text=text, raised=now())


def stamp_cluster(name):
    """What a sweep of this cluster leaves behind, with nothing queued."""
    rows(Cluster).update_or_create(name=name, defaults={"swept_at": now()})
