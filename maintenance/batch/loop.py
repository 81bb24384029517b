"""The batch loop: scan new items, give failed ones their retries, and leave by a named exit."""

import math
import time
from collections.abc import Sized
from typing import Any

from maintenance import text
from maintenance.batch import departures, sources
from maintenance.batch.commit import Committer
from maintenance.batch.outages import Outages
from maintenance.batch.retries import Retries
from maintenance.declare import validate
from maintenance.declare.batch import Batch, defines
from maintenance.rules import admission
from maintenance.rules.admission import Ask
from maintenance.rules.page_size import PageSize
from maintenance.rules.progress import Position
from maintenance.rules.result import Reason
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.endings import Ending, RunFailed, reason_for
from maintenance.run.holds import Holds
from maintenance.run.transaction import fenced, unfenced
from maintenance.store import clock

# A feed may grow as fast as it is handled, so neither its run nor its pass waits for an empty page for ever.
_FEED_BUDGET, _LONGEST_FEED_PASS = 30.0, 3600.0
_SMALL_PAGE = 100  # a forced run starts with whole pages if the site has already made them this small
_STAYED = (
    "rows are still in items() after being deleted, as with a soft-delete model. Have items() use a manager that "
    "really deletes, or define process_page() to call the model's hard delete."
)


def run_batch(run: ActiveRun, context: RunContext, holds: Holds) -> Ending:
    batch: Batch = run.task.body()
    batch.run = context
    run.outputs.mid_pass = run.claim.state.progress.open and validate.limits(batch, run.task.limits).resume
    # A forced run or a win opens a pass whether or not one is due.
    scan = run.request.ask is not Ask.IF_DUE or not admission.only_retries(run.task, run.claim.state)
    failure = None
    with unfenced(run), batch.around_run():
        try:
            loop = _Loop(run, batch, holds)
            stop, drained = loop.work(scan=scan)
        except BaseException as error:
            failure = error
            raise
    if failure:  # around_run() swallowed it, but the run did not finish
        raise failure
    return loop.ending(stop, drained=drained)


class _Loop:
    def __init__(self, run: ActiveRun, batch: Batch, holds: Holds) -> None:
        self._run, self._batch, self._holds = run, batch, holds
        self._limits = validate.limits(batch, run.task.limits)
        self._source = sources.of(batch)
        self._commits = Committer(run, batch, self._source)
        self._retries = Retries(run, batch, self._limits, self._source, self._commits)
        self._outages = Outages(self._limits.max_consecutive_errors, self._source, self._commits, self._retries)
        # How long a page takes is unknown at first, so where that matters, pages start small and grow.
        timed = self._commits.paged and run.request.pace.page_seconds < math.inf and not run.in_test
        chosen = run.request.ask.forced and self._limits.page_size <= _SMALL_PAGE
        self._size = PageSize(1 if timed and not chosen else self._limits.page_size)
        self._budget = run.request.budget
        if self._budget is None and not self._source.sees_whole_pass:
            self._budget = _FEED_BUDGET
        self._moved = self._served = False

    def work(self, *, scan: bool) -> tuple[Reason | None, bool]:
        """Returns the limit that ended the run, if any, and whether the pass drained."""
        retry_at = self._run.claim.state.retry_at
        retrying = retry_at is not None and retry_at <= clock.now()
        # New items and retries each get half of a limited run, so that neither starves the other.
        stop = self._scan(share=0.5 if retrying else 1.0) if scan and self._open_pass() else None
        if stop is None:
            self._outages.tripped_at = 0  # a limit that is reached at the last item ends nothing
        self._retries.set_aside()
        if stop is Reason.TOO_MANY_ERRORS:
            return stop, False
        stop_retrying = self._retry() if retrying else None
        if stop and retrying:
            stop = self._scan(share=1.0)
        overlong = not self._source.sees_whole_pass and clock.now() - self._run.claim.owner.opened > _LONGEST_FEED_PASS
        drained = scan and (stop is None or (overlong and stop is Reason.BUDGET))  # retries never hold a pass open
        if drained and self._commits.progress.open:
            self._retries.quarantine_spent(self._commits.progress.breaker.failed_in_a_row)
            self._run.outputs.mid_pass = False
            self._run.heartbeat.check_in(finishing=True)
            self._batch.on_pass_end()
        if not (stop or stop_retrying) and self._retries.had_entries:
            self._retries.departures.check()
        self._served = drained and stop is None
        return stop or stop_retrying, drained

    def ending(self, stop: Reason | None, *, drained: bool) -> Ending:
        run, commits = self._run, self._commits
        progress = commits.progress.counted(run.effects.processed, run.effects.failed)
        counts = progress.counts  # of the whole pass, if one is open
        done, failed = (counts.done, counts.failed) if progress.open else (counts.run_done, counts.run_failed)
        reported = run.counters.keys() - {departures.COUNTER}
        reason = stop or (Reason.DRAINED if done or failed or reported else Reason.NOTHING_TO_DO)
        closed = progress.closed() if drained else None
        if run.last_error and (stop is Reason.TOO_MANY_ERRORS or (commits.settled and not commits.done)):
            what = f"No item succeeded, out of {commits.settled} tried"
            if stop is Reason.TOO_MANY_ERRORS:
                what = f"{self._outages.tripped_at} items failed in a row, which looks like an outage"
            # Failed items back off by themselves. The task does only to spare new items during an outage.
            spares = progress.breaker.outage and progress.open and not drained
            return Ending(
                Reason.TOO_MANY_ERRORS,
                RunFailed(f"{what}. Last: {text.describe(run.last_error)}"),
                # The ledger has the rest. If earlier runs of the pass did some items, a new pass would repeat those.
                served=self._served and done > 0,
                progress=progress.backed_off() if spares else closed,
                backoffs=progress.breaker.backoffs + 1 if spares else 0,
            )
        try:
            if commits.stayed:
                raise RunFailed(f"{commits.stayed} {_STAYED}")
            rate = run.judge(reason, done, failed) if drained else None
            if run.effects.notices or (drained and run.outputs):
                with fenced(run, publish=drained):
                    pass
        except BaseException as error:
            return Ending(reason_for(error, run.request.interrupts), error, progress=closed)
        no_news = self._retries.had_entries and not (done or failed)  # it only passed over failed items
        return Ending(reason, served=self._served, progress=closed, error_rate=None if no_news else rate)

    def _open_pass(self) -> bool:
        """Resume the open pass from its cursor, or open a new one. False if there are no items."""
        stored, owner = self._commits.progress, self._run.claim.owner
        progress = stored.probing_if_needed(self._limits.page_size)
        if not (stored.open and self._limits.resume and stored.cursor.order == self._source.order):
            if (cursor := self._source.begin(stored.cursor)) is None:
                return False
            progress = progress.opened(cursor, owner.opened, owner.nudges)
        if progress != stored:
            self._commits.save(progress)
        return True

    def _scan(self, share: float) -> Reason | None:
        commits, source = self._commits, self._source
        while not source.is_at_end(cursor := commits.progress.cursor):
            stop = self._limit(share)
            # A pass that is over within a second needs no estimate.
            if commits.progress.total is None and (stop or time.monotonic() - self._run.began > 1):
                commits.save(commits.progress.estimated(source.items_left(cursor)))
            if stop:
                return stop
            probing = commits.progress.probe.items_left and commits.paged
            size = int(min(1 if probing else self._size.items, self._room(share)))
            if not self._retries.may_have_entries and (span := source.span(cursor, size)):
                self._by_page(span, span.last)
                continue
            read_at = time.monotonic()
            if not (items := source.page(cursor, size)):
                break
            last = source.position(items[-1])
            self._retries.set_aside()
            if not (fresh := self._retries.without_entries(items)):
                commits.save(commits.progress.advanced(last))
                self._moved = self._moved or self._limits.resume
            elif commits.paged:
                self._by_page(fresh, last)
            else:
                self._by_item(fresh, share, read_at)
        return None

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
            self._size = self._size.halved(len(items))
        else:
            self._size = self._size.after(len(items), took, self._run.request.pace.page_seconds, self._limits.page_size)

    def _by_item(self, items: list[Any], share: float, read_at: float) -> None:
        for index, item in enumerate(items):
            if index and time.monotonic() - read_at > self._source.fresh_for:
                self._size = PageSize(min(2 * index, self._limits.page_size))
                return
            if (index and self._limit(share)) or not self._try_new(item):
                return
        self._size = PageSize(min(2 * self._size.items, self._limits.page_size))

    def _try_new(self, item: Any) -> bool:
        return self._outages.try_new(item, lambda: not self._limit(1.0))

    def _retry(self) -> Reason | None:
        in_a_row, limit = 0, self._limits.max_consecutive_errors or math.inf
        while entry := self._retries.next_due():
            if stop := self._limit(1.0):
                return stop
            in_a_row = 0 if self._retries.try_again(entry) else in_a_row + 1
            self._moved = True
            if self._commits.progress.breaker.outage and in_a_row >= limit:
                self._retries.delay_due()
                break
        return None

    def _room(self, share: float) -> float:
        most = math.ceil(self._limits.max_items * share) if self._limits.max_items else math.inf
        return min(most, self._run.request.pace.most_items) - self._commits.settled

    def _limit(self, share: float) -> Reason | None:
        """The exit that has come, if any. The budget waits for one item's progress."""
        run, settled = self._run, self._commits.settled
        run.heartbeat.check_in()
        if self._outages.tripped_at:
            return Reason.TOO_MANY_ERRORS
        if self._commits.reconnected and defines(type(self._batch), "around_run"):
            return Reason.STOPPED  # whatever it set on the old connection is gone
        if held := self._holds.reason():
            return held
        if self._room(share) <= 0:
            return Reason.SHUTDOWN if settled == run.request.pace.most_items else Reason.MAX_ITEMS
        spent = self._budget is not None and time.monotonic() - run.began >= self._budget * share
        return Reason.BUDGET if spent and (settled or self._moved) else None
