"""Tells visitors which row a handler is working on, so that their writes often meet it."""

import os
from pathlib import Path

from django.db.models import Case, When


def _file(task):
    path = Path(os.environ["SOAK_FOLDER"], f"handling-{task}")
    path.touch()
    return path


def point_at(task, key):
    """The key is stored as the file's size, which no reader can catch half written."""
    os.truncate(_file(task), key)


def handled_key(task):
    return _file(task).stat().st_size


def handled_row_first(task):
    """An ordering that puts the row which the task's handler was given last ahead of the others."""
    return Case(When(pk=handled_key(task), then=0), default=1)
