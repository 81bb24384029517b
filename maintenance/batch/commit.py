"""Calls a batch's handler, and commits its writes together with the batch's progress."""

import time
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.db import Error, connections

from maintenance import compat
from maintenance.batch.deleting import recording
from maintenance.batch.protection.calls import TRIES, ProtectedCalls
from maintenance.batch.protection.watch import WriteConflict
from maintenance.batch.sources.base import Handled, Handler, ItemLeft, Source
from maintenance.batch.sources.purge import RepeatedKey
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Batch, Purge, defines
from maintenance.rules.progress import Progress
from maintenance.rules.result import Reason
from maintenance.rules.run_times import RunTimes
from maintenance.run.active import ActiveRun, Effects
from maintenance.run.context import given_times
from maintenance.run.endings import reason_for
from maintenance.run.returns import require_ran
from maintenance.run.transaction import fenced, held_back, unfenced
from maintenance.store import database, vendors
from maintenance.store.vendors.base import Fault, NoDiskWait

Write = Callable[[], object]  # A write to the package's own tables, which commits together with the progress.
Work = Callable[[], Handled]  # What a purge does in a transaction, in place of handing the items to its source.

_PURGE_WAITS_SECONDS = 2.0
_QUICK_PAGE_SECONDS = 0.02


@dataclass
class _Commit:
    """The progress that a transaction will save. It can be replaced until the transaction ends."""

    progress: Progress

    def changes(self, totals: Effects) -> dict[str, Progress]:
        return {"progress": self.progress.counted(totals.processed, totals.failed, totals.deletes, totals.blocked)}


class Committer:
    def __init__(self, run: ActiveRun, batch: Batch, source: Source) -> None:
        self._run, self._batch, self._source = run, batch, source
        self._vendor = vendors.of(source.alias)
        self._one_writer = self._vendor.one_writer or database.vendor().one_writer
        self.paged = defines(type(batch), "process_page")
        self._protected = self._protection(source)
        self._item_times: RunTimes | None = None  # Set while a failed item is retried.
        self._has_rested = False
        self._returned = False  # Whether the task's code returned from its last call without raising.
        self.reconnected = False  # Whether an item cost the run its connection.
        self.done = 0  # Items that the handler has done in this run.
        self.finished = 0  # Items that are done, or were skipped because they no longer matched.
        self.settled = 0  # Items that are finished, or have been recorded as failed.
        self.stayed = 0  # Rows that a purge deleted, and that are still in items().
        self.rested = 0.0  # Seconds spent waiting for visitors between transactions.
        # A purge may need several transactions for a page, so it sets this to take the place of handle().
        self.purge: Callable[[Sized, Progress, Write | None], BaseException | None] | None = None

    @property
    def source(self) -> Source:
        return self._source

    @property
    def progress(self) -> Progress:
        return self._run.claim.state.progress

    @contextmanager
    def repeating(self, times: RunTimes, source: Source) -> Iterator[None]:
        """Inside the block, items are read from this source, and the task's code is given these times."""
        before = self._item_times, self._source, self._protected
        self._item_times = times
        if source is not self._source:
            self._source, self._protected = source, self._protection(source)
        try:
            yield
        finally:
            self._item_times, self._source, self._protected = before

    def item_times(self) -> AbstractContextManager[None]:
        """Wrap each call of the task's code that may be for a failed item."""
        return given_times(self._batch.run, self._run.task, self._item_times) if self._item_times else nullcontext()

    def gave_way(self, error: BaseException) -> bool:
        """Whether the item failed only because a visitor held or changed its rows, which costs it no attempt."""
        if isinstance(error, WriteConflict):
            # With atomic=False, the outside effect of process() has happened, and another try would repeat it.
            return self._run.task.atomic or self.paged
        return database.met_a_lock(error)

    def rest(self) -> None:
        """Leave visitors their turn before the next transaction. Call it before reading the items for that one."""
        with self._resting():
            self._run.request.pace.between_transactions(one_writer=self._one_writer)
        self._has_rested = True

    def save(self, progress: Progress, write: Write | None = None, *, failed: int = 0) -> None:
        """Commit this progress and `write`, without calling the task's code."""
        self._rest_unless_rested()
        with fenced(self._run, _Commit(progress).changes) as pending:
            pending.failed += failed
            if write:
                write()
        self.settle(failed)

    def handle(self, items: Sized, progress: Progress, remove_entry: Write | None = None) -> BaseException | None:
        """Pass items to the handler, and commit `progress` if it succeeds. A retry gives `remove_entry`.

        Return the error if the items failed. An error that is not their fault, such as an outage, is raised.
        """
        if self.purge:
            error = self.purge(items, progress, remove_entry)
        elif (error := self.commit(items, progress, remove_entry)) is None:
            self.settle(len(items))
        if error is None:
            self.finished += len(items)
        return error

    def commit(
        self, items: Sized, progress: Progress, remove_entry: Write | None, work: Work | None = None
    ) -> BaseException | None:
        """Make one transaction of `handle`, and try it again where that may help. The items do not count as settled."""
        source, atomic, alone = self._source, self._run.task.atomic, len(items) <= 1
        call = partial(self._call_handler, items, progress, remove_entry, work)
        # A transaction that holds several rows must not wait for one, since its holder may be waiting for ours.
        gives_way = not source.waits or (len(items) > 1 and (atomic or source.locks))
        tries = 1
        error = call(gives_way, tries)
        # A single item that a visitor changed is tried again at once. A larger page is halved by the scan instead.
        while isinstance(error, WriteConflict) and self.gave_way(error) and alone and tries < TRIES:
            tries += 1
            error = call(gives_way, tries)
        if error and atomic and not gives_way and database.fault(error) is Fault.TIMEOUT:
            # The statement was either slow or waiting for a lock. With a short lock timeout, the error's code tells.
            gives_way = True
            error = call(gives_way, tries)
        # A purge never waits inside a transaction, because its cascade holds locks. For one row it tries again instead.
        until = time.monotonic() + (_PURGE_WAITS_SECONDS if source.deletes and alone else 0.0)
        while error and database.met_a_lock(error) and time.monotonic() < until:
            time.sleep(0.05)
            error = call(gives_way, tries)
        return error

    def spared(self, items: Sequence[Any]) -> None:
        """Called in the transaction in which a purge passes over these protected rows."""

    def call_hook(self, hook: Handler, items: list[Any], write: Write) -> BaseException | None:
        """Pass failed items to a hook, as fresh and as protected as the handler gets them, and commit `write`.

        Errors are returned or raised as in `handle`.
        """
        connection = self._before_call()
        try:
            with self._committing(self.progress, write), suppress(ItemLeft):
                if items and self._protected:
                    fresh = self._protected.read_again(items, retry=True)
                    self._protected.call(hook, fresh, retry=True, last_try=True)
                elif items:
                    hook(self._source.lock(items, retry=True))
        except BaseException as error:
            if not self._is_fault_of_items(error, connection):
                raise
            return error
        return None

    @contextmanager
    def _resting(self) -> Iterator[None]:
        paused_at = time.monotonic()
        yield
        self.rested += time.monotonic() - paused_at

    def _after_requests(self, execute: Callable[..., Any], *statement: Any) -> Any:
        """Wait for the requests in flight, and then send the query. Waiting afterwards would let its row go stale."""
        with self._resting():
            self._run.request.pace.yield_to_requests()
        return execute(*statement)

    def _call_handler(
        self, items: Any, progress: Progress, remove_entry: Write | None, work: Work | None, gives_way: bool, tries: int
    ) -> BaseException | None:
        """Make one try. With `gives_way`, a locked row fails the try instead of making it wait."""
        retry, connection = remove_entry is not None, self._before_call()
        try:
            # A whole page was read a moment ago, but a single item may have waited for the rest of its page.
            # It is read before the transaction, where at REPEATABLE READ the read would fix the snapshot too early.
            if self._protected and isinstance(items, list) and len(items) == 1:
                with unfenced(self._run), compat.wrapped(connections[self._source.alias], self._after_requests):
                    items = self._protected.read_again(items, retry=retry)
            began = time.monotonic()
            with self._committing(progress, remove_entry) as commit:
                with self._vendor.giving_way() if gives_way else nullcontext(), self._recording():
                    if work:
                        handled = work()
                    elif self._protected:
                        done = self._protected.call(self.handler, items, retry=retry, last_try=tries >= TRIES)
                        handled = Handled(done)
                    else:
                        handled = self._source.handle(items, self.handler, retry=retry)
                self._run.effects.processed += handled.done
                if self._run.task.atomic and not retry:
                    self._run.effects.no_disk_wait = self._no_disk_wait(handled, time.monotonic() - began)
                commit.progress = progress.succeeded() if handled.done else progress.passed_over()
        except BaseException as error:
            if not self._is_fault_of_items(error, connection):
                raise
            return error
        self.done += handled.done
        self.stayed += handled.stayed
        return None

    def _no_disk_wait(self, handled: Handled, seconds: float) -> NoDiskWait:
        """A commit waits for the disk unless nobody could tell that a crash of the database had its page repeated.

        A slow page that wrote nothing has probably acted outside the database, and an on_commit callback is about to.
        """
        if handled.unseen:
            return NoDiskWait.ALWAYS
        is_quick = self.paged and seconds < _QUICK_PAGE_SECONDS
        only_read = is_quick and not compat.callback_count(database.connection())
        return NoDiskWait.IF_READ_ONLY if only_read else NoDiskWait.NEVER

    def handler(self, items: Sequence[Any]) -> None:
        batch, pace = self._batch, self._run.request.pace
        with self.item_times():
            returned = batch.process_page(pace.page([*items])) if self.paged else batch.process(*items)
        require_ran(returned)

    def _recording(self) -> AbstractContextManager[None]:
        if isinstance(self._batch, Purge):
            return recording.recorded(self._run, delete_files=self._batch.delete_files)
        return nullcontext()

    def _protection(self, source: Source) -> ProtectedCalls | None:
        """Rows that are locked before the call need no protection."""
        if isinstance(source, QuerySetSource) and not source.locks:
            return ProtectedCalls(source, atomic=self._run.task.atomic, paged=self.paged)
        return None

    def _before_call(self) -> object:
        """Prepare to call the task's code. Return the driver's connection, so that its loss can be noticed."""
        self._run.heartbeat.check_in(finishing=True)
        self._returned, connection = False, database.connection().connection
        self._rest_unless_rested()
        return connection

    @contextmanager
    def _committing(self, progress: Progress, write: Write | None) -> Iterator[_Commit]:
        """Commit the progress and `write` if the block succeeds. With `atomic`, the block is in that transaction."""
        run, source, commit = self._run, self._source, _Commit(progress)
        if run.task.atomic:
            transaction = fenced(run, commit.changes, also=source.alias, lock_late=not source.locks)
        else:
            row_locks = database.writing(source.alias) if source.locks else nullcontext()
            with held_back(run) as reported, unfenced(run), row_locks:
                yield commit
            transaction = fenced(run, commit.changes, reported=reported)
        with transaction:
            if run.task.atomic:
                yield commit
            self._returned = True
            if write:
                write()

    def _is_fault_of_items(self, error: BaseException, connection: object) -> bool:
        """Decide by the error's code and by asking the database. The error's words could be quoting an item."""
        if reason_for(error, self._run.request.interrupts) is not Reason.EXCEPTION or isinstance(error, RepeatedKey):
            return False
        fault = database.fault(error)
        if fault is Fault.READ_ONLY:
            return False
        closed = isinstance(error, Error) and connection not in (None, database.connection().connection)
        if fault is not Fault.LOST and not closed:
            return fault is not Fault.BUSY
        # One lost connection is chance. It is the item's doing if it happens again there, and the database is up.
        probe = self.progress.probe
        suspected = probe.items_left or probe.trying or self._vendor.may_be_too_large(error)
        if self._returned or self._run.in_test or not suspected:
            return False
        self.reconnected = database.answers(self._run.alias, self._source.alias)
        return self.reconnected

    def _rest_unless_rested(self) -> None:
        """Rest before a transaction, unless the scan already did so before it read the items."""
        if not self._has_rested:
            self.rest()
        self._has_rested = False

    def settle(self, count: int) -> None:
        self.settled += count
        if count and self._run.request.on_progress:
            self._run.request.on_progress(count)
