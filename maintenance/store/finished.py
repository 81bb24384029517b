"""Whether a task with once=True is done, as read in the middle of `migrate`.

Our own tables may then be absent or behind this code, so it asks for few columns and writes nothing.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from django.db import OperationalError, ProgrammingError, transaction
from django.db.models import Q, TextField
from django.db.models.expressions import RawSQL

from maintenance import text
from maintenance.models import FailedItem, TaskState
from maintenance.rules import commands
from maintenance.store import database, turns


class NoTables(Exception):
    """This app's migrations have not been applied."""


def unfinished(name: str, subjects: Collection[str] = ()) -> dict[str, str]:
    """By name, why the task or one of its jobs is not done. `subjects` names the jobs that must exist.

    A job whose subject has left counts only if it had begun, because its rows are then half done.
    """
    alias, jobs = database.alias(), turns.of(name).values("name")
    with _reading():
        names = TaskState.objects.using(alias).filter(Q(name=name) | Q(name__in=jobs)).values("name")
        gone = set(jobs.exclude(left_at=None).values_list("name", flat=True)) - set(subjects)
        failed = set(FailedItem.objects.using(alias).filter(task__in=names).values_list("task", flat=True).distinct())
        # `migrate` may reach a site's gate before the migration that gives this column its present name.
        progress = "progress" if _has_column("progress") else "place"
        rows = list(names.order_by("name").values_list("name", "finished_at", RawSQL(progress, [], TextField())))
    known = {row[0] for row in rows}
    left = {each: "has never run here" for each in (name, *subjects) if each not in known}
    for each, finished_at, stored in rows:
        is_open = json.loads(stored or "{}").get("open")
        if each in gone and (is_open or each in failed):
            left[each] = f"is unfinished and no longer listed: if that is for good, {commands.step('forget', each)}"
        elif each in failed:
            left[each] = "has failed items: fix and retry them, or dismiss them in the admin"
        elif each not in gone and (is_open or not finished_at):
            left[each] = "has not finished"
    return left


def any_task_seen() -> bool:
    with suppress(NoTables), _reading():
        return database.rows(TaskState).exists()
    return False


def _has_column(name: str) -> bool:
    with database.connection().cursor() as cursor:
        cursor.execute(f"SELECT * FROM {TaskState._meta.db_table} WHERE 1 = 0")
        return name in [column[0] for column in cursor.description]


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
