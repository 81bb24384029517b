"""Where tasks and channels record their work, and meet the faults that a test has asked for."""

import json
import os

from depot.kinds import AWKWARD
from depot.models import Event

faults = {"failing": (), "fatal": ()}


def record(source, value):
    Event.objects.create(source=source, value=json.dumps(value))


def recorded(source):
    values = Event.objects.filter(source=source).order_by("pk").values_list("value", flat=True)
    return [json.loads(value) for value in values]


def handle(source, value, subject=None):
    record(source, value if subject is None else [subject, value])
    if value in faults["fatal"]:
        os._exit(0)
    if value in faults["failing"]:
        raise ValueError(f"{value} is broken: {AWKWARD}")
