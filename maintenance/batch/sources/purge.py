"""Deletes a purge's pages, and counts the rows that really left."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db.models import Model, Q, QuerySet
from django.db.models.deletion import Collector

from maintenance.batch.sources import locking
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Purge
from maintenance.rules.state import Place, Position


@dataclass(frozen=True)
class Span:
    """A page that is known by its bounds, with no row loaded."""

    ranges: list[QuerySet[Any]]
    size: int
    last: Position

    def __len__(self) -> int:
        return self.size


class Purger:
    def __init__(self, purge: Purge, source: QuerySetSource) -> None:
        self._purge, self._source = purge, source
        self._plain = type(purge).process_page is Purge.process_page

    def span(self, place: Place, size: int) -> Span | None:
        """The next page by its bounds. None for a lone row, and where a row's match depends on other rows."""
        rows, ordering = self._source.current(), self._source.ordering
        if size < 2 or not (self._plain and locking.is_one_table(rows)):
            return None
        ranges: list[QuerySet[Any]] = []
        count = 0
        for part in self._source.ranges(place, locking.unlocked(rows)):
            if edge := part.prefetch_related(None)[size - count - 1 : size - count].first():
                last = self._source.cursor(edge)
                return Span([*ranges, part.filter(ordering.up_to(last.exact))], size, last)
            if held := part.count():
                ranges.append(part)
                count += held
            if count >= size:  # rows came in between the two queries
                return None
        return Span(ranges, count, Position(place.end, place.end_exact)) if count > 1 else None

    def delete_span(self, span: Span) -> tuple[int, int]:
        """How many rows were deleted, and how many stayed although they were."""
        deleted, rows = 0, span.ranges[0]
        if type(rows).delete is QuerySet.delete and Collector(rows.db, origin=rows).can_fast_delete(rows):
            # With no cascade or signal it is one DELETE, which tests each row as it locks it.
            deleted = sum(part.delete()[0] for part in span.ranges)
            if deleted >= span.size:
                return deleted, 0
        locked = [row for part in span.ranges for row in locking.read(part, Q())]
        more, stayed = self.delete(locked, self._source.current())
        return deleted + more, stayed

    def delete(self, locked: Sequence[Any], rows: QuerySet[Any]) -> tuple[int, int]:
        """The same for locked items, which are among `rows`."""
        if not locked:
            return 0, 0
        ordering = self._source.ordering
        keys = [ordering.exact_key(item) for item in locked]  # deleting a row clears its key
        chosen = locking.unlocked(rows).filter(ordering.among(keys))
        if self._plain and len(ordering.key) == 1:
            counts = chosen.delete()
            if type(rows).delete is QuerySet.delete and counts[1].get(rows.model._meta.label) == len(keys):
                return len(keys), 0
        else:
            self._purge.process_page(locked)
        remaining = {str(ordering.exact_key(row)) for row in chosen.prefetch_related(None)}
        stayed = sum(str(key) in remaining for key in keys)
        # With Django's own delete(), a row that a handler of the site's leaves there was spared on purpose.
        soft = type(rows).delete is not QuerySet.delete or rows.model.delete is not Model.delete
        return len(keys) - stayed, stayed if self._plain or soft else 0
