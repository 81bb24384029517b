"""Whether a task with once=True is done, as read in the middle of `migrate`.

Our own tables may then be absent or behind this code, so it asks for few columns and writes nothing.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.db import OperationalError, ProgrammingError, transaction
from django.db.models import Q

from maintenance import text
from maintenance.models import FailedItem, TaskState
from maintenance.store import codec, database, turns


class NoTables(Exception):
    """This app's migrations have not been applied."""


def unfinished(name: str) -> dict[str, str]:
    """By name, why the task or one of its jobs is not done. A job whose subject has left does not count."""
    alias, jobs = database.alias(), turns.of(name).filter(left_at=None).values("name")
    with _reading():
        states = TaskState.objects.using(alias).filter(Q(name=name) | Q(name__in=jobs)).order_by("name")
        rows = list(states.values_list("name", "finished_at", "place"))
        ledger = FailedItem.objects.using(alias).filter(task__in=states.values("name"))
        failed = set(ledger.values_list("task", flat=True).distinct())
    left = {} if any(row[0] == name for row in rows) else {name: "has never run here"}
    for each, finished_at, place in rows:
        if each in failed:
            left[each] = "has failed items: fix and retry them, or dismiss them in the admin"
        elif not finished_at or codec.decode("progress", place).open:
            left[each] = "has not finished"
    return left


def any_task_seen() -> bool:
    with suppress(NoTables), _reading():
        return database.rows(TaskState).exists()
    return False


@contextmanager
def _reading() -> Iterator[None]:
    """By trying, since django-tenants' introspection sees no shared table from a tenant's schema."""
    try:
        with transaction.atomic(using=database.alias()):
            yield
    except (OperationalError, ProgrammingError) as error:
        if database.fault(error):
            raise
        raise NoTables(text.line(str(error).partition("\n")[0])) from error
