"""Takes the items from the cursor to its end, page by page, and the failed ones whose retries are due."""

import math
import time
from collections.abc import Callable, Sized
from functools import partial
from typing import Any

from maintenance import process
from maintenance.batch.commit import Committer
from maintenance.batch.exits import Exits
from maintenance.batch.outages import Outages
from maintenance.batch.purging import Purging, Unfinished
from maintenance.batch.retries import Retries
from maintenance.batch.sources.base import Source
from maintenance.batch.sources.purge import PurgeSource
from maintenance.rules.options import Limits
from maintenance.rules.page_size import PageSize
from maintenance.rules.progress import Position
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun

_SMALL_PAGE = 100  # A forced run starts with whole pages if the site has already made them this small.

# The page size of each batch class whose pages are all slow. Without it, each short run would start from one item.
_slow_sizes: process.PerProcess[dict[type, PageSize]] = process.PerProcess(dict)


class Scan:
    def __init__(
        self,
        run: ActiveRun,
        limits: Limits,
        source: Source,
        commits: Committer,
        retries: Retries,
        outages: Outages,
        exits: Exits,
    ) -> None:
        self._run, self._limits, self._source, self._commits = run, limits, source, commits
        self._retries, self._outages, self._exits = retries, outages, exits
        # How long a page takes is unknown at first, so where that matters, pages start small and grow.
        timed = commits.paged and run.request.pace.page_seconds < math.inf and not run.in_test
        chosen = run.request.mode.forced and limits.page_size <= _SMALL_PAGE
        self.size = PageSize(1 if timed and not chosen else limits.page_size)
        if timed and (known := _slow_sizes.get().pop(run.task.body, None)):
            self.size = known._replace(items=min(known.items, limits.page_size))
        self._purging = Purging(run, source, commits, exits) if isinstance(source, PurgeSource) else None
        commits.purge = self._purging.handle if self._purging else None

    def partly_deleted_rows(self, share: float = 1.0) -> Reason | None:
        """Finish the rows that earlier runs of a purge began to delete. Return why the run must stop, if it must."""
        # Such a row keeps its pass open or is in the ledger, so a run that finds nothing need not look.
        may_exist = self._purging and (self._commits.progress.open or self._retries.had_entries)
        return self._until_stopped(self._partly_deleted_rows, share) if may_exist else None

    def new_items(self, share: float) -> Reason | None:
        """Handle items until the run must stop, and return why. Return None if the cursor has reached its end.

        `share` is the part of the run's budget and of max_items that may be spent.
        """
        return self.partly_deleted_rows(share) or self.to_cursors_end(share)

    def to_cursors_end(self, share: float) -> Reason | None:
        return self._until_stopped(partial(self._new_items, share), share)

    def failed_items(self) -> Reason | None:
        """Retry the failed items that are due. Return why the run must stop, if it must."""
        return self._until_stopped(self._failed_items)

    def _until_stopped(self, work: Callable[[], Reason | None], share: float = 1.0) -> Reason | None:
        if self._purging:
            self._purging.share = share
        try:
            return work()
        except Unfinished as unfinished:
            return unfinished.reason

    def _partly_deleted_rows(self) -> None:
        assert self._purging and isinstance(self._source, PurgeSource)
        for row in self._purging.unfinished_rows():
            self._retries.try_out_of_turn(row, self._source.key_position(row))

    def _new_items(self, share: float) -> Reason | None:
        commits, source = self._commits, self._source
        skipping = False  # Whether the last page had rows to pass over. Small pages would make that slow.
        while not source.is_at_end(cursor := commits.progress.cursor):
            stop = self._exits.reached(share)
            # A pass that is over within a second needs no estimate.
            if commits.progress.total is None and (stop or time.monotonic() - self._run.began > 1):
                commits.save(commits.progress.estimated(source.items_left(cursor)))
            if stop:
                return stop
            probing = commits.progress.probe.items_left and commits.paged
            fitting = self._purging.page_limit if self._purging else math.inf
            size = int(min(1 if probing else self.size.items, fitting, self._exits.room(share)))
            if not self._retries.may_have_entries and (span := source.span(cursor, size)):
                self._by_page(span, span.last)
                continue
            if commits.paged:
                commits.rest()
            read_at = time.monotonic()
            if not (items := source.page(cursor, self._limits.page_size if skipping else size)):
                break
            last = source.position(items[-1])
            self._retries.quarantine_rejected()
            fresh = self._without_failed(items)
            if skipping and len(fresh) > size:
                fresh, last, skipping = fresh[:size], source.position(fresh[size - 1]), False
            else:
                skipping = cursor.records_all and len(fresh) < len(items)
            if not fresh:
                commits.save(commits.progress.advanced(last))
                self._exits.made_progress = self._exits.made_progress or self._limits.resume or cursor.is_last_look
            elif commits.paged:
                self._by_page(fresh, last)
            else:
                self._by_item(fresh, share, read_at)
        return None

    def _failed_items(self) -> Reason | None:
        in_a_row, limit = 0, self._limits.max_consecutive_errors or math.inf
        while entry := self._retries.next_due():
            if stop := self._exits.reached():
                return stop
            in_a_row = 0 if self._retries.try_again(entry) else in_a_row + 1
            self._exits.made_progress = True
            if self._commits.progress.breaker.outage and in_a_row >= limit:
                self._retries.delay_due()
                break
        return None

    def _without_failed(self, items: list[Any]) -> list[Any]:
        return self._retries.without_entries(items)

    def _by_page(self, items: Sized, last: Position) -> None:
        """Handle a page. If it fails, no item loses an attempt: pages are halved until a bad item stands alone."""
        commits = self._commits
        began, finished = time.monotonic() - commits.rested, commits.finished
        if isinstance(items, list) and len(items) == 1:
            self._try_new(items[0])
        else:
            before = commits.progress
            commits.handle(items, before.advanced(last))
            self._retries.after_handler(before.breaker)
        took = time.monotonic() - commits.rested - began
        if commits.finished != finished + len(items):
            self.size = self.size.halved(len(items))
        else:
            self.size = self.size.after(len(items), took, self._run.request.pace.page_seconds, self._limits.page_size)
        if math.inf > self.size.fastest > self._run.request.pace.page_seconds:
            _slow_sizes.get()[self._run.task.body] = self.size
        else:
            _slow_sizes.get().pop(self._run.task.body, None)

    def _by_item(self, items: list[Any], share: float, read_at: float) -> None:
        """Handle a page one item at a time. Leave the rest to be read again once it is no longer fresh."""
        for index, item in enumerate(items):
            if index and time.monotonic() - read_at > self._source.fresh_for:
                self.size = PageSize(min(2 * index, self._limits.page_size))
                return
            if (index and self._exits.reached(share)) or not self._try_new(item):
                return
        self.size = PageSize(min(2 * self.size.items, self._limits.page_size))

    def _try_new(self, item: Any) -> bool:
        """Handle one new item. Return False if the rest of its page must be read again."""
        commits, retries, position = self._commits, self._retries, self._source.position(item)
        limit = self._outages.before_item()
        if not (error := retries.before_new_item(position)):
            before = commits.progress
            error = commits.handle([item], before.advanced(position))
            retries.after_handler(before.breaker)
        failure = retries.new_item_failed(position, error, limit) if error else None
        return self._outages.after_item(failure, self._may_go_on)

    def _may_go_on(self) -> bool:
        return not self._exits.reached()
