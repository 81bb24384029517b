"""Tells the site that a run was killed.

A kill can leave a lock file behind. Later runs may then quit at once and look like successes, so failures in a row
would never raise an alert.
"""

from django.db import Error

from maintenance import text
from maintenance.process import log
from maintenance.rules.options import Task
from maintenance.store import clock, outbox

_QUIET_FOR = 86400.0
_CLEANED_UP = "A run was stopped before it had finished."
_KILLED = "A run was killed before it could clean up."
_LEFTOVERS = "If it keeps a lock file, remove that, or later runs may do nothing and still count as successes."


def tell(task: Task, cause: str, *, cleaned_up: bool) -> None:
    """Raise a notice, at most once a day for a task and all of its jobs."""
    start = _CLEANED_UP if cleaned_up else _KILLED
    job = f"Its job was {task.name}." if task.is_job else ""
    message = " ".join(filter(None, [start, cause, job, "" if cleaned_up else _LEFTOVERS]))
    recent = outbox.alerts().filter(task=task.task_name, kind="notice", raised__gt=clock.now() - _QUIET_FOR)
    try:
        if not recent.filter(text__startswith=start).exists():
            outbox.add(task.task_name, "notice", message)
    except Error as error:
        log.error("%s: %s This alert could not be stored: %s", task.name, message, text.describe(error))
