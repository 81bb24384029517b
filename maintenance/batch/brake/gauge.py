"""Measures the rest of a pass. Each figure is counted only when it is asked for, and then only once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from maintenance.batch.deleting import relations, sizes
from maintenance.batch.sources.base import Source
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules.deletions import Deletions
from maintenance.rules.progress import Cursor
from maintenance.store import schemas

_COUNT_SECONDS, _PREVIEW_SECONDS = 1.0, 3.0


class Gauge:
    def __init__(self, source: Source, cursors: Sequence[Cursor]) -> None:
        """A pass that workers share can have a cursor for each range that is left. A purge must give only one."""
        self.source, self._cursors = source, cursors
        self._rows = source.matching(retry=False)[0] if isinstance(source, QuerySetSource) else None

    @cached_property
    def left(self) -> int | None:
        """The items that are left, including protected rows. This is the one count that an ordinary pass pays."""
        source, counts = self.source, [self.source.items_left(cursor) for cursor in self._cursors]
        if None not in counts:
            return sum(filter(None, counts))
        if found := self.deletions:
            return found.roots + found.blocked or (None if found.estimate else 0)
        if isinstance(source, QuerySetSource):
            parts = [part for cursor in self._cursors for part in source.ranges(cursor)]
            return sizes.size(parts, self._deadline()).rows
        return None

    @cached_property
    def deletions(self) -> Deletions | None:
        return self.source.preview(self._cursors[0], _PREVIEW_SECONDS) if self.source.deletes else None

    @property
    def to_handle(self) -> int | None:
        """The items that are left, without the protected rows."""
        found = self.deletions
        return found.roots if found and (found.roots or found.blocked or not found.estimate) else self.left

    @cached_property
    def table(self) -> int | None:
        """The present size of the table, or of whatever else the items are taken from."""
        if self._rows is None:
            return self.deletions.table if self.deletions else None
        return sizes.size([sizes.whole_table(self._rows)], self._deadline()).rows

    def table_has(self, rows: int) -> bool:
        """Whether the table is known to have that many rows. It reads no more than those, however large it is."""
        if self._rows is None:
            return False
        with suppress(sizes.TooMuch):
            return rows <= 0 or self._deadline().read(sizes.whole_table(self._rows).order_by()[rows - 1 :].exists)
        return False

    @property
    def table_name(self) -> str:
        """Tells the tables of two tenants or databases apart. It is empty if the items come from no table."""
        schema = next((each.name for each in schemas.current() if each.alias == self.source.alias), "")
        return "" if self._rows is None else f"{self.source.alias} {schema} {self.source.model}"

    @property
    def has_dependants(self) -> bool:
        return bool(self._tree and (self._tree.with_action(relations.Action.DELETE, relations.Action.CUSTOM)))

    @property
    def has_dependants_in_own_table(self) -> bool:
        return bool(self._tree and self._tree.leads_back)

    @cached_property
    def _tree(self) -> relations.Tree | None:
        return relations.Tree(self._rows.model) if self._rows is not None and self.source.deletes else None

    def _deadline(self) -> sizes.Deadline:
        return sizes.Deadline(self.source.alias, _COUNT_SECONDS)
