"""A migration operation that keeps a schema change waiting for its backfill."""

import shlex
from contextlib import suppress
from typing import Any

from django.apps import apps
from django.core.management import CommandError
from django.db import router
from django.db.migrations.operations.base import Operation, OperationCategory
from django.db.migrations.state import ProjectState

from maintenance import text
from maintenance.store import database, finished, subjects

__all__ = ["RequireFinished"]

_NAMED = 3


class RequireFinished(Operation):
    """Stops `migrate` unless a task with once=True is done, or the table of the model `unless_empty` has no rows.

    It reads stored state only. It needs none of the task's code, and never runs it against a half-migrated schema.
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
        name = subjects.stored_id(self.name).name
        run = f"python manage.py maintenance run {shlex.quote(name)}"
        try:
            left = finished.unfinished(name)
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
        if self.unless_empty:
            model = self._model(state, connection)
            return not (model and _has_rows(model, connection))
        if not router.allow_migrate(connection.alias, app_label):
            return True
        # With no table named, only a new database passes: the app has no rows, and no task was ever seen.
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
