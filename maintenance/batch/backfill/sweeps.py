"""A backfill's pass is made of sweeps: one in the order that the task asks for, and then last looks.

A cursor alone is exact only if rows keep their place in the ordering. A visitor can move a handled row ahead of the
cursor, or a waiting row behind it. So the pass records each handled row that stays in items(), and passes over it from
then on. A last look finds the rows that were missed. It goes by primary key, because no row can move in that order.

A first sweep by primary key misses nothing, so it records only one row that stays, as a sign that some do.
"""

from typing import Any
from uuid import uuid4

from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules import commands
from maintenance.rules.options import Limits
from maintenance.rules.progress import Cursor, Progress, can_resume
from maintenance.run.endings import RunFailed
from maintenance.store import handled_rows, ledger

MOST_LAST_LOOKS = 10


class Refused(RunFailed):
    """The backfill cannot be exact as it is declared. That is no item's fault."""


class Sweeps:
    def __init__(self, name: str, limits: Limits, source: QuerySetSource, stored: Progress) -> None:
        self._name, self._limits, self._source = name, limits, source
        # The cursor of the whole pass. A worker's own cursor covers only its range, and none during retries.
        self.cursor = stored.cursor if stored.open else Cursor()
        self._saw_rows_stay = False

    # From one sweep to the next

    def can_resume(self, stored: Progress) -> bool:
        if stored.open and stored.cursor.finished:
            return True
        return can_resume(stored, self._source.order) and (self._limits.resume or stored.cursor.is_last_look)

    def begin(self, stored: Progress) -> Cursor | None:
        """Return the cursor of a first sweep, or None if there are no items.

        An open pass comes here if its ordering has changed, or with resume=False. It keeps its record of handled rows.
        """
        source, old = self._source, stored.cursor
        goes_on = stored.open and bool(old.record) and old.order.split()[0] == source.model
        if goes_on and not old.records_all and handled_rows.exist(self._name, old.record):
            raise Refused(
                "The ordering of this task's rows changed while it was partway through, so it cannot tell which it has "
                f"handled. Restore the ordering ({old.order.partition(' ')[2]}). Or, if a row may be handled twice, "
                f"{commands.step('rewind', self._name)} to start again."
            )
        highest_key = old.highest_key if goes_on else source.highest_key()
        if highest_key is None or (cursor := source.begin(old)) is None:
            return old.finish(rows_stayed=False) if goes_on else None
        return cursor._replace(
            sweep=1,
            record=old.record if goes_on else uuid4().hex,
            records_all=source.keyset.rows_can_move or not self._limits.resume or (goes_on and old.records_all),
            highest_key=highest_key,
        )

    def adopted(self, stored: Progress) -> Progress:
        """Start a record for a pass that began without one, as in release 0.2, if every handled row has left items().

        Otherwise the pass goes on with its cursor alone, since a last look could not tell which rows it had handled.
        """
        cursor = stored.cursor
        if cursor.sweep or stored.breaker.done_ahead:
            return stored
        if cursor.after and self._finds_a_row(cursor._replace(after=None, end=cursor.after)):
            return stored
        if (highest_key := self._source.highest_key()) is None:
            return stored
        moves = self._source.keyset.rows_can_move
        cursor = cursor._replace(sweep=1, record=uuid4().hex, records_all=moves, highest_key=highest_key)
        return stored._replace(cursor=cursor)

    def after(self, cursor: Cursor) -> Cursor:
        """A sweep has ended. Return the cursor of a last look, or a finished one if no look is needed."""
        look = cursor.last_look()
        rows_stayed = handled_rows.exist(self._name, cursor.record)
        # Rows that stay would be found for ever, so they get one look, and only if they could have moved.
        needed = cursor.records_all and not cursor.is_last_look if rows_stayed else self._finds_a_row(look)
        return look if needed else cursor.finish(rows_stayed=rows_stayed)

    def require_an_end(self) -> None:
        """Call this once a new look has been saved. A run that fails here leaves that look to the next run."""
        if self.cursor.record and self.cursor.sweep - 1 > MOST_LAST_LOOKS:
            raise RunFailed(
                f"This one-off task cannot finish. It has gone through its rows {self.cursor.sweep - 1} times, and "
                "something keeps writing more rows that need it. Deploy the code that writes them correctly, and the "
                "task will finish by itself."
            )

    def _finds_a_row(self, look: Cursor) -> bool:
        """Whether any row within this cursor's bounds still matches, apart from the failed items."""
        size = 1
        while rows := self._source.page(look, size):
            if self.waiting(rows):
                return True
            look, size = look._replace(after=self._source.position(rows[-1])), self._limits.page_size
        return False

    # Rows

    def waiting(self, rows: list[Any]) -> list[Any]:
        """Leave out the rows that have failed or have been handled."""
        source, name = self._source, self._name
        # The ledger is read first, because another worker's retry moves a row from there to the handled rows.
        digests = [ref.digest for ref in source.refs([*map(source.position, rows)])]
        failed = ledger.among(name, source.model, digests) | handled_rows.among(name, self._quarantined, digests)
        keys = [str(source.keyset.exact_key(row)) for row in rows]
        handled = handled_rows.among(name, self.cursor.record, keys)
        found = zip(rows, digests, keys, strict=True)
        return [row for row, digest, key in found if digest not in failed and key not in handled]

    def record(self, keys: list[list[Any]]) -> bool:
        """Record those of these rows that are still in items(), and return whether there are any.

        Call it after the handler, in the transaction that saves the progress.
        """
        cursor = self.cursor
        if not (keys and cursor.record) or (self._saw_rows_stay and not cursor.records_all):
            return False
        if stayed := self._source.still_matching(keys):
            handled_rows.add(self._name, cursor.record, stayed if cursor.records_all else stayed[:1])
        return bool(stayed)

    def record_quarantined(self, digest: str) -> None:
        """A person may dismiss a quarantined item before the pass ends. A last look must not handle it then."""
        handled_rows.add(self._name, self._quarantined, [digest])

    @property
    def _quarantined(self) -> str:
        return f"{self.cursor.record} quarantined"

    def rows_stayed(self) -> None:
        self._saw_rows_stay = True
        self.refuse_auto_now()

    def check_ordering(self) -> None:
        """Refuse the ordering before any handler is called, if an earlier run has found that rows stay."""
        if self._source.auto_now and self.cursor.record and handled_rows.exist(self._name, self.cursor.record):
            self.refuse_auto_now()

    def refuse_auto_now(self) -> None:
        if field := self._source.auto_now:
            raise Refused(
                f"This backfill is ordered by {field!r}, an auto_now field, and its rows stay in items() after they "
                "are handled. Every save moves a row in that ordering, so the ordering cannot be exact. Order by a "
                "field that saving leaves alone, such as the primary key."
            )
