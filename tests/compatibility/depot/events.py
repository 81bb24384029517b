"""Where tasks and channels record their work, and meet the faults that a test has asked for."""

import os

from depot.models import Event

faults = {"failing": (), "fatal": ()}


def record(source, value):
    Event.objects.create(source=source, value=value)


def handle(source, value):
    record(source, value)
    if value in faults["fatal"]:
        os._exit(0)
    if value in faults["failing"]:
        raise ValueError(f"{value} is broken")
