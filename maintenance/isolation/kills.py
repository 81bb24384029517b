"""Tells the site that a run was killed.

A kill can leave a lock file behind. Later runs may then quit at once and look like successes, so failures in a row
would never raise an alert.
"""

from maintenance.rules.options import Task
from maintenance.store import outbox

_CLEANED_UP = "A run was stopped before it had finished."
_KILLED = "A run was killed before it could clean up."
_LEFTOVERS = "If it keeps a lock file, remove that, or later runs may do nothing and still count as successes."


def tell(task: Task, cause: str, *, cleaned_up: bool) -> None:
    if cleaned_up:
        outbox.notify_daily(task, _CLEANED_UP, cause)
    else:
        outbox.notify_daily(task, _KILLED, cause, _LEFTOVERS)
