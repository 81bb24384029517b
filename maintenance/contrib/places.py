"""Where a job of a ready-made task works: in its subject's django-tenants schema, or on its subject's database."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import Model, QuerySet

from maintenance import compat
from maintenance.declare.batch import Purge
from maintenance.run.endings import RunFailed
from maintenance.store import schemas

_USABLE = (
    "A ready-made task needs for_each to return database aliases, or django-tenants tenants or their schema names. "
    "For other subjects, write a task of your own that uses run.subject."
)


@dataclass
class Place:
    """Both `alias` and `schema` are empty for a task that has no for_each."""

    alias: str = ""
    schema: str = ""
    _tables_found: set[str] = field(default_factory=set)

    @property
    def is_database(self) -> bool:
        return bool(self.alias and not self.schema)

    def rows(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        """Return the subject's own share of these rows, or refuse if it has none."""
        if not self.alias:
            return rows
        meta = rows.model._meta
        bound_to = compat.write_alias(rows) if self.schema else compat.chosen_alias(rows)
        if bound_to not in (None, self.alias):
            raise refusal(self.schema or self.alias, f"The rows of {meta.label} come from the database {bound_to!r}.")
        if self.schema and meta.db_table not in self._tables_found:
            if not schemas.exists(self.alias, self.schema, meta.db_table):
                raise refusal(
                    self.schema,
                    f"That schema has no table of its own for {meta.label}. If all tenants share the model, remove "
                    "for_each. Otherwise migrate the schema, or leave it out of for_each.",
                )
            self._tables_found.add(meta.db_table)
        return rows.using(self.alias)


class SubjectPurge(Purge):
    """A purge whose items() passes its rows through `self.place.rows()`."""

    place = Place()

    @contextmanager
    def around_run(self) -> Iterator[None]:
        with entered(self.run.subject) as self.place:
            yield


def refusal(subject: Any, reason: str) -> RunFailed:
    shown = f"{subject._meta.label} {subject.pk}" if isinstance(subject, Model) else repr(subject)
    return RunFailed(f"Nothing was done for the subject {shown}. {reason}")


@contextmanager
def entered(subject: Any) -> Iterator[Place]:
    if subject is None:
        yield Place()
        return
    place = _place_of(subject)
    with schemas.restored(start_in_public=True):
        if place.schema:
            schemas.enter([schemas.Schema(place.alias, place.schema)])
        yield place


def _place_of(subject: Any) -> Place:
    alias = getattr(settings, "TENANT_DB_ALIAS", DEFAULT_DB_ALIAS)
    has_schemas = any(each.alias == alias for each in schemas.tenant_connections())
    name = subject if isinstance(subject, str) else getattr(subject, "schema_name", None)
    may_be_schema = has_schemas and isinstance(name, str)
    is_schema = may_be_schema and schemas.exists(alias, str(name))
    if isinstance(subject, str) and subject in connections:
        if is_schema:
            raise refusal(subject, "It names both a database and a schema. Have for_each return the tenant itself.")
        return Place(subject)
    if is_schema:
        return Place(alias, str(name))
    raise refusal(subject, f"The schema {name!r} does not exist." if may_be_schema else _USABLE)
