"""Follows one call of a handler, and decides at each write to its items whether that would undo a visitor's."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from django.db import connections, transaction
from django.db.models import QuerySet

from maintenance import compat
from maintenance.batch.protection import locks, values
from maintenance.batch.protection.row import Row
from maintenance.batch.protection.table import Table
from maintenance.models import FailedItem
from maintenance.store import database, ledger, statements, vendors

current: "ContextVar[Watch | None]" = ContextVar("watch", default=None)
active: "set[Watch]" = set()  # in every thread, since a handler may save its items from threads of its own

T = TypeVar("T")
# For the id() of each instance that may be saved: the fields in which it has taken a visitor's value.
Adopted = dict[int, set[str]]


class WriteConflict(ledger.ItemFault):
    """A visitor wrote to an item while its handler ran, and the handler's write would have undone that."""

    cause = FailedItem.Cause.CONFLICT


@dataclass(frozen=True, kw_only=True)
class Policy:
    atomic: bool  # the handler runs in one transaction, so a lock that is taken once lasts to its end
    any_edit_conflicts: bool = False  # for a page that can be rolled back and done again
    skips_conflicts: bool = False  # for a page that cannot: its other items go on, and only these are done again
    repeats: bool = True  # the call is made again if it fails at a locked row, which an on_commit callback is not


class Watch:
    def __init__(self, table: Table, items: Sequence[Any], matching: Sequence[QuerySet[Any]], policy: Policy) -> None:
        """An item is still in items() for as long as one of the QuerySets in `matching` has it."""
        self.table, self._matching, self._policy = table, matching, policy
        # Most handlers of large pages only read, so the rest of each Row is made at the first write.
        self._items, self._snapshots = [*items], values.snapshots(items, table.fields)
        self.conflict: WriteConflict | None = None
        self.skipped: list[Row] = []
        self.handler_locks = False  # whether the handler has called select_for_update() on the items' model
        self._untouched = False
        self._has_written = False  # to any table
        self._locked_under: list[str] | None = None  # the savepoints that were open when an atomic handler locked
        self._checked_writes = 0  # how many writes are under way that have been checked already
        self._held: set[Row] = set()  # the rows that are locked in a transaction that the handler has opened

    def has(self, instance: object) -> bool:
        return id(instance) in self._ids

    @cached_property
    def _ids(self) -> set[int]:
        return {*map(id, self._items)}

    @cached_property
    def rows(self) -> dict[int, Row]:
        """By the id() of each item."""
        found = {}
        for item, snapshot in zip(self._items, self._snapshots, strict=True):
            given = {name: value for name, value in snapshot.items() if name in self.table.fields}
            # From the snapshot, because a handler can clear the key of an instance before its first write.
            key = [column.exact(item) if column.annotation else given[column.attribute] for column in self._key]
            parts = [given[column.attribute] for column in self._key]
            found[id(item)] = Row(self.table, item, parts[0] if len(parts) == 1 else tuple(parts), key, given)
        return found

    @cached_property
    def _by_pk(self) -> dict[Any, Row]:
        return {row.pk: row for row in self.rows.values()}

    def row_of(self, instance: Any) -> Row | None:
        """Find the item whose row this instance would write. One that has been given a new key is another row."""
        if self.has(instance):
            return row if (row := self.rows[id(instance)]).pk == instance.pk else None
        # An instance that the handler has read under its own lock is as fresh as can be.
        if current.get() is self and not self.handler_locks and self.table.shares_rows_with(type(instance)):
            return self._by_pk.get(instance.pk)
        return None

    def save(self, saves: list[tuple[Row, Any]], names: Collection[str], write: Callable[[Adopted], T]) -> T:
        """Save these fields of each instance, by calling `write` with those that may go ahead."""
        if self._is_all_clear():
            return write({id(instance): set() for _, instance in saves})
        with self._writing([row for row, _ in saves]):
            allowed: Adopted = {}
            for row, instance in saves:
                held = row.as_held_by(instance)
                if row not in self.skipped and (why := held.why_not_save(names, may_repeat=self._policy.atomic)):
                    if not self._policy.skips_conflicts:
                        raise self._conflict(held, why)
                    self.skipped.append(row)
                if row not in self.skipped:
                    allowed[id(instance)] = held.adopt_edits()
            result = write(allowed)
            for row, instance in saves:
                if instance is row.item and id(instance) in allowed:
                    row.note_saved(names)
        return result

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
        if self._checked_writes or self._is_all_clear() or not statements.is_write(sql):
            return execute(sql, params, many, context)
        if not self.table.is_named_in(sql):
            self._before_first_write()
            return execute(sql, params, many, context)
        mentioned = set(map(str, params)) if isinstance(params, list | tuple) else set()
        rows = [row for row in self.rows.values() if str(row.key[0]) in mentioned]
        with self._writing(rows, lock=False):
            for row in () if self.handler_locks else rows:
                edited = [name for name in row.edited.keys() - self.table.timestamps if name in row.stored]
                undone = [name for name in edited if self.table.is_overwritten_by(sql, name)]
                if undone := [name for name in undone if str(row.stored[name]) not in mentioned]:
                    raise self._conflict(row, f"changed its {', '.join(sorted(undone))}", "was not updated")
            return execute(sql, params, many, context)

    def outlast_transaction(self) -> None:
        """Prepare for writes after the commit, each of which needs a lock of its own. Call it before the commit."""
        if self._locked_under is not None:
            stored = self._read(rows := list(self.rows.values()), lock=False)
            for row in rows:
                row.note_own_write(stored.get(str(row.key)))
                row.note_saved(
                    [name for name, value in row.unsaved().items() if values.same(value, row.stored.get(name))]
                )
        self._policy, self._locked_under = Policy(atomic=False, repeats=False), None

    def _is_all_clear(self) -> bool:
        """Whether this thread holds the lock on every row and no visitor had touched any, as in nearly every call."""
        return self._locked_under is not None and self._untouched and current.get() is self

    @property
    def _key(self) -> list[Any]:
        return self.table.keyset.key

    @contextmanager
    def _writing(self, rows: list[Row], *, lock: bool = True) -> Iterator[None]:
        """Bring the rows up to date before a write. Without the handler's transaction, a short one holds the lock."""
        if self.conflict:
            raise self.conflict
        on_own_thread = current.get() is self
        self._checked_writes += on_own_thread
        try:
            if self._policy.atomic and on_own_thread:
                self._lock_all()
                yield
                return
            with self._short_transaction(rows, lock=lock):
                rows = rows or list(self.rows.values())  # A statement that names no item's key may write to any.
                self._before_first_write()
                self._look_at(rows, lock=lock)
                yield
                stored = self._read(rows, lock=False)
                for row in rows:
                    row.note_own_write(stored.get(str(row.key)))
        finally:
            self._checked_writes -= on_own_thread

    def _short_transaction(self, rows: list[Row], *, lock: bool) -> AbstractContextManager[object]:
        """A write may wait for a row only while it holds no other item, since a visitor may be waiting for that."""
        alias, held, repeats = self.table.alias, set(rows), self._policy.repeats
        if repeats and compat.in_own_transaction(connections[alias]):
            self._held |= held
            held = self._held
            transaction.on_commit(held.clear, using=alias)
        if rows and len(held) > 1 and not vendors.of(alias).one_writer:
            return locks.all_at_once(alias, partial(self._lock_or_fail, rows), may_fail=repeats)
        return database.writing(alias) if lock else nullcontext()

    def _lock_or_fail(self, rows: list[Row]) -> None:
        with self._own_reads():
            self.table.lock_or_fail([row.key for row in rows], {name for row in rows for name in row.given})

    def _lock_all(self) -> None:
        if self._locked_under is not None:
            return
        self._look_at(rows := list(self.rows.values()), lock=True)
        self._locked_under, self._has_written = compat.savepoints(connections[self.table.alias]), True
        self._untouched = not any(row.left or row.edited for row in rows)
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
            with self._own_reads():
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
        with self._own_reads():
            return self.table.read([row.key for row in rows], names, lock=lock)

    @contextmanager
    def _own_reads(self) -> Iterator[None]:
        """Our own select_for_update() passes the same hook as the handler's, and must not be taken for it."""
        handler_locks = self.handler_locks
        try:
            yield
        finally:
            self.handler_locks = handler_locks

    def _conflict(self, row: Row, why: str, outcome: str = "was not saved") -> WriteConflict:
        message = f"The item {outcome}, because someone else {why} while the handler was running."
        if unsaved := row.unsaved():
            message += f" Unsaved values: {json.dumps(unsaved, default=str, ensure_ascii=False, skipkeys=True)}"
        self.conflict = WriteConflict(message)
        return self.conflict


@contextmanager
def protect(watch: Watch) -> Iterator[None]:
    """Around the handler's call. A conflict is raised from here even if the handler has caught it."""
    connection, token = connections[watch.table.alias], current.set(watch)
    earlier_callbacks, watch.conflict = compat.callback_count(connection), None
    active.add(watch)
    try:
        with compat.wrapped(connection, watch):
            yield
    except Exception:
        if not watch.conflict:
            raise
    finally:
        active.discard(watch)
        current.reset(token)
    if watch.conflict:
        raise watch.conflict
    # An on_commit callback runs after the row locks are gone, and may save the item too.
    if callbacks := compat.take_callbacks(connection, earlier_callbacks):
        watch.outlast_transaction()
        for callback in callbacks:
            transaction.on_commit(partial(_call_protected, watch, callback), using=connection.alias)


def _call_protected(watch: Watch, callback: Callable[[], object]) -> None:
    with protect(watch):
        callback()
