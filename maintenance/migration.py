"""A migration operation that keeps a schema change waiting for its backfill."""

import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.apps import AppConfig, apps
from django.core.management import CommandError
from django.db import connections, router
from django.db.migrations import CreateModel, Migration, RunPython, RunSQL, SeparateDatabaseAndState
from django.db.migrations.operations.base import Operation, OperationCategory
from django.db.migrations.state import ProjectState
from django.db.models.signals import post_migrate, pre_migrate
from django.dispatch import receiver

from maintenance import text
from maintenance.declare import registry
from maintenance.jobs import names
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.store import database, finished, subjects

__all__ = ["RequireFinished"]

_NAMED = 3

# By database alias, the apps that the `migrate` in progress builds from nothing. Their rows are only what their own
# migrations seed, so they never had the rows that a backfill was written for.
_new_apps: dict[str, set[str]] = {}


class RequireFinished(Operation):
    """Stops `migrate` unless a task with once=True is done, or the table of the model `unless_empty` has no rows.

    It needs none of the task's code, and never runs the task against a half-migrated schema. If the task is still
    declared with for_each, that is called, to find subjects that have no job yet.
    """

    category = OperationCategory.PYTHON
    reduces_to_sql = False

    def __init__(self, name: str, unless_empty: str | None = None) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"RequireFinished({name!r}) needs a task's name, such as 'shop.fill_totals'.")
        if unless_empty is not None and not (isinstance(unless_empty, str) and unless_empty.count(".") == 1):
            raise ValueError(f"unless_empty={unless_empty!r} must name a model with its app, such as 'shop.Order'.")
        self.name, self.unless_empty = name.strip(), unless_empty and unless_empty.strip()

    def describe(self) -> str:
        return f"Require that {self.name} has finished"

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        """It changes no model."""

    def database_backwards(self, app_label: str, schema_editor: Any, from_state: Any, to_state: Any) -> None:
        """There is nothing to undo."""

    def database_forwards(self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: Any) -> None:
        # Before our tables are read: while a test runner creates one database, another alias is still the real one.
        if self._has_nothing_to_fill(app_label, schema_editor.connection, from_state):
            return
        name, *former_names = _names(self.name)
        run = f"python manage.py maintenance run {shlex.quote(name)}"
        try:
            left = _unfinished(name)
            # A renamed task takes its state over only at the end of `migrate`.
            if left and any(not _unfinished(former) for former in former_names):
                return
        except finished.NoTables as error:
            why, run = f"Its state cannot be read ({error}).", f"python manage.py migrate maintenance\n    {run}"
        else:
            if not left:
                return
            why = " ".join(f"{text.line(job)} {reason}." for job, reason in list(left.items())[:_NAMED])
            why += f" {len(left) - _NAMED} more of its jobs are not done." if len(left) > _NAMED else ""
        raise CommandError(
            f"This migration needs {text.line(name)} to be done. {why}\n"
            f"From a release that declares it with once=True, run this, and then migrate again:\n    {run}"
        )

    def _has_nothing_to_fill(self, app_label: str, connection: Any, state: ProjectState) -> bool:
        new_apps = _new_apps.get(connection.alias, ())
        if self.unless_empty:
            model = self._model(state, connection)
            return not (model and model._meta.app_label not in new_apps and _has_rows(model, connection))
        if app_label in new_apps or not router.allow_migrate(connection.alias, app_label):
            return True
        # An earlier `migrate` may have stopped halfway through a new database, which has no rows and no tasks.
        models = [each for each in state.apps.get_models() if each._meta.app_label == app_label and each._meta.managed]
        if any(_has_rows(model, connection) for model in models if not model._meta.proxy):
            return False
        return connection.alias != database.alias() or not finished.any_task_seen()

    def _model(self, state: ProjectState, connection: Any) -> Any:
        """None if it is another app's model, which a new database has yet to get."""
        with suppress(LookupError):
            return state.apps.get_model(str(self.unless_empty))
        with suppress(LookupError):
            model = apps.get_model(str(self.unless_empty))
            return model if model._meta.db_table in connection.introspection.table_names() else None
        raise CommandError(
            f"unless_empty={self.unless_empty!r} names no model at this point of the migrations. "
            "Correct it, or order this migration with `dependencies` or `run_before`."
        )


def _has_rows(model: Any, connection: Any) -> bool:
    """False as well where a router keeps the table out of this database."""
    model, alias = model._meta.concrete_model, connection.alias
    return bool(router.allow_migrate_model(alias, model) and model._base_manager.using(alias).exists())


def _declared(name: str) -> Task | None:
    return next((task for task in registry.tasks().values() if name in (task.name, *task.former_names)), None)


def _names(name: str) -> list[str]:
    """Return the present name of the task or job, and then the names that it had before."""
    given = JobId.parse(name)
    task_names = (task.name, *task.former_names) if (task := _declared(given.task)) else (given.task,)
    return [subjects.stored_id(each + name.removeprefix(given.task)).name for each in task_names]


def _unfinished(name: str) -> dict[str, str]:
    return finished.unfinished(name) or finished.unfinished(name, _subjects(name))


def _subjects(name: str) -> list[str]:
    """Return the names of the jobs that the task's for_each asks for now, if its code is still there."""
    task = _declared(name)
    if not (task and task.for_each):
        return []
    try:
        return [job.name for job in names.present_jobs(replace(task, name=name))]
    except names.CannotList as error:
        raise CommandError(f"This migration needs {name} to be done for every subject. {error}") from error


@receiver(pre_migrate)
def _find_new_apps(app_config: AppConfig, using: str, **details: Any) -> None:
    if app_config.label != "maintenance":  # The signal is sent once for each app.
        return
    plan = [migration for migration, backwards in details.get("plan") or () if not backwards]
    old_apps = {model._meta.app_label for model in details.get("apps", apps).get_models()}
    old_tables = set(connections[using].introspection.table_names())
    # A table may exist before its app's first migration, as with --fake-initial.
    old_apps |= {migration.app_label for migration in plan if not old_tables.isdisjoint(_tables_created(migration))}
    inherits_rows = {migration.app_label for migration in plan if _may_take_rows(migration, old_apps)}
    _new_apps[using] = {migration.app_label for migration in plan} - old_apps - inherits_rows


@receiver(post_migrate)
def _forget_new_apps(using: str, **details: Any) -> None:
    _new_apps.pop(using, None)


def _tables_created(migration: Migration) -> list[str]:
    created = [each for each in migration.operations if isinstance(each, CreateModel)]
    return [each.options.get("db_table") or f"{migration.app_label}_{each.name_lower}" for each in created]


def _may_take_rows(migration: Migration, old_apps: set[str]) -> bool:
    """Whether the migration could move or copy rows from an app that this database had before."""
    moves_data = any(isinstance(each, RunPython | RunSQL | SeparateDatabaseAndState) for each in migration.operations)
    return moves_data and any(app_label in old_apps for app_label, _name in migration.dependencies)
