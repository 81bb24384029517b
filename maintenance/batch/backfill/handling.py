"""A backfill's commits record the rows that stay in items(), and its scan passes over those rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from maintenance.batch.backfill.sweeps import Refused, Sweeps
from maintenance.batch.commit import Committer, Write
from maintenance.batch.retries import Retries
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.models import FailedItem
from maintenance.rules.progress import Progress


class BackfillCommitter(Committer):
    sweeps: Sweeps
    _source: QuerySetSource
    _keys: list[list[Any]]  # The keys of the rows that the handler has been given for the present commit.

    def handler(self, items: Sequence[Any]) -> None:
        self._keys += map(self._source.keyset.exact_key, items)  # Deleting a row clears its key.
        super().handler(items)

    def spared(self, items: Sequence[Any]) -> None:
        self._keys += map(self._source.keyset.exact_key, items)

    @contextmanager
    def _committing(self, progress: Progress, write: Write | None) -> Iterator[Any]:
        self._keys, stayed = [], False

        def write_and_record() -> None:
            nonlocal stayed
            if write:
                write()
            stayed = self.sweeps.record(self._keys)
            if stayed and self._run.task.atomic:
                self.sweeps.refuse_auto_now()  # This rolls the handler's writes back.

        with super()._committing(progress, write_and_record) as commit:
            yield commit
        if stayed:
            # With atomic=False the handler's writes have landed, so their record must land before any refusal.
            self.sweeps.rows_stayed()

    def _is_fault_of_items(self, error: BaseException, connection: object) -> bool:
        return not isinstance(error, Refused) and super()._is_fault_of_items(error, connection)


class BackfillRetries(Retries):
    sweeps: Sweeps

    @property
    def may_have_entries(self) -> bool:
        """Where rows can be met twice, one may have been handled, or have failed in another worker's run."""
        return self.sweeps.cursor.records_all or super().may_have_entries

    def without_entries(self, items: list[Any]) -> list[Any]:
        return self.sweeps.waiting(items) if self.sweeps.cursor.records_all else super().without_entries(items)

    def _quarantine(self, entry: FailedItem, error: BaseException) -> None:
        super()._quarantine(entry, error)
        if self.sweeps.cursor.record:
            self._commits.save(self._commits.progress, partial(self.sweeps.record_quarantined, entry.digest))
