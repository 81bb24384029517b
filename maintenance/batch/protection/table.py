"""Reads what the database holds now for a batch's items."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from django.db import connections
from django.db.models import QuerySet

from maintenance.batch.protection import values
from maintenance.batch.protection.values import Values
from maintenance.batch.sources import locking, queries
from maintenance.batch.sources.by_key import ByKey
from maintenance.batch.sources.keyset import Keyset
from maintenance.store import vendors, write_lock

Key = list[Any]  # a primary key as the database holds it


class Table:
    def __init__(self, items: QuerySet[Any], keyset: Keyset) -> None:
        self.alias, self.keyset, self.meta = items.db, keyset, items.model._meta
        self.fields = {field.attname: field for field in self.meta.concrete_fields}
        self._items = items
        self._readers: dict[tuple[frozenset[str], bool], ByKey] = {}

    @cached_property
    def timestamps(self) -> set[str]:
        return {name for name, field in self.fields.items() if values.is_timestamp(field)}

    @cached_property
    def is_joined(self) -> bool:
        """Whether a write to some other row can take an item out of items()."""
        return not locking.is_one_table(self._items.select_related(None))

    @cached_property
    def filtered_fields(self) -> set[str]:
        """The model's own fields that the filter of items() mentions."""
        targets = [getattr(part, "target", None) for part in queries.parts(self._items.query.where)]
        return {name for name, field in self.fields.items() if field in targets}

    def has_model(self, model: Any) -> bool:
        return model._meta.concrete_model is self.meta.concrete_model

    def shares_rows_with(self, model: Any) -> bool:
        """Whether it is the items' model, or a parent or child of it by multi-table inheritance."""
        own, other = self.meta.concrete_model, model._meta.concrete_model
        return issubclass(other, own) or issubclass(own, other)

    def is_overwritten_by(self, sql: object, name: str) -> bool:
        """Whether an UPDATE, as Django writes it, sets this field with no regard to its present value."""
        column = connections[self.alias].ops.quote_name(self.fields[name].column)
        return str(sql).startswith("UPDATE ") and f" {column} = " in str(sql) and f".{column}" not in str(sql)

    def is_named_in(self, sql: object) -> bool:
        return bool(self._names.search(str(sql)))

    def read(self, keys: list[Key], names: Collection[str], *, lock: bool) -> dict[str, Values]:
        """Return these fields of each row that still exists, by the text of its key."""
        if (shape := (frozenset(names), lock)) not in self._readers:
            self._readers[shape] = ByKey(self._query(names, lock=lock), self.keyset)
        if lock:
            write_lock.take_now(self._items)
        rows = self._readers[shape].read(keys)
        return {str(self.keyset.exact_key(row)): values.snapshot(row, names) for row in rows}

    def lock_or_fail(self, keys: list[Key], names: Collection[str]) -> None:
        """Take the locks that `read` would, without waiting for any."""
        list(self._query(names, lock=True, nowait=True).filter(self.keyset.among(keys)))

    def _query(self, names: Collection[str], *, lock: bool, nowait: bool = False) -> QuerySet[Any]:
        # A bare QuerySet, because even a base manager may hide rows or join tables that cannot be locked.
        rows: QuerySet[Any] = QuerySet(self.meta.model, using=self.alias)
        rows = self.keyset.with_exact_values(rows, self.keyset.key).order_by("pk")
        if len(names) < len(self.fields):
            rows = rows.only(*(self.fields[name].name for name in names))
        if lock and not self._is_view:
            # The weaker lock of PostgreSQL still lets visitors add rows that refer to the item.
            no_key = connections[self.alias].features.has_select_for_no_key_update
            rows = rows.select_for_update(no_key=no_key, nowait=nowait)
        return rows

    def among(self, candidates: Sequence[QuerySet[Any]], keys: list[Key], *, latest: bool = False) -> set[str]:
        """Return the text of each of these keys that one of the QuerySets has.

        At REPEATABLE READ, MySQL shows the latest values only to a locking read, which `latest` asks for.
        """
        found: set[str] = set()
        for each in candidates:
            rows = locking.unlocked(each).prefetch_related(None).filter(self.keyset.among(keys))
            if latest and vendors.of(self.alias).locks_any_query and not self._is_view:
                rows = rows.select_for_update()
            found |= {str(self.keyset.exact_key(row)) for row in self.keyset.with_exact_values(rows, self.keyset.key)}
        return found

    @cached_property
    def _names(self) -> re.Pattern[str]:
        tables = {field.model._meta.db_table.strip('"`') for field in self.fields.values()}
        return re.compile(rf"\b({'|'.join(map(re.escape, tables))})\b", re.IGNORECASE)

    @cached_property
    def _is_view(self) -> bool:
        """PostgreSQL refuses to lock many views, even those that triggers make writable."""
        if self.meta.concrete_model._meta.managed:
            return False
        connection = connections[self.alias]
        with connection.cursor() as cursor:
            listed = connection.introspection.get_table_list(cursor)
        return any(each.name == self.meta.db_table and each.type == "v" for each in listed)
