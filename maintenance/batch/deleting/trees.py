"""Deletes one row's dependants from the leaves up, a little in each transaction.

It takes a page of dependants, and has the Collector delete that page with everything below it. If that is too much, it
takes fewer. If even one dependant is too much, it steps down to that row and begins again there. So only the path from
the root is kept in memory, and nothing needs to be stored: after a crash, the rows that are left show where to go on.
"""

import math
import time
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from django.db.models import Model, ProtectedError, QuerySet, RestrictedError

from maintenance.batch.deleting import collecting, relations
from maintenance.batch.deleting.ancestors import roots_above
from maintenance.batch.deleting.collecting import LeadsBack, LimitedCollector, Row, TooDeep, TooLarge
from maintenance.batch.deleting.relations import Action, Relation, Tree

_FIRST_LIMIT = 4.0  # How long a row takes is unknown at first, so transactions start small and grow.
_LARGEST_LIMIT = 10_000.0
_MOST_KEYS = 20_000  # SQLite allows 32,766 parameters in a statement.
_ROUNDS = 3  # If new dependants have filled a row up this many times, the rest goes in one transaction.


@dataclass
class _Level:
    """A row on the path from the root."""

    model: type[Model]
    key: Any
    rows: list[Row]  # The row itself, and those of its multi-table parents.
    via: Relation | None  # How the row depends on the level above.
    pending: list[Relation]  # The relations that may still have dependants.
    passed_over: list[Any] = field(default_factory=list)  # Dependants along the first of those that must wait.
    last_page: list[Any] = field(default_factory=list)
    rounds: int = 1


class LargeTree:
    def __init__(self, tree: Tree, alias: str, root: Model, seconds: float) -> None:
        """`seconds` is how long a transaction should take."""
        self._tree, self._alias, self._root, self._seconds = tree, alias, root, seconds
        self._origin = relations.table(tree.root, alias).filter(pk=root.pk)
        self._limit = _FIRST_LIMIT if seconds < math.inf else collecting.SHORT_TRANSACTION
        self._fastest = math.inf
        self._work_per_row: dict[Relation, float] = {}
        self._path: list[_Level] = []
        self._on_path: Counter[Row] = Counter()  # A multi-table parent's row can belong to several levels.
        self._waiting: set[Row] = set()  # Rows that cascade back to the path. They go with the row that they reach.
        self._steps_down = 0  # How many more levels to descend before trying to delete again.
        self.work = 0.0  # What the last transaction did.

    def prune(self) -> bool:
        """Delete some more, and return whether the root has gone too. Call it in a transaction that locks the root."""
        self.work = 0.0
        self._refuse_protected_root()
        if not (self._path and self._path_holds()):
            self.start_over()
        began = time.monotonic()
        while self._path:
            level = self._path[-1]
            self._take_page(level) if level.pending else self._take_row(level)
            if self.work >= self._limit / 2 or time.monotonic() - began >= self._seconds / 2:
                break
        return not self._path

    def start_over(self) -> None:
        """Forget the way down, as is needed after a rollback."""
        self._path, self._on_path, self._waiting = [], Counter(), set()
        self._step_down(self._root, self._tree.root, None)

    def took(self, seconds: float) -> None:
        """Size the next transaction by the last one. If even the smallest is slow, twice its time is allowed."""
        if self._seconds < math.inf and self.work:
            self._fastest = min(self._fastest, seconds)
            allowed = max(self._seconds, 2 * self._fastest)
            fitting = self._limit * allowed / seconds if seconds > allowed else self.work * allowed / seconds
            wanted = fitting if seconds > allowed else max(fitting, self._limit)
            self._limit = max(min(wanted, 2 * self._limit, _LARGEST_LIMIT), _FIRST_LIMIT)

    def _take_page(self, level: _Level) -> None:
        relation = level.pending[0]
        rows = relation.dependants_of([level.key], self._alias)
        if level.passed_over:
            rows = rows.exclude(pk__in=level.passed_over)
        needs_no_loading = relation.in_database or self._collector(self._limit).can_fast_delete(rows)
        is_leaf = not relations.of(relation.model, in_database=True)
        if relation.action is Action.SET:
            self._take_unloaded(level, rows, collecting.UPDATED)
        elif relation.action is Action.DELETE and needs_no_loading and is_leaf:
            self._take_unloaded(level, rows, collecting.UNLOADED)
        else:
            self._take_loaded(level, rows)

    def _take_unloaded(self, level: _Level, rows: QuerySet[Any], cost: float) -> None:
        """Update a page of dependants, or delete a page of those that have none of their own."""
        relation, size = level.pending[0], min(math.ceil(self._room / cost), _MOST_KEYS)
        keys = list(rows.values_list("pk", flat=True)[:size])
        if keys:
            page, collector = _among(rows, keys), self._collector(math.inf)
            if relation.action is Action.DELETE:
                collector.fast_deletes.append(page)
            elif relation.in_database:
                is_null = relation.field.remote_field.on_delete.operation == "SET NULL"
                collector.add_field_update(relation.field, None if is_null else relation.field.db_default, page)
            else:
                relation.field.remote_field.on_delete(collector, relation.field, page, self._alias)
            collector.delete()
        self._page_done(level, keys, len(keys) * cost, full=len(keys) == size)

    def _take_loaded(self, level: _Level, rows: QuerySet[Any]) -> None:
        """Delete a page of dependants with all of theirs, or step down to one that has too many."""
        relation, model = level.pending[0], relations.concrete(level.pending[0].model)
        known = self._work_per_row.get(relation)
        size = 1 if self._steps_down or not known else max(int(self._room / known), 1)
        found = list(collecting.locked(_with_needed_fields(rows))[:size])
        rows_found = [(model, row.pk) for row in found]
        if must_wait := [each[1] for each in rows_found if each in self._on_path or each in self._waiting]:
            level.passed_over += must_wait
            return
        if found and relation.action is Action.RESTRICT:
            self._refuse_strangers(found)
        if not found:
            self._page_done(level, [], 0.0, full=False)
        elif self._steps_down:
            self._steps_down -= 1
            self._step_down(found[0], relation.model, relation)
        else:
            keys = [row.pk for row in found]
            try:
                work = self._delete(found, 1.5 * self._limit, in_database=relation.in_database)
            except TooLarge as error:
                self._work_per_row[relation] = 4 * self._room / len(found) if len(found) > 1 else self._limit
                if len(found) == 1:
                    self._steps_down = collecting.DEEPEST if isinstance(error, TooDeep) else 0
                    self._step_down(found[0], relation.model, relation)
            else:
                # Pages grow gradually, because the next rows may have more dependants than these had.
                self._work_per_row[relation] = max(work / len(found), min(known or work, self._room) / 4)
                self._page_done(level, keys, work, full=len(found) == size)

    def _page_done(self, level: _Level, keys: list[Any], work: float, *, full: bool) -> None:
        """A page that comes twice is not leaving, as when SET_DEFAULT points it at the very row that is deleted."""
        self.work += work
        if full and keys != level.last_page:
            level.last_page = keys
        else:
            level.pending, level.passed_over, level.last_page = level.pending[1:], [], []

    def _take_row(self, level: _Level) -> None:
        """Delete the row at the end of the path, with any dependants that have arrived or had to wait for it."""
        self._path.pop()
        self._on_path.subtract(level.rows)
        for row in level.rows:
            if not self._on_path[row]:
                del self._on_path[row]
        self._steps_down = 0
        found = list(collecting.locked(relations.table(level.model, self._alias).filter(pk=level.key)))
        limit = self._limit + len(self._waiting) if level.rounds < _ROUNDS else math.inf
        try:
            self.work += self._delete(found, limit, in_database=bool(level.via and level.via.in_database))
        except LeadsBack:
            self._waiting.add(level.rows[0])
        except TooLarge:
            self._step_down(found[0], level.model, level.via).rounds = level.rounds + 1

    def _delete(self, rows: list[Model], limit: float, *, in_database: bool) -> float:
        """Delete these rows of one model with all their dependants, and return how much work that was."""
        collector = self._collector(limit)
        if in_database and rows:  # The database would have sent no signal for them, and followed only its own keys.
            collector.charge(len(rows))
            keys = [row.pk for row in rows]
            collector.fast_deletes.append(relations.table(type(rows[0]), self._alias).filter(pk__in=keys))
            rows = []
        while True:
            try:
                collector.collect(rows)
                break
            except RestrictedError as error:
                # One delete of the whole tree would take these rows too, so they go now.
                restricting = list(error.restricted_objects)
                rows = [row for row in restricting if type(row) is type(restricting[0])]
                if {*rows} <= {*collector.data.get(type(rows[0]), ())}:
                    raise
                self._refuse_strangers(rows)
        collector.delete()
        return collector.work

    def _step_down(self, row: Model, model: type[Model], via: Relation | None) -> _Level:
        in_database = bool(via and via.in_database)
        tables = [relations.concrete(model), *([] if in_database else relations.parents(model))]
        rows = [(each, getattr(row, each._meta.pk.attname)) for each in tables]
        followed = relations.of(model, in_database=True) if in_database else self._tree.models[model]
        # References are changed last, because the rows that hold them may turn out to be deleted.
        order = (Action.DELETE, Action.RESTRICT, Action.SET)
        pending = [each for action in order for each in followed if each.action is action]
        self._path.append(level := _Level(model, row.pk, rows, via, pending))
        self._on_path.update(rows)
        return level

    def _path_holds(self) -> bool:
        """Lock the rows on the path, and return whether a visitor has moved none of them out of the tree."""
        for relation, group in groupby(pairwise(self._path), key=lambda pair: pair[1].via):
            assert relation
            for pairs in relations.chunks(group):
                rows = relation.dependants_of([above.key for above, _ in pairs], self._alias)
                rows = collecting.locked(rows.filter(pk__in=[level.key for _, level in pairs]))
                keys = list(rows.values_list("pk", flat=True))
                if len(keys) < len(pairs):
                    return False
                if relation.action is Action.RESTRICT and not self._belong(relation.model, keys):
                    return False
        return True

    def _refuse_protected_root(self) -> None:
        """The whole tree was searched before the first delete. A new reference to the root itself is cheap to see."""
        for relation in self._tree.models[self._tree.root]:
            if relation.action is Action.PROTECT and (found := list(relation.dependants(self._origin)[:1])):
                raise ProtectedError(f"It is protected through {relation.label}.", set(found))

    def _refuse_strangers(self, rows: list[Model]) -> None:
        if not self._belong(type(rows[0]), [row.pk for row in rows]):
            raise RestrictedError("It is restricted by rows that would not be deleted with it.", set(rows))

    def _belong(self, model: type[Model], keys: list[Any]) -> bool:
        return all(self._root.pk in roots for roots in roots_above(self._tree, self._alias, model, keys).values())

    def _collector(self, limit: float) -> LimitedCollector:
        return LimitedCollector(self._alias, self._origin, limit, self._on_path)

    @property
    def _room(self) -> float:
        return max(self._limit - self.work, 1.0)


def _with_needed_fields(rows: QuerySet[Any]) -> QuerySet[Any]:
    """Like the Collector, load only the fields that others refer to, unless a receiver will see the rows."""
    model = rows.model
    if relations.has_receivers(model) or relations.parents(model) or rows.query.select_related:
        return rows
    keys = [each.field for each in relations.of(model) if not each.is_generic]
    return rows.only("pk", *{target.name for key in keys for target in key.foreign_related_fields})


def _among(rows: QuerySet[Any], keys: list[Any]) -> QuerySet[Any]:
    """Select the rows with these keys. A range is much faster than a list, and is used if it can hold few others."""
    if isinstance(keys[0], int) and max(keys) - min(keys) < 2 * len(keys):
        return rows.filter(pk__gte=min(keys), pk__lte=max(keys))
    return rows.filter(pk__in=keys)
