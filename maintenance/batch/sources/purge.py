"""A purge's rows, which are tested again as they are deleted, and counted only if they really leave."""

from functools import cached_property
from typing import Any

from django.db.models import Model, Q, QuerySet, Subquery
from django.db.models.deletion import Collector

from maintenance.batch.deleting import relations
from maintenance.batch.sources import locking
from maintenance.batch.sources.base import Handled, Handler, Span
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Purge
from maintenance.declare.refusals import undecided_delete
from maintenance.rules.progress import Cursor

_SLOW_TO_SORT = 1000  # To skip this many rows, it pays to try a query that needs no sorting first.


class PurgeSource(QuerySetSource):
    deletes = True
    _batch: Purge

    @property
    def _has_default_handler(self) -> bool:
        return type(self._batch).process_page is Purge.process_page

    @cached_property
    def tree(self) -> relations.Tree:
        return relations.Tree(self._given.model)

    @property
    def refusal(self) -> str:
        """Why nothing may be deleted until the purge sets `call_delete`. Empty if it need not."""
        return undecided_delete(self._given, self._batch.call_delete) if self._has_default_handler else ""

    @property
    def why_one_transaction(self) -> str:
        """A sentence that says why each row goes in one transaction with all its dependants. Empty if it need not."""
        if not self.tree.relations:
            return ""
        return self._sites_own_delete or self.tree.why_one_transaction

    @property
    def _sites_own_delete(self) -> str:
        """A sentence that names the site's code which does the deleting. Empty if Django does it."""
        label = self._given.model._meta.label
        if not self._has_default_handler:
            return "The purge has its own process_page(), which may need the dependants or spare the row."
        if self._batch.call_delete:
            return f"The purge calls {label}.delete(), which may need the dependants or refuse the delete."
        if type(self._given).delete is not QuerySet.delete:
            return f"The QuerySet of {label} has its own delete(), which may need the dependants or spare the row."
        return ""

    def page(self, cursor: Cursor, size: int) -> list[Any]:
        self._call_items_again()
        return super().page(cursor, size)

    def span(self, cursor: Cursor, size: int) -> Span | None:
        """Return None for a single row, and where other rows decide whether a row matches. Those have to be loaded."""
        if size < 2 or not self._has_default_handler or not locking.is_one_table(rows := self._call_items_again()):
            return None
        ranges: list[QuerySet[Any]] = []
        count = 0
        parts = self.ranges(cursor, locking.unlocked(rows))
        for part in parts:
            # The earlier parts hold the cursor's ties, which are mostly few or none.
            if part is not parts[-1] and not part.exists():
                continue
            if edge := self._row_at(part.prefetch_related(None), size - count - 1):
                self._require_advance(cursor.after, [edge])
                last = self.position(edge)
                return Span([*ranges, part.filter(self.keyset.up_to(last.exact))], size, last)
            if held := part.count():
                ranges.append(part)
                count += held
            if count >= size:  # Rows were added between the two queries.
                return None
        return Span(ranges, count, cursor.end) if count > 1 and cursor.end else None

    def handle(self, items: Any, handler: Handler, *, retry: bool) -> Handled:
        if not isinstance(items, Span):
            return self._delete(*self._lock(items, retry), handler)
        deleted, rows = 0, items.ranges[0]
        if type(rows).delete is QuerySet.delete and Collector(rows.db, origin=rows).can_fast_delete(rows):
            # With no cascade or signal it is one DELETE, which tests each row as it locks it.
            deleted = sum(part.delete()[0] for part in items.ranges)
            if deleted >= items.size:
                return Handled(deleted)
        locked = [row for part in items.ranges for row in locking.read(part, Q())]
        more, stayed = self._delete(locked, self._given, handler)
        return Handled(deleted + more, stayed)

    def _row_at(self, rows: QuerySet[Any], index: int) -> Any:
        """The row at that index, or None."""
        first, *others = self.keyset.columns
        if index >= _SLOW_TO_SORT and others and first.attribute:
            # The first column's index can skip rows without reading or sorting them. Only a tie needs the full sort.
            value = rows.order_by(rows.query.order_by[0]).values(first.attribute)[index : index + 1]
            if len(found := rows.filter(**{first.attribute: Subquery(value)})[:2]) == 1:
                return found[0]
        return rows[index : index + 1].first()

    def _call_items_again(self) -> QuerySet[Any]:
        """Call items() for each page, because deleting cannot be undone.

        This is outside the page's transaction, where a query in items() would fix a snapshot before the lock is taken.
        """
        self._given = self._prepared(self._batch.items())
        return self._given

    def _delete(self, locked: list[Any], rows: QuerySet[Any], handler: Handler) -> Handled:
        if not locked:
            return Handled(0)
        keys = [self.keyset.exact_key(item) for item in locked]  # Deleting a row clears its key.
        chosen = locking.unlocked(rows).filter(self.keyset.among(keys))
        djangos_delete = type(rows).delete is QuerySet.delete
        composite = len(self.keyset.key) > 1
        if composite and djangos_delete and self._has_default_handler:
            # Select by key alone. On MySQL, Django cannot delete composite keys under a subquery of their own table.
            chosen = QuerySet(rows.model, using=rows.db).filter(pk__in=[item.pk for item in locked])
        if not self._has_default_handler or (composite and not djangos_delete):
            handler(locked)
        elif (counts := chosen.delete()) and djangos_delete and counts[1].get(rows.model._meta.label) == len(keys):
            return Handled(len(keys))
        remaining = {str(self.keyset.exact_key(row)) for row in chosen.prefetch_related(None)}
        stayed = sum(str(key) in remaining for key in keys)
        # With Django's own delete(), a row that the site's own handler leaves there was spared on purpose.
        spared = not self._has_default_handler and djangos_delete and rows.model.delete is Model.delete
        return Handled(len(keys) - stayed, 0 if spared else stayed)
