"""Reads and arranges the package's rows. Their columns and JSON keys are a stored format, which no release changes."""

import hashlib
import json

from django.db import router

from maintenance.models import Alert, Control, Fact, TaskState
from tests.support.clock import now


def rows(model):
    """On the database that they are written to."""
    return model.objects.using(router.db_for_write(model))


def create_state(name):
    rows(Control).get_or_create(name=name)
    rows(TaskState).get_or_create(name=name, defaults={"first_seen": now()})


def state(name):
    """The task's row, or a blank one while it has none."""
    return rows(TaskState).filter(name=name).first() or TaskState(name=name)


def place(name):
    return json.loads(state(name).place or "{}")


def tallies(name):
    return json.loads(state(name).tallies or "{}")


def add_alert(task, kind, text):
    rows(Alert).create(task=task, kind=kind, text=text, raised=now())


def stamp_cluster(name):
    """What a sweep of this cluster leaves behind, with nothing queued."""
    key = {"kind": "cluster", "task": "", "digest": hashlib.sha256(name.encode()).hexdigest()}
    rows(Fact).update_or_create(**key, defaults={"value": json.dumps(name), "seen": now()})
