"""The batch loop: open or resume a pass, scan its new items, retry failed ones, and say how the run ended."""

from maintenance import text
from maintenance.batch import departures, sources
from maintenance.batch.backfill.handling import BackfillCommitter, BackfillRetries
from maintenance.batch.backfill.sweeps import Sweeps
from maintenance.batch.brake.gauge import Gauge
from maintenance.batch.brake.limiter import Limiter, PassHeld
from maintenance.batch.commit import Committer
from maintenance.batch.exits import Exits
from maintenance.batch.files import removal
from maintenance.batch.outages import Outages
from maintenance.batch.retries import Retries
from maintenance.batch.scan import Scan
from maintenance.batch.sources.purge import PurgeSource
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare import validate
from maintenance.declare.batch import Batch, Purge
from maintenance.rules import admission, backlog, brake
from maintenance.rules.admission import RunMode
from maintenance.rules.brake import Brake, HeldBy
from maintenance.rules.progress import Cursor, can_resume
from maintenance.rules.result import Reason
from maintenance.rules.state import PutOffBy, State
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.endings import Ending, RunFailed, reason_for
from maintenance.run.transaction import fenced, unfenced
from maintenance.run.window_and_throttle import WindowAndThrottle
from maintenance.store import clock, handled_rows, ledger

# A feed may grow as fast as it is handled, so neither its run nor its pass waits for an empty page for ever.
_FEED_BUDGET, _LONGEST_FEED_PASS = 30.0, 3600.0
_STAYED = (
    "rows are still in items() after being deleted, as with a soft-delete model. Have items() use a manager that "
    "really deletes, or define process_page() to call the model's hard delete."
)


def run_batch(
    run: ActiveRun, context: RunContext, window_and_throttle: WindowAndThrottle, loop_class: "type[Loop]"
) -> Ending:
    batch = validate.new_batch(run.task)
    batch.run = context
    run.outputs.mid_pass = run.claim.state.progress.open and validate.limits(batch, run.task.limits).resume
    # A forced run, or a request that won the dice, opens a pass whether or not one is due.
    scan = run.request.mode is not RunMode.IF_DUE or not admission.only_retries(run.task, run.claim.state)
    scan = scan or run.claim.state.brake.hold is not None
    run.period.is_for_work = scan
    failure = None
    with unfenced(run), batch.around_run():
        try:
            loop = loop_class(run, batch, window_and_throttle)
            stop, drained = loop.work(scan=scan)
            if isinstance(batch, Purge) and batch.delete_files:
                removal.after_purge(run)
            # The count reads items(), so it needs the schema or tenant that around_run() has entered.
            loop.measure_backlog(stop, drained=drained)
        except BaseException as error:
            failure = error
            raise
    if failure:  # around_run() swallowed the error, but the run did not finish.
        raise failure
    return loop.ending(stop, drained=drained)


class Loop:
    def __init__(self, run: ActiveRun, batch: Batch, window_and_throttle: WindowAndThrottle) -> None:
        self._run, self._batch = run, batch
        self._limits = validate.limits(batch, run.task.limits)
        self._source = sources.of(batch)
        self._sweeps: Sweeps | None = None
        if run.task.once and isinstance(self._source, QuerySetSource):
            self._sweeps = Sweeps(run.task.name, self._limits, self._source, run.claim.state.progress)
            commits = BackfillCommitter(run, batch, self._source)
            retries = BackfillRetries(run, batch, self._limits, self._source, commits)
            commits.sweeps = retries.sweeps = self._sweeps
            self._commits: Committer = commits
            self._retries: Retries = retries
        else:
            self._commits = Committer(run, batch, self._source)
            self._retries = Retries(run, batch, self._limits, self._source, self._commits)
        self._served = False  # Whether the run has done all that made it due.
        self._held: PassHeld | None = None
        self._limiter = Limiter(run, self._limits, self._source, self._commits)
        self._prepare_scan(window_and_throttle)

    def _prepare_scan(self, window_and_throttle: WindowAndThrottle) -> None:
        run, limits, source, commits, retries = self._run, self._limits, self._source, self._commits, self._retries
        budget = _FEED_BUDGET if run.request.budget is None and not source.sees_whole_pass else run.request.budget
        self._outages = Outages(limits.max_consecutive_errors, source, commits, retries)
        self._exits = Exits(run, window_and_throttle, limits, commits, self._outages, source, budget)
        self._exits.allowed = self._limiter.room
        self._scan = Scan(run, limits, source, commits, retries, self._outages, self._exits)

    def work(self, *, scan: bool) -> tuple[Reason | None, bool]:
        """Return the limit that ended the run, if any, and whether the pass reached its end."""
        try:
            return self._work(scan=scan)
        except PassHeld as held:
            self._held = held
            return Reason.NEEDS_APPROVAL, False

    def ending(self, stop: Reason | None, *, drained: bool) -> Ending:
        """Decide how the run ended. If the pass is over, check its expectations and publish its files."""
        done = self._commits.progress.counted(self._run.effects.processed, self._run.effects.failed).counts.done
        ending = self._held_ending(self._held) if self._held else self._ending(stop, drained=drained)
        if ending.progress is None or ending.progress.open:
            return ending._replace(brake=self._brake_of_open_pass())
        size = done if self._limiter.permits.keeps_history else 0
        return ending._replace(brake=self._task_state().brake.closed(size, clock.now()))

    def _work(self, *, scan: bool) -> tuple[Reason | None, bool]:
        retry_at = self._run.claim.state.retry_at
        retrying = retry_at is not None and retry_at <= clock.now()
        opened = scan and self._open_pass()
        # New items and retries each get half of a limited run, so that neither starves the other.
        # A partly deleted row may have left items(), so it is finished even if no pass opens.
        stop = self._new_items(share=0.5 if retrying else 1.0) if opened else self._scan.partly_deleted_rows()
        if stop is None:
            self._outages.tripped_at = 0  # A limit that is reached at the last item ends nothing.
        self._retries.quarantine_rejected()
        if stop is Reason.TOO_MANY_ERRORS:
            return stop, False
        self._run.period.is_scanned = stop is None
        stop_retrying = self._failed_items() if retrying else None
        if stop and retrying and opened:
            stop = self._new_items(share=1.0)
        overlong = not self._source.sees_whole_pass and clock.now() - self._run.claim.owner.opened > _LONGEST_FEED_PASS
        drained = scan and (stop is None or (overlong and stop is Reason.BUDGET))  # Retries never hold a pass open.
        if drained and self._commits.progress.open:
            self._retries.quarantine_spent(self._commits.progress.breaker.failed_in_a_row)
            self._run.outputs.mid_pass = False
            self._run.heartbeat.check_in(finishing=True)
            self._batch.on_pass_end()
        if not (stop or stop_retrying) and self._retries.had_entries:
            self._retries.departures.check()
        self._served = drained and stop is None
        return stop or stop_retrying, drained

    def _held_ending(self, held: PassHeld) -> Ending:
        if held.hold.by is HeldBy.AT_MOST and not held.already_waited:
            return Ending(Reason.EXPECTATION, RunFailed(brake.reason(held.hold), Reason.EXPECTATION))
        # Storing each recount would push the task's real runs out of the history.
        recount = held.already_waited and not (self._run.request.mode.forced or self._commits.settled)
        return Ending(Reason.NEEDS_APPROVAL, still_waits=recount)

    def _ending(self, stop: Reason | None, *, drained: bool) -> Ending:
        run, commits = self._run, self._commits
        progress = commits.progress.counted(run.effects.processed, run.effects.failed)
        counts = progress.counts  # While a pass is open, the run is judged by the counts of the whole pass.
        done, failed = (counts.done, counts.failed) if progress.open else (counts.run_done, counts.run_failed)
        reported = run.counters.keys() - {departures.COUNTER} or run.effects.blocked or run.effects.deletes
        reason = stop or (Reason.DRAINED if done or failed or reported else Reason.NOTHING_TO_DO)
        closed = progress.closed() if drained else None
        postponements = ledger.most_postponements(run.task.name) if self._retries.may_have_entries else 0
        if postponements:
            run.put_off_by = PutOffBy.VISITORS
        if run.last_error and ((tried := self._tried_without_success()) or stop is Reason.TOO_MANY_ERRORS):
            what = f"No item succeeded, out of {tried} tried"
            if stop is Reason.TOO_MANY_ERRORS:
                what = f"{self._outages.tripped_at} items failed in a row, which looks like an outage"
            # Each failed item has its own back-off. The whole task backs off only to spare new items in an outage.
            backs_off = progress.breaker.outage and progress.open and not drained
            return Ending(
                Reason.TOO_MANY_ERRORS,
                RunFailed(f"{what}. The last error was: {text.describe(run.last_error)}"),
                # If earlier runs of this pass did some items, it counts as served, or a new pass would repeat them.
                served=self._served and done > 0,
                progress=progress.backed_off() if backs_off else closed,
                backoffs=progress.breaker.backoffs + 1 if backs_off else 0,
            )
        try:
            if commits.stayed:
                raise RunFailed(f"{commits.stayed} {_STAYED}")
            rate = run.judge(reason, done, failed, approved=self._may_exceed_at_most(done)) if drained else None
            if run.effects.notices or (drained and run.outputs):
                with fenced(run, publish=drained):
                    pass
        except BaseException as error:
            # A backfill whose pass closed without serving it would start again, and handle the rows that stayed twice.
            stays_open = self._sweeps is not None and self._sweeps.cursor.rows_stayed
            return Ending(reason_for(error, run.request.interrupts), error, progress=None if stays_open else closed)
        only_skipped_failed_items = self._retries.had_entries and not (done or failed)
        # One item that gives way once is routine. A run that only puts work off, or does so again, is no success.
        if not stop and postponements > (1 if commits.done else 0):
            reason = Reason.POSTPONED
        return Ending(
            reason, served=self._served, progress=closed, error_rate=None if only_skipped_failed_items else rate
        )

    def _new_items(self, share: float) -> Reason | None:
        """Scan to the end of the pass, which for a backfill includes its last looks. Return why it stopped short."""
        stop = self._sweep(share)
        while stop is None and self._next_sweep():
            stop = self._sweep(share)
        return stop or self._forget_handled_rows()

    def _sweep(self, share: float) -> Reason | None:
        """Scan to the cursor's end. Each time that the pass has used up its allowance, have it judged again."""
        commits = self._commits
        while (stop := self._scan.new_items(share)) is Reason.NEEDS_APPROVAL:
            if not (items := self._source.page(commits.progress.cursor, self._limits.page_size)):
                return None
            last, gauge = self._source.position(items[-1]), self._gauge([commits.progress.cursor])
            self._retries.quarantine_rejected()
            if not self._retries.without_entries(items):
                commits.save(commits.progress.advanced(last))
                self._exits.made_progress = self._exits.made_progress or self._limits.resume
            elif self._limiter.is_at_most and gauge.deletions and gauge.to_handle == 0:
                return None  # Only protected rows are left.
            else:
                if left := self._limiter.renew(gauge):
                    commits.save(commits.progress.estimated(left))
                self._limiter.allow_one()
        return stop

    def _failed_items(self) -> Reason | None:
        with self._limiter.retrying():
            stop = self._scan.failed_items()
        if stop is not Reason.NEEDS_APPROVAL:
            return stop
        gauge = self._gauge([self._commits.progress.cursor])
        raise self._limiter.permits.held_at_most(self._run.claim.state, gauge)

    def _gauge(self, cursors: list[Cursor]) -> Gauge:
        """A purge calls items() again for each page, so what is left must be counted by the rule as it is now."""
        return Gauge(sources.of(self._batch) if isinstance(self._source, PurgeSource) else self._source, cursors)

    def _task_state(self) -> State:
        return self._run.claim.state

    def _brake_of_open_pass(self) -> Brake | None:
        return self._limiter.brake_for_next_run()

    def _may_exceed_at_most(self, done: int) -> bool:
        return done <= self._limiter.permits.most_items(self._task_state())

    def _next_sweep(self) -> bool:
        """Move a backfill on to a last look, or to its finish. Return whether it has moved."""
        sweeps, progress = self._sweeps, self._commits.progress
        if not (sweeps and progress.cursor.record):
            return False
        # A purge whose rows stay after being deleted is about to fail, and a look would only delete them again.
        cursor = progress.cursor.finish(rows_stayed=False) if self._commits.stayed else sweeps.after(progress.cursor)
        self._commits.save(progress._replace(cursor=cursor))
        sweeps.cursor = cursor
        sweeps.require_an_end()
        return True

    def _forget_handled_rows(self) -> Reason | None:
        """Delete a finished backfill's record of handled rows. Return why the run must stop first, if it must."""
        deleted_some = False
        while self._sweeps and (rows := handled_rows.page(self._run.task.name)) is not None:
            if deleted_some and (stop := self._exits.reached()):
                return stop
            self._commits.save(self._commits.progress, rows.delete)
            deleted_some = self._exits.made_progress = True
        return None

    def measure_backlog(self, stop: Reason | None, *, drained: bool) -> None:
        """Only work that needs more than one run is counted, so a batch that keeps up pays nothing."""
        run, known, progress, now = self._run, self._run.claim.state.backlog, self._commits.progress, clock.now()
        if drained and known:
            size = progress.counts.done + progress.counts.failed
            run.measured_backlog, run.backlog = True, backlog.after_pass(known, self._count_backlog(), size, now)
        elif stop in (Reason.BUDGET, Reason.MAX_ITEMS) and not drained:
            due = not known or abs(now - known.measured_at) >= backlog.MEASURE_EVERY
            if due and (count := self._count_backlog()):
                run.measured_backlog, run.backlog = True, backlog.measured(known, count, now)

    def _count_backlog(self) -> backlog.Count | None:
        return self._source.backlog(self._commits.progress)

    def _open_pass(self) -> bool:
        """Resume the open pass from its cursor, or open a new one. False if there are no items."""
        stored, owner, sweeps = self._commits.progress, self._run.claim.owner, self._sweeps
        progress = stored.probing_if_needed(self._limits.page_size)
        if not (
            sweeps.can_resume(stored) if sweeps else self._limits.resume and can_resume(stored, self._source.order)
        ):
            if (cursor := sweeps.begin(stored) if sweeps else self._source.begin(stored.cursor)) is None:
                return False
            progress = progress.opened(cursor, owner.opened, owner.nudges)
            # A pass that is held is not opened, so that it takes in the rows as they are when it is let go.
            if not stored.open and (left := self._limiter.renew(Gauge(self._source, [cursor]))):
                progress = progress.estimated(left)
        elif sweeps:
            progress = sweeps.adopted(progress)
        if progress != stored:
            self._commits.save(progress)
        if sweeps:
            sweeps.cursor = progress.cursor
            sweeps.check_ordering()
        return True

    def _tried_without_success(self) -> int:
        """Return how many items were tried if none of them succeeded, and otherwise 0."""
        return 0 if self._commits.done else self._commits.settled
