"""Calls a batch's handler, and commits its writes together with the batch's progress."""

import time
from collections.abc import Callable, Sequence, Sized
from contextlib import nullcontext
from typing import Any

from django.db import Error

from maintenance.batch.sources.base import Handled, Source
from maintenance.declare.batch import Batch, defines
from maintenance.rules.progress import Progress
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun, Effects
from maintenance.run.endings import reason_for
from maintenance.run.returns import require_ran
from maintenance.run.transaction import fenced
from maintenance.store import database, vendors
from maintenance.store.vendors.base import Fault

Code = Callable[[], object]

_TRY_AGAIN_FOR = 2.0


def gave_way(error: BaseException) -> bool:
    return database.fault(error) in (Fault.ROW_LOCKED, Fault.CONFLICT)


class Committer:
    def __init__(self, run: ActiveRun, batch: Batch, source: Source) -> None:
        self._run, self._batch, self._source = run, batch, source
        self._vendor = vendors.of(source.alias)
        self._one_writer = self._vendor.one_writer or database.vendor().one_writer
        self.paged = defines(type(batch), "process_page")
        self._returned = False  # whether the task's code came through the last call
        self.reconnected = False
        self.done = 0
        self.finished = 0  # items that this run has done or passed over
        self.settled = 0  # those, and the items that it has put in the ledger
        self.stayed = 0  # rows that a purge deleted, and that are still in items()
        self.rested = 0.0  # seconds given way to others between transactions

    @property
    def progress(self) -> Progress:
        return self._run.claim.state.progress

    def save(self, progress: Progress, write: Code | None = None, *, failed: int = 0) -> None:
        """Commit this progress, with `write` to our own tables."""
        with self._transaction(lambda: progress) as pending:
            pending.failed += failed
            if write:
                write()
        self._settle(failed)

    def handle(self, items: Sized, progress: Progress, remove_entry: Code | None = None) -> BaseException | None:
        """Pass items to the handler. If it succeeds, commit `progress`. A retry gives `remove_entry`."""
        source, atomic, handled = self._source, self._run.task.atomic, Handled(0)
        # A transaction that holds several rows must not wait for one, since its holder may be waiting for ours.
        gives_way = not source.waits or (len(items) > 1 and (atomic or source.locks))

        def code() -> None:
            nonlocal handled
            with self._vendor.giving_way() if gives_way else nullcontext():
                handled = source.handle(items, self._handler, retry=remove_entry is not None)
            self._run.effects.processed += handled.done

        def after() -> Progress:
            return progress.succeeded() if handled.done else progress.passed_over()

        error = self.call(code, after, remove_entry)
        if error and atomic and not gives_way and database.fault(error) is Fault.TIMEOUT:
            # Slow, or held up by a lock? With a short lock timeout, the error's code tells.
            gives_way = True
            error = self.call(code, after, remove_entry)
        # A lone row that is deleted gives way for the sake of its cascade's locks, but is worth a short wait.
        until = time.monotonic() + (_TRY_AGAIN_FOR if source.deletes and len(items) == 1 else 0.0)
        while error and gave_way(error) and time.monotonic() < until:
            time.sleep(0.05)
            error = self.call(code, after, remove_entry)
        if error is None:
            self.done += handled.done
            self.finished += len(items)
            self.stayed += handled.stayed
            self._settle(len(items))
        return error

    def call(self, code: Code, after: Callable[[], Progress], write: Code | None) -> BaseException | None:
        """Call the task's code and commit. Returns an error that is the item's or page's own, and raises any other."""
        run, source, atomic = self._run, self._source, self._run.task.atomic

        def by_itself() -> None:
            with database.writing(source.alias) if source.locks else nullcontext():
                code()

        run.heartbeat.check_in(finishing=True)
        self._returned, connection = False, database.connection().connection
        try:
            with self._transaction(after, first=None if atomic else by_itself, also=source.alias if atomic else ""):
                if atomic:
                    code()
                self._returned = True
                if write:
                    write()
        except BaseException as error:
            if reason_for(error, run.request.interrupts) is not Reason.EXCEPTION or self._is_outage(error, connection):
                raise
            return error
        return None

    def _is_outage(self, error: BaseException, connection: object) -> bool:
        """Told by the error's code and by asking the database, never by words, which may quote an item."""
        fault, closed = (
            database.fault(error),
            isinstance(error, Error) and connection not in (None, database.connection().connection),
        )
        if fault is not Fault.LOST and not closed:
            return fault is Fault.BUSY
        # One lost connection is chance. It is the item's doing if it happens again there, and the database is up.
        probe = self.progress.probe
        suspected = probe.items_left or probe.trying or self._vendor.may_be_too_large(error)
        if self._returned or self._run.in_test or not suspected:
            return True
        self.reconnected = database.answers(self._run.alias, self._source.alias)
        return not self.reconnected

    def _handler(self, items: Sequence[Any]) -> None:
        batch = self._batch
        require_ran(batch.process_page(self._run.request.pace.page([*items])) if self.paged else batch.process(*items))

    def _transaction(self, after: Callable[[], Progress], **how: Any) -> Any:
        def changes(totals: Effects) -> dict[str, Progress]:
            return {"progress": after().counted(totals.processed, totals.failed)}

        paused_at = time.monotonic()
        self._run.request.pace.between_transactions(one_writer=self._one_writer)
        self.rested += time.monotonic() - paused_at
        return fenced(self._run, changes, **how)

    def _settle(self, count: int) -> None:
        self.settled += count
        if count and self._run.request.on_progress:
            self._run.request.on_progress(count)
