"""The batch loop: scan new items, give failed ones their retries, and leave by a named exit."""

import math
import time
from dataclasses import replace
from typing import Any

from maintenance import text
from maintenance.batch.commit import Steps
from maintenance.batch.sources.base import GONE, Source
from maintenance.batch.sources.feed import FeedSource
from maintenance.batch.sources.purge import Span
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare import validate
from maintenance.declare.batch import Batch, Feed
from maintenance.rules import admission
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.endings import RunFailed
from maintenance.store import clock, ledger

_FRESH_FOR = 1.0
_TIDY_PAGE = 500


def run_batch(work: ActiveRun, run: RunContext, *, asked: bool) -> Reason:
    """`asked` is true of a forced run or a win, which open a pass whether or not one is due."""
    batch: Batch = work.task.body()
    batch.run = run
    work.mid_pass = work.claim.state.place.open and validate.limits(batch, work.task.limits).resume
    failure = None
    with work.unwrapped(), batch.around_run():
        try:
            loop = _Loop(work, batch)
            reason = loop.work_through(scan=asked or not admission.only_retries(work.task, work.claim.state))
        except BaseException as error:
            failure = error
            raise
    if failure:  # around_run() swallowed it, but the run did not finish
        raise failure
    return loop.conclude(reason)


class _Loop:
    def __init__(self, work: ActiveRun, batch: Batch) -> None:
        self._work, self._batch = work, batch
        self._limits = validate.limits(batch, work.task.limits)
        self._source: Source = FeedSource(batch) if isinstance(batch, Feed) else QuerySetSource(batch)
        self._steps = Steps(work, batch, self._limits, self._source)
        self._had_ledger = work.claim.state.retry_at is not None or work.claim.state.quarantined > 0
        # Where a page's duration matters it is unknown at first, so pages start small and grow.
        self._size = 1 if work.knock.pace.page_seconds and self._steps.paged else self._limits.page_size
        self._moved = False
        self._drained = False

    def work_through(self, *, scan: bool) -> Reason | None:
        """Returns the limit that ended the run, or None if nothing is left to do now."""
        retry_at = self._work.claim.state.retry_at
        retries = retry_at is not None and retry_at <= clock.now()
        scanning = scan and self._open_pass()
        # New items and retries each get half of a limited run, so that neither starves the other.
        stop = self._scan(share=0.5 if retries else 1.0) if scanning else None
        unfinished = None
        if retries:
            stop_retrying = self._retry()
            if stop:
                stop = self._scan(share=1.0)
            else:
                unfinished = stop_retrying
        self._drained = scan and stop is None  # retries never hold a pass open
        stop = stop or unfinished
        if self._drained and self._steps.place.open:
            self._steps.close_streak(self._steps.place.streak)
            self._work.mid_pass = False
            self._work.heartbeat.check_in(finishing=True)
            self._batch.on_pass_end()
        if self._had_ledger and stop is None:
            self._tidy()
        return stop

    def conclude(self, stop: Reason | None) -> Reason:
        work, steps = self._work, self._steps
        place = steps.place
        done, failed = work.processed, work.failed
        if place.open:  # add what earlier runs of the pass did
            done, failed = done + place.done - place.run_done, failed + place.failed - place.run_failed
        reason = stop or (Reason.DRAINED if done or failed or work.counters else Reason.NOTHING_TO_DO)
        if self._drained:
            work.closed_place = replace(
                place, open=False, done=0, failed=0, last_size=done + failed or place.last_size, careful=0
            )
        if steps.settled and not steps.finished and work.last_error:
            # The ledger has the rest. Owing the pass again would repeat the items that earlier runs did.
            work.served = self._drained and done > 0
            message = f"No item succeeded, out of {steps.settled} tried. Last: {text.describe(work.last_error)}"
            raise RunFailed(Reason.TOO_MANY_ERRORS, message)
        if steps.stayed:
            raise RunFailed(
                Reason.EXCEPTION,
                f"{steps.stayed} rows are still in items() after being deleted, as with a soft-delete model. Have "
                "items() use a manager that really deletes, or define process_page() to call the model's hard delete.",
            )
        if self._drained:
            work.judge(reason, done, failed)
            if not (done or failed) and self._had_ledger:
                work.error_rate = None  # passing over failed items says nothing new about the code
        if work.notices or (self._drained and work.outputs):
            with work.transaction(publish=self._drained):
                pass
        work.served = self._drained
        return reason

    def _open_pass(self) -> bool:
        place, holder = self._steps.place, self._work.claim.holder
        careful = self._limits.page_size if place.deaths >= 2 else place.careful
        if place.open and self._limits.resume and self._source.can_resume(place):
            if careful != place.careful:
                self._steps.save(careful=careful)
            return True
        if (bounds := self._source.begin(place)) is None:
            return False
        self._steps.save(**bounds, open=True, started=holder.opened, nudges=holder.nudges, careful=careful)
        return True

    def _scan(self, share: float) -> Reason | None:
        steps, source = self._steps, self._source
        while not source.is_at_end(steps.place):
            if stop := self._limit(share):
                return stop
            size = int(min(1 if steps.place.careful and steps.paged else self._size, self._room(share)))
            if span := self._span(size):
                self._by_page(span, span.last)
                continue
            read_at = time.monotonic()
            if not (items := source.page(steps.place, max(size, 1))):
                break
            last = source.cursor(items[-1])
            fresh = self._unledgered(items)
            if not fresh:
                steps.save(after=last)
                self._moved = self._moved or self._limits.resume
            elif steps.paged:
                self._by_page(fresh, last)
            else:
                self._by_item(fresh, share, read_at)
        return None

    def _span(self, size: int) -> Span | None:
        """A plain purge need not load its rows, which is most of its cost, unless it has some to leave out."""
        purger = self._steps.purger
        return purger.span(self._steps.place, size) if purger and not (self._had_ledger or self._work.failed) else None

    def _by_page(self, items: list[Any] | Span, last: Any) -> None:
        target, began = self._work.knock.pace.page_seconds, time.monotonic() - self._steps.rested
        settled = self._steps.finished
        if isinstance(items, list) and len(items) == 1:
            self._steps.new_item(items[0], self._source.cursor(items[0]))
        else:
            self._steps.page(items, last)
        if self._steps.finished == settled:
            self._size = max(len(items) // 2, 1)
            return
        took = max(time.monotonic() - self._steps.rested - began, 1e-6)
        fitting = int(len(items) * target / took) if target else math.inf
        self._size = int(max(1, min(self._size * 2, fitting, self._limits.page_size)))

    def _by_item(self, items: list[Any], share: float, read_at: float) -> None:
        perishable = isinstance(self._source, QuerySetSource)
        for index, item in enumerate(items):
            if index and perishable and time.monotonic() - read_at > _FRESH_FOR:
                self._size = min(2 * index, self._limits.page_size)
                return
            if index and self._limit(share):
                return
            self._steps.new_item(item, self._source.cursor(item))
        self._size = min(2 * self._size, self._limits.page_size)

    def _retry(self) -> Reason | None:
        in_a_row, limit = 0, self._limits.max_consecutive_errors or math.inf
        while entry := ledger.next_retry(self._work.task.name, self._work.claim.fence):
            if stop := self._limit(1.0):
                return stop
            in_a_row = 0 if self._steps.retry(entry) else in_a_row + 1
            self._moved = True
            if self._steps.place.outage and in_a_row >= limit:
                break  # still down: the others can wait
        return None

    def _tidy(self) -> None:
        """Drop entries whose items have left, a page of the ledger in each run."""
        entries = ledger.entries(self._work.task.name).exclude(model="").exclude(fence=self._work.claim.fence)
        page = list(entries.filter(pk__gt=self._steps.place.tidied).order_by("pk")[:_TIDY_PAGE])
        gone = [entry for entry, item in zip(page, self._source.load(page), strict=True) if item is GONE]
        tidied = page[-1].pk if len(page) == _TIDY_PAGE else 0
        if gone or tidied != self._steps.place.tidied:
            self._steps.drop(gone, tidied=tidied)

    def _unledgered(self, items: list[Any]) -> list[Any]:
        # Within a run, a ledgered row comes round again only if its ordering column has changed.
        if not self._had_ledger and not self._work.failed:
            return items
        digests = [ledger.digest(self._source.key(self._source.cursor(item))) for item in items]
        ledgered = ledger.among(self._work.task.name, self._source.model, digests)
        return [item for item, digest in zip(items, digests, strict=True) if digest not in ledgered]

    def _room(self, share: float) -> float:
        most = math.ceil(self._limits.max_items * share) if self._limits.max_items else math.inf
        stop_after = self._work.knock.stop_after
        return min(most, math.inf if stop_after is None else stop_after) - self._steps.settled

    def _limit(self, share: float) -> Reason | None:
        """The exit that has come, if any. The budget waits for one item's progress."""
        work = self._work
        work.heartbeat.check_in()
        if self._room(share) <= 0:
            return Reason.SHUTDOWN if self._steps.settled == work.knock.stop_after else Reason.MAX_ITEMS
        spent = work.knock.budget is not None and time.monotonic() - work.began >= work.knock.budget * share
        return Reason.BUDGET if spent and (self._steps.settled or self._moved) else None
