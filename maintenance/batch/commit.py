"""Calls a batch's handler, and commits its writes together with the batch's progress."""

import time
from collections.abc import Callable, Sequence, Sized
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from django.db import Error

from maintenance.batch.protection.calls import TRIES, ProtectedCalls
from maintenance.batch.protection.watch import WriteConflict
from maintenance.batch.sources.base import Handled, Handler, ItemLeft, Source
from maintenance.batch.sources.queryset import QuerySetSource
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


def _met_a_lock(error: BaseException) -> bool:
    return database.fault(error) in (Fault.ROW_LOCKED, Fault.CONFLICT)


class Committer:
    def __init__(self, run: ActiveRun, batch: Batch, source: Source) -> None:
        self._run, self._batch, self._source = run, batch, source
        self._vendor = vendors.of(source.alias)
        self._one_writer = self._vendor.one_writer or database.vendor().one_writer
        self.paged = defines(type(batch), "process_page")
        self._protected: ProtectedCalls | None = None  # rows that are locked before the call need no protection
        if isinstance(source, QuerySetSource) and not source.locks:
            self._protected = ProtectedCalls(source, atomic=run.task.atomic, paged=self.paged)
        self._has_rested = False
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

    def gave_way(self, error: BaseException) -> bool:
        """Whether the item only stood back for a visitor, so that it can be tried again at no charge."""
        if isinstance(error, WriteConflict):
            return self._run.task.atomic or self.paged  # otherwise its outside effect has happened, and would repeat
        return _met_a_lock(error)

    def rest(self) -> None:
        """Leave visitors their turn before the next transaction. Call it before reading the items for that one."""
        paused_at = time.monotonic()
        self._run.request.pace.between_transactions(one_writer=self._one_writer)
        self.rested += time.monotonic() - paused_at
        self._has_rested = True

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
        retry, fresh, tries = remove_entry is not None, items, 1
        # A transaction that holds several rows must not wait for one, since its holder may be waiting for ours.
        gives_way = not source.waits or (len(items) > 1 and (atomic or source.locks))

        def read() -> None:
            nonlocal fresh
            # A whole page was read a moment ago. A single item may have waited for the rest of its page.
            if self._protected and isinstance(items, list) and len(items) == 1:
                fresh = self._protected.read_again(items, retry=retry)

        def code() -> None:
            nonlocal handled
            with self._vendor.giving_way() if gives_way else nullcontext():
                handled = self._pass_to(self._handler, fresh, retry=retry, last_try=tries >= TRIES)
            self._run.effects.processed += handled.done

        def after() -> Progress:
            return progress.succeeded() if handled.done else progress.passed_over()

        attempt = partial(self.call, code, after, remove_entry, before=read)
        error = attempt()
        # A page of several items is halved instead.
        while isinstance(error, WriteConflict) and self.gave_way(error) and len(items) == 1 and tries < TRIES:
            tries += 1
            error = attempt()
        if error and atomic and not gives_way and database.fault(error) is Fault.TIMEOUT:
            # Slow, or held up by a lock? With a short lock timeout, the error's code tells.
            gives_way = True
            error = attempt()
        # A lone row that is deleted gives way for the sake of its cascade's locks, but is worth a short wait.
        until = time.monotonic() + (_TRY_AGAIN_FOR if source.deletes and len(items) == 1 else 0.0)
        while error and _met_a_lock(error) and time.monotonic() < until:
            time.sleep(0.05)
            error = attempt()
        if error is None:
            self.done += handled.done
            self.finished += len(items)
            self.stayed += handled.stayed
            self._settle(len(items))
        return error

    def call_hook(self, hook: Handler, item: Any) -> None:
        """Pass a failed item to one of the batch's hooks, as fresh and as protected as its handler would get it."""
        with suppress(ItemLeft):
            if self._protected:
                self._pass_to(hook, self._protected.read_again([item], retry=True), retry=True, last_try=True)
            else:
                hook(self._source.lock([item], retry=True))

    def call(
        self, code: Code, after: Callable[[], Progress], write: Code | None, *, before: Code = bool
    ) -> BaseException | None:
        """Call the task's code and commit. Returns an error that is the item's or page's own, and raises any other.

        `before` runs ahead of the transaction, where its reads fix no snapshot at REPEATABLE READ.
        """
        run, source, atomic = self._run, self._source, self._run.task.atomic

        def first() -> None:
            before()
            if not atomic:
                with database.writing(source.alias) if source.locks else nullcontext():
                    code()

        run.heartbeat.check_in(finishing=True)
        self._returned, connection = False, database.connection().connection
        try:
            also = source.alias if atomic else ""
            with self._transaction(after, first=first, also=also, lock_late=atomic and not source.locks):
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

    def _pass_to(self, handler: Handler, items: Any, *, retry: bool, last_try: bool) -> Handled:
        if self._protected:
            return Handled(self._protected.call(handler, items, retry=retry, last_try=last_try))
        return self._source.handle(items, handler, retry=retry)

    def _handler(self, items: Sequence[Any]) -> None:
        batch = self._batch
        require_ran(batch.process_page(self._run.request.pace.page([*items])) if self.paged else batch.process(*items))

    def _transaction(self, after: Callable[[], Progress], **how: Any) -> Any:
        def changes(totals: Effects) -> dict[str, Progress]:
            return {"progress": after().counted(totals.processed, totals.failed)}

        if not self._has_rested:
            self.rest()
        self._has_rested = False
        return fenced(self._run, changes, **how)

    def _settle(self, count: int) -> None:
        self.settled += count
        if count and self._run.request.on_progress:
            self._run.request.on_progress(count)
