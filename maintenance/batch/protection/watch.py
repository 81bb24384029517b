"""Follows one call of a handler, and decides at each write to its items whether that would undo a visitor's."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db import connections
from django.db.models import QuerySet

from maintenance import compat
from maintenance.batch.protection import values
from maintenance.batch.protection.row import Row
from maintenance.batch.protection.table import Table
from maintenance.models import FailedItem
from maintenance.store import database, ledger, statements

current: "ContextVar[Watch | None]" = ContextVar("watch", default=None)
active: "set[Watch]" = set()  # in every thread, since a handler may save its items from threads of its own


class WriteConflict(ledger.ItemFault):
    """A visitor wrote to an item while its handler ran, and the handler's write would have undone that."""

    cause = FailedItem.Cause.CONFLICT


@dataclass(frozen=True, kw_only=True)
class Policy:
    atomic: bool  # the handler runs in one transaction, so a lock that is taken once lasts to its end
    any_edit_conflicts: bool = False  # for a page that can be rolled back and done again
    skips_conflicts: bool = False  # for a page that cannot: its other items go on, and only these are done again


class Watch:
    def __init__(self, table: Table, items: Sequence[Any], matching: Sequence[QuerySet[Any]], policy: Policy) -> None:
        """An item is still in items() for as long as one of the QuerySets in `matching` has it."""
        self.table, self._matching, self._policy = table, matching, policy
        # Most handlers of large pages only read, so the rest of each Row is made at the first write.
        self._given = {id(item): (item, values.snapshot(item, table.fields)) for item in items}
        self.conflict: WriteConflict | None = None
        self.skipped: list[Row] = []
        self._has_written = False  # to any table
        self._locked_under: list[str] | None = None  # the savepoints that were open when an atomic handler locked
        self._checked_writes = 0  # how many writes are under way that have been checked already

    def has(self, instance: object) -> bool:
        return id(instance) in self._given

    @cached_property
    def rows(self) -> dict[int, Row]:
        """By the id() of each item."""
        found = {}
        for item, given in self._given.values():
            # From the snapshot, because a handler can clear the key of an instance before its first write.
            key = [column.exact(item) if column.annotation else given[column.attribute] for column in self._key]
            parts = [given[column.attribute] for column in self._key]
            found[id(item)] = Row(self.table, item, parts[0] if len(parts) == 1 else tuple(parts), key, given)
        return found

    @contextmanager
    def saving(self, rows: list[Row], names: Collection[str]) -> Iterator[dict[Row, set[str]]]:
        """Around saving these fields. Gives the rows to save, each with the fields that took a visitor's value."""
        with self._writing(rows):
            for row in rows:
                if row not in self.skipped and (why := row.why_not_save(names)):
                    if not self._policy.skips_conflicts:
                        raise self._conflict(row, why)
                    self.skipped.append(row)
            allowed = {row: row.adopt_edits() for row in rows if row not in self.skipped}
            yield allowed
            for row in () if self._policy.atomic else allowed:
                row.note_saved(names)

    @contextmanager
    def deleting(self, rows: list[Row]) -> Iterator[None]:
        """Around deleting these rows, which would undo an edit to any of their fields."""
        with self._writing(rows):
            for row in rows:
                if not row.deleted and (why := row.what_happened()):
                    raise self._conflict(row, why, "was not deleted")
            yield

    def __call__(self, execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        """An execute wrapper, for the writes that pass no hook: update(), raw SQL, and those to other tables."""
        if self._locked_under and statements.rolls_back_to(sql, self._locked_under):
            self._locked_under, self._has_written = None, False  # the row locks are released too
        if self._checked_writes or self._locked_under is not None or not statements.is_write(sql):
            return execute(sql, params, many, context)
        if self.table.is_named_in(sql):
            with self._writing(self._probably_among(params), lock=False):
                return execute(sql, params, many, context)
        self._before_first_write()
        return execute(sql, params, many, context)

    @property
    def _key(self) -> list[Any]:
        return self.table.keyset.key

    @contextmanager
    def _writing(self, rows: list[Row], *, lock: bool = True) -> Iterator[None]:
        """Bring the rows up to date before a write. Without the handler's transaction, a short one holds the lock."""
        if self.conflict:
            raise self.conflict
        on_own_thread = current.get() is self
        if self._policy.atomic and on_own_thread:
            self._lock_all()
            yield
            return
        self._checked_writes += on_own_thread
        try:
            with database.writing(self.table.alias) if lock else nullcontext():
                self._before_first_write()
                self._look_at(rows, lock=lock)
                yield
                stored = self._read(rows, lock=False)
                for row in rows:
                    row.note_own_write(stored.get(str(row.key)))
        finally:
            self._checked_writes -= on_own_thread

    def _lock_all(self) -> None:
        if self._locked_under is not None:
            return
        self._look_at(rows := list(self.rows.values()), lock=True)
        self._locked_under, self._has_written = compat.savepoints(connections[self.table.alias]), True
        for row in rows:
            if (row.left or self._policy.any_edit_conflicts) and (why := row.what_happened()):
                raise self._conflict(row, why)

    def _before_first_write(self) -> None:
        """The handler's own write to another table may take an item out of items(), so this is the last clear look."""
        if not self._has_written and self.table.is_joined:
            self._look_at(list(self.rows.values()), lock=False)
        self._has_written = True

    def _look_at(self, rows: list[Row], *, lock: bool) -> None:
        stored = self._read(rows, lock=lock)
        changed = {row: row.note_visitors_writes(stored.get(str(row.key))) for row in rows}
        if doubtful := [row for row in rows if self._may_have_left(row, changed[row])]:
            keys, latest = [row.key for row in doubtful], lock and any(changed.values())
            matching = self.table.among(self._matching, keys, latest=latest)
            for row in doubtful:
                row.left = str(row.key) not in matching

    def _may_have_left(self, row: Row, changed: set[str]) -> bool:
        if row.left or row.written:  # once the handler has written to a row, it may have taken it out itself
            return False
        if self.table.is_joined:
            return not self._has_written or bool(changed & self.table.filtered_fields)
        return bool(changed) or len(row.stored) < len(self.table.fields)

    def _read(self, rows: list[Row], *, lock: bool) -> dict[str, values.Values]:
        names = {name for row in rows for name in row.given}
        return self.table.read([row.key for row in rows], names, lock=lock)

    def _probably_among(self, params: Any) -> list[Row]:
        """The rows whose keys a statement mentions, or else all. This only spares reading a whole page each time."""
        mentioned = set(map(str, params)) if isinstance(params, list | tuple) else set()
        return [row for row in self.rows.values() if str(row.key[0]) in mentioned] or list(self.rows.values())

    def _conflict(self, row: Row, why: str, outcome: str = "was not saved") -> WriteConflict:
        message = f"The item {outcome}, because someone else {why} while the handler was running."
        if unsaved := row.unsaved():
            message += f" Unsaved values: {json.dumps(unsaved, default=str, ensure_ascii=False, skipkeys=True)}"
        self.conflict = WriteConflict(message)
        return self.conflict


@contextmanager
def protect(watch: Watch) -> Iterator[None]:
    """Around the handler's call. A conflict is raised from here even if the handler has caught it."""
    token = current.set(watch)
    active.add(watch)
    try:
        with connections[watch.table.alias].execute_wrapper(watch):
            yield
    except Exception:
        if not watch.conflict:
            raise
    finally:
        active.discard(watch)
        current.reset(token)
    if watch.conflict:
        raise watch.conflict
