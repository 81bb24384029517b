"""Pages through the rows that keep_newest(per=) deletes.

To rank the table for each page would take quadratic time, and so would a subquery for each row where no index helps.
So the table is ranked once, in a few stretches, into a plan. The plan only proposes rows. The transaction that deletes
ranks again, among just the page's rows and the newest rows of their groups. A row that has enough newer rows among
those has enough in the whole table, so a plan that visitors have outdated can spare a row but never doom one.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from operator import or_
from typing import Any

from django.db import connections
from django.db.models import Case, Count, Q, QuerySet, Value, When, Window

from maintenance import process
from maintenance.batch.deleting import sizes
from maintenance.batch.sources import estimate, locking
from maintenance.batch.sources.base import GONE, Handled, Handler
from maintenance.batch.sources.purge import PurgeSource
from maintenance.batch.sources.rankings import GroupPurge, each_once
from maintenance.models import FailedItem
from maintenance.rules.deletions import Deletions
from maintenance.rules.progress import Cursor, Position
from maintenance.store import vendors

# Without an index each stretch reads the whole table, so their number is fixed and their size grows with the table.
_STRETCHES, _SHORTEST_STRETCH = 8, 20_000
_SAMPLED_PLACES, _SAMPLED_PER_PLACE, _SAMPLING_SECONDS = 5, 60, 2.0
_MOST_KEYS = 5000  # About how many keys a statement may list.


@dataclass
class _Plan:
    """The surplus rows of one stretch, in order."""

    scope: tuple[Any, ...]  # The database, the subject and the bounds of the pass or range.
    edge: Position | None  # The stretch's last row, or None if it reaches the end.
    keys: list[Any] = field(default_factory=list)
    newest: list[list[Any]] = field(default_factory=list)  # For each key, the keys that its group keeps.
    resumes: dict[str, int] = field(default_factory=dict)  # For each place that the cursor may be at, the next index.


# The plan of each purge that is in the middle of a pass. Without it, every short run would rank a stretch again.
_plans: process.PerProcess[dict[type, _Plan]] = process.PerProcess(dict)


class NewestSource(PurgeSource):
    _batch: GroupPurge
    sorts_each_page = False

    def __init__(self, batch: GroupPurge) -> None:
        super().__init__(batch)
        self._ranking = batch.ranking
        self._plan: _Plan | None = None
        self._page_keys: set[Any] = set()  # The rows that `_given` can judge.
        self._page_among = Q()

    def begin(self, last: Cursor) -> Cursor | None:
        with self._unranked():
            return super().begin(last)

    def cut(self, cursor: Cursor, size: int) -> tuple[Position | None, int]:
        with self._unranked():
            return super().cut(cursor, size)

    def span(self, cursor: Cursor, size: int) -> None:
        return None

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        self._follow(cursor)
        if cursor.is_last_look:  # A backfill's last look goes by primary key, and finds few rows.
            self._page_keys = set()
            return super().page(cursor, size)
        scope = (self.alias, self._batch.run.subject, cursor._replace(after=None))
        plan = self._plan or (_plans.get().pop(type(self._batch), None) if cursor.after else None)
        if not plan or plan.scope != scope or (index := plan.resumes.get(str(cursor.after))) is None:
            plan, index = self._rank_stretch(scope, cursor), 0
        found: list[Any] = []
        while not found:
            if index < len(plan.keys):
                found, end = self._read_planned(plan, index, size)
                plan.resumes[str(cursor.after)], index = index, end
            elif plan.edge:
                self._batch.run.check_in()
                plan, index = self._rank_stretch(scope, cursor._replace(after=plan.edge)), 0
            else:
                _plans.get().pop(type(self._batch), None)
                return []
        self._plan = _plans.get()[type(self._batch)] = plan
        return found

    def handle(self, items: Any, handler: Handler, *, retry: bool) -> Handled:
        self.turn_to(items)
        return super().handle(items, handler, retry=retry)

    def turn_to(self, items: Sequence[Any]) -> None:
        keys = {item.pk for item in items}
        self._given = self._surplus(self._page_among if keys <= self._page_keys else self._in_groups_of(keys))

    def among(self, pks: Sequence[Any]) -> QuerySet[Any]:
        among = self._page_among if set(pks) <= self._page_keys else self._in_groups_of(pks)
        return locking.unlocked(self._surplus(among)).filter(pk__in=list(pks))

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        with self._unranked():
            rows = super().load(entries)
        self._given = self._surplus(self._in_groups_of([row.pk for row in rows if row is not GONE]))
        return super().load(entries)

    def items_left(self, cursor: Cursor) -> int | None:
        if (counted := estimate.count(self.ranges(cursor), vendors.of(self.alias))) is not None:
            return counted
        with suppress(sizes.TooMuch):
            return self._sample(cursor, sizes.Deadline(self.alias, _SAMPLING_SECONDS))[0]
        return None

    def preview(self, cursor: Cursor, seconds: float) -> Deletions:
        """If there is no time to rank the table, scale up from a sample of its rows."""
        deadline, found = sizes.Deadline(self.alias, seconds), super().preview(cursor, seconds / 3)
        if found.roots or found.blocked or not found.estimate:
            return found
        with suppress(sizes.TooMuch):
            left, keys = self._sample(cursor, deadline.part(0.8))
            with self._unranked(Q(pk__in=keys)):
                part = super().preview(cursor, seconds / 6)
            return _scaled(part, left / max(len(keys), 1))
        return found

    def matching(self, *, retry: bool) -> list[QuerySet[Any]]:
        return [self._given]

    @property
    def _since_long_ago(self) -> list[QuerySet[Any]]:
        return []  # The rule does not depend on run.last_success.

    def _delete(self, locked: list[Any], rows: QuerySet[Any], handler: Handler, *, together: bool = False) -> Handled:
        # MariaDB would scan and lock the whole table for a DELETE that ranks. The rows were ranked as they were locked.
        if connections[self.alias].vendor == "mysql":
            rows = self._candidates()
        return super()._delete(locked, rows, handler, together=together)

    def _refuse_repeated_keys(self, locked: list[Any], chosen: QuerySet[Any]) -> None:
        """The ranking selects rows by key, so a kept row with the key of a surplus row would seem to be surplus too."""
        super()._refuse_repeated_keys(locked, chosen.order_by().values(*sizes.key_columns(chosen.model)).distinct())

    def _rank_stretch(self, scope: tuple[Any, ...], cursor: Cursor) -> _Plan:
        """Plan the rows after the cursor. The earlier rows of the cursor's group are ranked too, as they are newer."""
        ranking, keyset = self._ranking, self.keyset
        later = reduce(or_, keyset.after(self._exact(cursor.after))) if cursor.after else Q()
        rest = self._candidates().filter(later, keyset.up_to(self._exact(cursor.end)))
        last = rest[self._stretch - 1 : self._stretch].first()
        plan = _Plan(scope, last and self.position(last))
        among = keyset.up_to(self._exact(plan.edge or cursor.end))
        if cursor.after:
            same_group = zip(keyset.columns[: len(ranking.groups)], self._exact(cursor.after), strict=False)
            among &= later | Q(*(column.equal(value) for column, value in same_group))
        ranked = ranking.ranked(self._batch.candidates().using(self.alias), among).annotate(
            _size=Window(Count("*"), partition_by=ranking.groups),
            _is_later=Case(When(later, then=1), default=0) if later else Value(1),
        )
        newest: list[Any] = []
        crowded = ranked.filter(_size__gt=ranking.kept).order_by(*ranking.groups, "_rank").prefetch_related(None)
        for rank, is_later, *parts in crowded.values_list("_rank", "_is_later", *sizes.key_columns(crowded.model)):
            key = tuple(parts) if len(parts) > 1 else parts[0]
            if rank == 1:
                newest = []
            if rank <= ranking.kept:
                newest.append(key)
            elif is_later:
                plan.keys.append(key)
                plan.newest.append(newest)
        return plan

    def _read_planned(self, plan: _Plan, start: int, size: int) -> tuple[list[Any], int]:
        """Return those of the plan's next rows that are still there, and the index after them."""
        newest: list[Any] = []
        indexes: dict[Any, int] = {}
        for index in range(start, min(start + size, len(plan.keys))):
            starts_group = index == start or plan.newest[index] is not plan.newest[index - 1]
            if indexes and len(indexes) + len(newest) * starts_group >= _MOST_KEYS:
                break
            newest += plan.newest[index] if starts_group else ()
            indexes[plan.keys[index]] = index
        rows = {row.pk: row for row in self._candidates().filter(pk__in=list(indexes)).order_by()}
        found = [rows[key] for key in indexes if key in rows]
        plan.resumes = {str(self.position(row)): indexes[row.pk] + 1 for row in found}
        self._page_keys = set(indexes)
        too_many = self._ranking.kept > _MOST_KEYS
        self._page_among = self._in_groups_of(indexes) if too_many else Q(pk__in=[*indexes, *newest])
        self._given = self._surplus(self._page_among)
        return found, start + len(indexes)

    def _sample(self, cursor: Cursor, deadline: sizes.Deadline) -> tuple[int, list[Any]]:
        """Estimate the surplus rows that are left, from the sizes of the groups of a few rows.

        Also return the keys of those of the few whose groups have a surplus.
        """
        total, by_key = deadline.read(self._table.count), self._table.order_by("pk").values_list("pk", flat=True)
        starts = {total * number // _SAMPLED_PLACES for number in range(_SAMPLED_PLACES)}
        keys: set[Any] = set()
        for at in starts:
            keys.update(deadline.read(partial(list, by_key[at : at + _SAMPLED_PER_PLACE])))
        named = {f"_group_{number}": each for number, each in enumerate(self._ranking.groups)}
        rows = each_once(self._batch.candidates().using(self.alias), self._in_groups_of(keys)).order_by()
        rows = rows.prefetch_related(None).annotate(**named)
        counted: list[Any] = deadline.read(partial(list, rows.values_list(*named).annotate(_size=Count("*"))))
        shares = {each[:-1]: 1 - self._ranking.kept / each[-1] for each in counted if each[-1] > self._ranking.kept}
        ahead = [part.values_list("pk", *named) for part in self.ranges(cursor, rows.filter(pk__in=list(keys)))]
        crowded = {row[0]: shares[row[1:]] for part in ahead for row in part if row[1:] in shares}
        return round(total * sum(crowded.values()) / max(len(keys), 1)), list(crowded)

    def _in_groups_of(self, keys: Any) -> Q:
        """Match the whole groups of these rows. With several fields, other whole groups may match too."""
        rows, among = list(self._candidates().filter(pk__in=list(keys)).order_by()), Q()
        for column in self._own_order.columns[: len(self._ranking.groups)]:
            values = list({str(value): value for value in map(column.exact, rows)}.values())
            known = column.among([value for value in values if value is not None])
            among &= known | column.equal(None) if None in values else known
        return among

    def _surplus(self, among: Q) -> QuerySet[Any]:
        return self._prepared(self._ranking.surplus(self._batch.candidates(), among))

    def _candidates(self) -> QuerySet[Any]:
        return locking.unlocked(self._prepared(self._batch.candidates())).prefetch_related(None)

    @cached_property
    def _stretch(self) -> int:
        return max(_SHORTEST_STRETCH, self._table.count() // _STRETCHES)

    @contextmanager
    def _unranked(self, among: Q | None = None) -> Iterator[None]:
        """Inside the block, the base class reads kept rows too. That is far quicker, and enough to find a bound."""
        before = self._given, self._rows
        self._given = self._rows = self.keyset.ordered(self._candidates().filter(among or Q()))
        try:
            yield
        finally:
            self._given, self._rows = before[0], self.keyset.ordered(before[1])


def _scaled(found: Deletions, by: float) -> Deletions:
    return replace(
        found,
        roots=round(found.roots * by),
        blocked=round(found.blocked * by),
        files=round(found.files * by),
        deletes={label: round(count * by) for label, count in found.deletes.items()},
        updates={label: round(count * by) for label, count in found.updates.items()},
        samples=[],  # The sampled rows are in crowded groups, but some of them are among those that are kept.
        estimate=True,
    )
