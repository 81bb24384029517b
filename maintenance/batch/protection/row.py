"""One item while its handler runs: what the handler was given, and what visitors have changed since."""

from collections.abc import Collection
from copy import copy
from typing import Any

from django.db import transaction

from maintenance.batch.protection import values
from maintenance.batch.protection.table import Key, Table
from maintenance.batch.protection.values import Values, same


class Row:
    def __init__(self, table: Table, item: Any, pk: Any, key: Key, given: Values) -> None:
        self._table, self.item, self.pk, self.key = table, item, pk, key
        self.given = given  # what the instance holds unless the handler changes it
        self.stored = dict(given)  # what the database held when it was last read
        self.edited: Values = {}  # the fields that a visitor has changed, each with the value from before
        self.left = False  # a visitor took the row out of items()
        self.deleted = False  # a visitor deleted the row
        self.written = False  # the handler has written to the row
        self._before_own_write: Values = {}  # what a rollback of the handler's open transaction would bring back

    def as_held_by(self, instance: Any) -> "Row":
        """A handler may also save a copy of its item. Where that still has a value from before an edit, it is stale."""
        if instance is self.item:
            return self
        other = copy(self)
        other.item, other.given = instance, self.stored | self.edited
        return other

    def note_visitors_writes(self, now: Values | None) -> set[str]:
        """Compare with what the database holds now, which is None if the row is gone. Returns the changed fields."""
        if now is None:
            self.deleted = self.left = self.left or bool(self.stored)
            return set()
        known = [self.stored, self._before_own_write]
        changed = {
            name
            for name in now.keys() & self.stored.keys()
            if not any(name in each and same(now[name], each[name]) for each in known)
        }
        self.edited = {name: self.stored[name] for name in changed} | self.edited
        self.stored = now
        return changed

    def note_own_write(self, now: Values | None) -> None:
        before, self.stored = self.stored, now or {}
        if not same(before, self.stored):
            self.written, self._before_own_write = True, self._before_own_write or before
            transaction.on_commit(self._own_write_committed, using=self._table.alias)

    def note_saved(self, names: Collection[str]) -> None:
        self.given |= values.snapshot(self.item, names)

    def note_refreshed(self, names: Collection[str]) -> None:
        """The handler has read these fields again, so it knows of any edit to them."""
        self.note_saved(names)
        self.stored |= values.snapshot(self.item, names)
        self.edited = {name: value for name, value in self.edited.items() if name not in names}

    def unsaved(self) -> Values:
        """The values that the handler has changed on the instance."""
        now = values.snapshot(self.item, self._table.fields)
        return {name: now[name] for name in now if name not in self.given or not same(now[name], self.given[name])}

    def why_not_save(self, names: Collection[str], *, may_repeat: bool) -> str:
        """Say what a visitor did that rules out saving these fields. Empty if they can be saved."""
        if not (self.left or self.edited):
            return ""

        def agrees(name: str, value: Any) -> bool:
            # If both sides have added 1, the values are equal and one addition would be lost. A new try is cheap.
            in_doubt = may_repeat and values.is_amount(self._table.fields[name])
            return name in self.stored and same(value, self.stored[name]) and not in_doubt

        differing = {
            name: value
            for name, value in self.unsaved().items()
            if name in names and name not in self._table.timestamps and not agrees(name, value)
        }
        if self.deleted or (self.left and differing):
            return self.what_happened()
        contested = [
            name
            for name, value in differing.items()
            if name in self.edited and not values.builds_on_stored(self._table.fields[name], value)
        ]
        return f"changed its {', '.join(sorted(contested))}" if contested else ""

    def what_happened(self) -> str:
        """Say what a visitor did to the row. Empty if nothing, or if only a timestamp has moved."""
        if self.left:
            return "deleted it" if self.deleted else "took it out of items()"
        edited = self.edited.keys() - self._table.timestamps
        return f"changed its {', '.join(sorted(edited))}" if edited else ""

    def adopt_edits(self) -> set[str]:
        """Give the instance each visitor's value that the handler left alone, so that saving it undoes nothing."""
        if not self.edited:
            return set()
        loaded = self.stored.keys() & vars(self.item).keys()
        adopted: set[str] = (self.edited.keys() & loaded) - self.unsaved().keys()
        for name in adopted:
            vars(self.item)[name], field = self.stored[name], self._table.fields[name]
            if field.is_relation and field.is_cached(self.item):
                field.delete_cached_value(self.item)
        self.note_saved(adopted)
        return adopted

    def _own_write_committed(self) -> None:
        self._before_own_write = {}
