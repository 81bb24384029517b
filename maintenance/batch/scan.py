"""Takes the items from the cursor to its end, page by page, and the failed ones whose retries are due."""

import math
import time
from collections.abc import Sized
from typing import Any

from maintenance import process
from maintenance.batch.commit import Committer
from maintenance.batch.exits import Exits
from maintenance.batch.outages import Outages
from maintenance.batch.retries import Retries
from maintenance.batch.sources.base import Source
from maintenance.rules.options import Limits
from maintenance.rules.page_size import PageSize
from maintenance.rules.progress import Position
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun

_SMALL_PAGE = 100  # a forced run starts with whole pages if the site has already made them this small

# By class, for batches whose every page is slow. Short runs would otherwise spend their budget growing it again.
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

    def new_items(self, share: float) -> Reason | None:
        """Returns the exit that came first, or None at the cursor's end."""
        commits, source = self._commits, self._source
        while not source.is_at_end(cursor := commits.progress.cursor):
            stop = self._exits.reached(share)
            # A pass that is over within a second needs no estimate.
            if commits.progress.total is None and (stop or time.monotonic() - self._run.began > 1):
                commits.save(commits.progress.estimated(source.items_left(cursor)))
            if stop:
                return stop
            probing = commits.progress.probe.items_left and commits.paged
            size = int(min(1 if probing else self.size.items, self._exits.room(share)))
            if not self._retries.may_have_entries and (span := source.span(cursor, size)):
                self._by_page(span, span.last)
                continue
            if commits.paged:
                commits.rest()
            read_at = time.monotonic()
            if not (items := source.page(cursor, size)):
                break
            last = source.position(items[-1])
            self._retries.set_aside()
            if not (fresh := self._unledgered(items)):
                commits.save(commits.progress.advanced(last))
                self._exits.moved = self._exits.moved or self._limits.resume
            elif commits.paged:
                self._by_page(fresh, last)
            else:
                self._by_item(fresh, share, read_at)
        return None

    def failed_items(self) -> Reason | None:
        in_a_row, limit = 0, self._limits.max_consecutive_errors or math.inf
        while entry := self._retries.next_due():
            if stop := self._exits.reached():
                return stop
            in_a_row = 0 if self._retries.try_again(entry) else in_a_row + 1
            self._exits.moved = True
            if self._commits.progress.breaker.outage and in_a_row >= limit:
                self._retries.delay_due()
                break
        return None

    def _unledgered(self, items: list[Any]) -> list[Any]:
        return self._retries.without_entries(items)

    def _by_page(self, items: Sized, last: Position) -> None:
        """A page that fails or meets a locked row charges nobody: it is halved until the bad items stand alone."""
        commits = self._commits
        began, finished = time.monotonic() - commits.rested, commits.finished
        if isinstance(items, list) and len(items) == 1:
            self._try_new(items[0])
        else:
            self._retries.try_page(items, last)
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
        for index, item in enumerate(items):
            if index and time.monotonic() - read_at > self._source.fresh_for:
                self.size = PageSize(min(2 * index, self._limits.page_size))
                return
            if (index and self._exits.reached(share)) or not self._try_new(item):
                return
        self.size = PageSize(min(2 * self.size.items, self._limits.page_size))

    def _try_new(self, item: Any) -> bool:
        return self._outages.try_new(item, lambda: not self._exits.reached())
