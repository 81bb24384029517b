"""A purge's rows, which are tested again as they are deleted, and counted only if they really leave."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet, Subquery
from django.db.models.deletion import Collector

from maintenance.batch.deleting import collecting, counting, fingerprints, recording, relations
from maintenance.batch.deleting.collecting import LimitedCollector
from maintenance.batch.deleting.relations import Action
from maintenance.batch.sources import locking
from maintenance.batch.sources.base import GONE, Handled, Handler, ItemLeft, Span
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Purge
from maintenance.declare.refusals import undecided_delete
from maintenance.models import FailedItem
from maintenance.rules.deletions import Deletions
from maintenance.rules.progress import Cursor, Position
from maintenance.run.endings import RunFailed
from maintenance.store.ledger import Ref

_SLOW_TO_SORT = 1000  # To skip this many rows, it pays to try a query that needs no sorting first.


class RepeatedKey(RunFailed):
    """The table's declared primary key is not unique. That is no item's fault."""


class PurgeSource(QuerySetSource):
    deletes = True
    _batch: Purge
    work = 0.0  # How much the dependants of the last page added to its transaction, as collecting.py measures it.
    partly_deleted: Callable[[], list[Ref]] = list  # A run replaces this with a function that reads the stored ones.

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
    def obstacles_are_known(self) -> bool:
        """Whether the relations alone say which rows are protected, and some may be."""
        tree = self.tree
        guarded = tree.with_action(Action.PROTECT, Action.RESTRICT)
        return bool(guarded) and not (self._sites_own_delete or tree.with_action(Action.CUSTOM))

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
        if size < 2 or not self._has_default_handler or self.obstacles_are_known:
            return None
        if not locking.is_one_table(rows := self._call_items_again()):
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

    def preview(self, cursor: Cursor, seconds: float) -> Deletions:
        files, own_delete = self._batch.delete_files, self._sites_own_delete
        return counting.count(self.ranges(cursor), seconds=seconds, files=files, own_delete=own_delete)

    def handle(self, items: Any, handler: Handler, *, retry: bool) -> Handled:
        """Raises TooLarge if the rows have too many dependants for one transaction, and could go in several."""
        if not isinstance(items, Span):
            return self._delete(*self._lock(items, retry), handler)
        deleted, rows = 0, items.ranges[0]
        if not self._sites_own_delete and not self.tree.relations and Collector(rows.db).can_fast_delete(rows):
            # With no cascade or signal it is one DELETE, which tests each row as it locks it.
            deleted = sum(part.delete()[0] for part in items.ranges)
            if deleted >= items.size:
                return Handled(deleted, unseen=not self._batch.delete_files)
        locked = [row for part in items.ranges for row in locking.read(part, Q())]
        rest = self._delete(locked, self._given, handler)
        return Handled(deleted + rest.done, rest.stayed)

    def delete_rows(self, items: list[Any], handler: Handler, *, retry: bool, together: bool) -> Handled:
        """Delete those of these rows that still match. With `together`, they go at once, however many dependants."""
        try:
            locked, rows = self._lock(items, retry)
        except ItemLeft:
            return Handled(0)
        return self._delete(locked, rows, handler, together=together)

    # Rows that are not in the present page

    def among(self, keys: list[Any]) -> QuerySet[Any]:
        """Return the items that have these primary keys."""
        return locking.unlocked(self._given).filter(pk__in=keys)

    def keys_among(self, keys: list[Any]) -> set[Any]:
        return set(self.among(keys).prefetch_related(None).order_by().values_list("pk", flat=True))

    def turn_to(self, items: list[Any]) -> None:
        """Called before items are locked that page() did not return."""

    def still_matches(self, item: Any, *, retry: bool) -> bool:
        return any(rows.filter(pk=item.pk).exists() for rows in map(locking.unlocked, self.matching(retry=retry)))

    @contextmanager
    def counting_others(self, page: list[Any]) -> Iterator[list[int]]:
        """Count the other items that deleting this page takes along. The sum of the list is their number."""
        counts: list[int] = []
        model, own = relations.concrete(self._given.model), {item.pk for item in page}

        def count(collector: Any, delete: Callable[[], recording.Deleted]) -> recording.Deleted:
            keys = recording.deleted_by_database(collector).get(model) or recording.collected_keys(collector, model)
            found = sum(len(self.keys_among(chunk)) for chunk in relations.chunks(keys - own))
            deleted = delete()
            counts.append(found)
            return deleted

        with recording.around_deletes(count) if self.tree.leads_back else nullcontext():
            yield counts

    # Partly deleted rows, which may have left items()

    def load(self, entries: Sequence[FailedItem]) -> list[Any]:
        items = super().load(entries)
        if any(item is GONE for item in items) and self.tree.relations:
            rows = {ref.digest: self.row_of(ref) for ref in self.partly_deleted()}
            return [(rows.get(e.digest) or GONE) if i is GONE else i for e, i in zip(entries, items, strict=True)]
        return items

    def row_of(self, ref: Ref) -> Any:
        """Return the row, whether or not it is in items(). Return None if there is none."""
        with suppress(ValidationError, ValueError, TypeError):  # A key that no longer fits the model is no row's.
            if ref.model == self.model:
                return self._by_text([json.loads(ref.payload)]).first()
        return None

    def ref_of(self, item: Any) -> Ref:
        return self.refs([self.key_position(item)])[0]

    def key_position(self, item: Any) -> Position:
        """Return a position that has only the key, because a row from outside items() lacks its annotations."""
        columns, key = self.keyset.columns, self.keyset.key
        texts = [column.text(item) if column in key else "" for column in columns]
        return Position(texts, [column.exact(item) if column in key else None for column in columns])

    def fingerprinting(self, item: Any) -> Callable[[], str | None]:
        """Return a function that locks the item's row, and takes a digest of the values that make it match."""
        rows = locking.unlocked(self._given)
        # A filter on one table may have been computed in Python, from any column.
        own = {field.column for field in rows.model._meta.concrete_fields}
        columns = own if locking.is_one_table(rows) else fingerprints.columns_read_by(rows)
        return partial(fingerprints.lock_and_take, QuerySet(rows.model, using=self.alias).filter(pk=item.pk), columns)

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

    def _prepared(self, rows: QuerySet[Any]) -> QuerySet[Any]:
        # A deferred field cannot be read once its row has gone, which is when a post_delete receiver reads it.
        needs_fields = self._batch.call_delete or relations.has_receivers(rows.model)
        return super()._prepared(rows.defer(None) if needs_fields else rows)

    def _delete(self, locked: list[Any], rows: QuerySet[Any], handler: Handler, *, together: bool = False) -> Handled:
        if not locked:
            return Handled(0)
        keys = [self.keyset.exact_key(item) for item in locked]  # Deleting a row clears its key.
        chosen = locking.unlocked(rows).filter(self.keyset.among(keys))
        self._refuse_repeated_keys(locked, chosen)
        composite = len(self.keyset.key) > 1
        if composite and not self._sites_own_delete:
            # Select by key alone. On MySQL, Django cannot delete composite keys under a subquery of their own table.
            chosen = QuerySet(rows.model, using=rows.db).filter(pk__in=[item.pk for item in locked])
        djangos_delete, counts = type(rows).delete is QuerySet.delete, {}
        with self.counting_others(locked) as others:
            if self._has_default_handler and self._batch.call_delete:
                self._call_delete(locked)
            elif not self._has_default_handler or (composite and not djangos_delete):
                handler(locked)
            elif not djangos_delete:
                chosen.delete()
            elif together or self.why_one_transaction or not self.tree.relations:
                counts = chosen.delete()[1]
            else:
                counts = self._delete_if_small(locked, chosen)
        if counts.get(rows.model._meta.label) == len(keys) and not self.tree.leads_back:
            return Handled(len(keys))
        remaining = {str(self.keyset.exact_key(row)) for row in chosen.prefetch_related(None)}
        stayed = sum(str(key) in remaining for key in keys)
        # With Django's own delete(), a row that the site's own handler leaves there was spared on purpose.
        spared = not self._has_default_handler and djangos_delete and rows.model.delete is Model.delete
        return Handled(len(keys) - stayed + sum(others), 0 if spared else stayed)

    def _refuse_repeated_keys(self, locked: list[Any], chosen: QuerySet[Any]) -> None:
        """Django deletes by primary key, and nothing makes the key of an unmanaged table unique."""
        meta = relations.concrete(chosen.model)._meta
        if not meta.managed and self._table.filter(pk__in=[item.pk for item in locked]).count() > chosen.count():
            raise RepeatedKey(
                f"Some rows of {meta.label} that must stay have the same primary key as rows that are to be deleted, "
                "so the purge has stopped. Declare a primary key that is unique in the table."
            )

    def _call_delete(self, locked: list[Any]) -> None:
        for row in locked:
            # An earlier row of the page may have taken this one along, and its signals must not be sent twice.
            if not self.tree.leads_back or self._table.filter(pk=row.pk).exists():
                row.delete()

    def _delete_if_small(self, locked: list[Any], origin: QuerySet[Any]) -> dict[str, int]:
        collector = LimitedCollector(self.alias, origin, collecting.SHORT_TRANSACTION + len(locked))
        collector.collect(locked)
        counts = collector.delete()[1]
        self.work = collector.work - len(locked)
        return counts
