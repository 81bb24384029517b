"""What happens when an item fails: it enters the ledger, is retried, and in the end is quarantined."""

from collections.abc import Collection
from enum import Enum, auto
from functools import partial
from typing import Any

from maintenance import signals, text
from maintenance.batch.commit import Committer, Write
from maintenance.batch.first_attempts import DeparturesSinceFirstAttempt, FirstAttempts
from maintenance.batch.protection.watch import WriteConflict
from maintenance.batch.sources.base import GONE, ItemLeft, Source
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules import waits
from maintenance.rules.options import Limits
from maintenance.rules.progress import UNPROVEN, Breaker, Position, Progress
from maintenance.rules.result import Reason, RetryLater, StopBatch
from maintenance.rules.state import PutOffBy
from maintenance.run.active import ActiveRun
from maintenance.run.endings import RunStopped
from maintenance.store import clock, database, ledger
from maintenance.store.vendors.base import Fault

_MOST_POSTPONED = 10


class ItemDied(ledger.ItemFault):
    """Stands in for the error of an item that took its run down with it."""

    cause = FailedItem.Cause.DIED


class EarlierError(Exception):
    """Stands in for an error of an earlier run, of which only the text is left."""


class Failure(Enum):
    """What a new item's failure suggests about an outage."""

    COUNTED = auto()  # It is one more failure in a row.
    REACHED_LIMIT = auto()  # It is the last of max_consecutive_errors in a row.


class Retries:
    def __init__(self, run: ActiveRun, batch: Batch, limits: Limits, source: Source, commits: Committer) -> None:
        self._run, self._batch, self._limits, self._source, self._commits = run, batch, limits, source, commits
        self._name, self._fence = run.task.name, run.claim.fence
        self._entries = ledger.entries(self._name)
        self._errors: dict[str, BaseException] = {}  # These are kept for on_quarantine(), by the item's digest.
        self._postponed = 0
        self._first_attempts = FirstAttempts(run, batch, source, commits)
        self.departures = DeparturesSinceFirstAttempt(run, source, commits, self._first_attempts)
        self.had_entries = run.claim.state.retry_at is not None or run.claim.state.quarantined > 0

    @property
    def may_have_entries(self) -> bool:
        ahead = self._commits.progress.breaker.done_ahead
        return bool(self.had_entries or self._run.effects.failed or self._postponed or ahead)

    def without_entries(self, items: list[Any]) -> list[Any]:
        """Leave out the items that are in the ledger, and those that were done ahead of the cursor."""
        if not self.may_have_entries:
            return items
        digests = [ref.digest for ref in self._source.refs([*map(self._source.position, items)])]
        ledgered = ledger.among(self._name, self._source.model, digests) | {*self._commits.progress.breaker.done_ahead}
        return [item for item, digest in zip(items, digests, strict=True) if digest not in ledgered]

    def before_new_item(self, position: Position) -> BaseException | None:
        """Make sure that a crash or hang can be traced to this item. Return an error if one already has been."""
        commits, refs = self._commits, self._source.refs
        error = self._record_attempt(refs([position])[0].digest) if commits.progress.probe.items_left else None
        # The digest can cost a query, so it is worked out only if the run hangs before its next commit.
        before = commits.progress
        self._run.heartbeat.item_in_hand = lambda: refs([position])[0].digest if commits.progress is before else ""
        return error

    def after_handler(self, before: Breaker) -> None:
        """If a success has just ended a run of failures, those were no outage, and their quarantine can go ahead."""
        if before.failed_in_a_row and not self._commits.progress.breaker.failed_in_a_row:
            self.quarantine_spent(before.failed_in_a_row)

    def new_item_failed(self, position: Position, error: BaseException, limit: int | None) -> Failure | None:
        """Put the item in the ledger, and move the cursor past it. Return None if a visitor caused the failure."""
        commits = self._commits
        entry = ledger.new_entry(self._name, self._source.refs([position])[0], self._run.times)
        # With atomic=False, a timed-out call cannot be repeated to see whether a lock held it up. We assume so once.
        if commits.gave_way(error) or (not self._run.task.atomic and database.fault(error) is Fault.TIMEOUT):
            self._postpone(entry, error, commits.progress.advanced(position))
            return None
        if isinstance(error, WriteConflict):
            self._quarantine_conflict(entry, error, commits.progress.advanced(position))
            return None
        in_a_row = (*commits.progress.breaker.failed_in_a_row, entry.digest)
        tripped = limit is not None and len(in_a_row) >= limit
        progress = commits.progress.advanced(position).failed(entry.digest, limit)
        self._fail(entry, error, progress, refund=in_a_row if tripped else ())
        # With a limit, quarantine waits until a success shows that this failure was not the start of an outage.
        if limit is None:
            self._quarantine_if_spent(entry)
        return Failure.REACHED_LIMIT if tripped else Failure.COUNTED

    def try_ahead(self, item: Any) -> bool:
        """Handle an item ahead of the cursor, and return whether that ended the outage.

        A failure is not recorded, since the scan has yet to come to the item.
        """
        (ref,) = self._source.refs([self._source.position(item)])
        error = self._handle(item, self._commits.progress.tried_ahead(ref.digest))
        if isinstance(error, WriteConflict) and not self._commits.gave_way(error):
            entry = ledger.new_entry(self._name, ref, self._run.times)
            self._quarantine_conflict(entry, error, self._commits.progress)
        return not self._commits.progress.breaker.outage

    def try_out_of_turn(self, item: Any, position: Position) -> None:
        """Handle an item that the scan may never come to, and put it in the ledger if it fails."""
        commits = self._commits
        if error := self.before_new_item(position) or self._handle(item, commits.progress):
            entry = ledger.new_entry(self._name, self._source.refs([position])[0], self._run.times)
            if commits.gave_way(error):
                self._postpone(entry, error, commits.progress)
            else:
                self._fail(entry, error, commits.progress.passed_over(entry.digest))
                self._quarantine_if_spent(entry)

    def quarantine_rejected(self) -> None:
        """Quarantine the items that the source could not key or store, before the cursor moves past them."""
        rejected, self._source.rejected = self._source.rejected, {}
        for ref, error in rejected.items():
            if not ledger.among(self._name, ref.model, [ref.digest]):
                entry, self._run.last_error = ledger.new_entry(self._name, ref, self._run.times), error
                write = partial(ledger.record, entry, error, self._limits, self._fence, charge=True, final=True)
                self._commits.save(self._commits.progress, write, failed=1)
                self._announce(entry, error, quarantined=True)

    def delay_due(self) -> None:
        """Put off the due retries during an outage. The task itself does not back off, so new items go on."""
        wait = waits.back_off(self._run.claim.state.consecutive_failures + 1, 0.0)
        due = self._entries.filter(retry_at__lte=clock.now())
        self._commits.save(self._commits.progress, partial(due.update, retry_at=clock.now() + wait))

    def next_due(self) -> FailedItem | None:
        return self._first_attempts.next_due()

    def try_again(self, entry: FailedItem) -> bool:
        """Give a failed item another attempt. Return False if it failed again."""
        died_before = entry.cause == FailedItem.Cause.DIED
        with self._first_attempts.repeated(entry) as item:
            error = ItemLeft() if item is GONE else self._record_attempt(entry.digest, proves=died_before)
            error = error or self._handle(item, self._commits.progress, self._first_attempts.on_success(entry))
        if isinstance(error, ItemLeft):
            self.departures.drop([entry], self._commits.progress)
        elif error and self._commits.gave_way(error):
            self._postpone(entry, error, self._commits.progress)
        elif isinstance(error, WriteConflict):
            self._quarantine_conflict(entry, error, self._commits.progress)
        elif error:
            self._fail(entry, error, self._commits.progress.passed_over(entry.digest))
            self._quarantine_if_spent(entry)
            return False
        return True

    def quarantine_spent(self, digests: Collection[str]) -> None:
        """Quarantine those of these items that have used up their attempts."""
        for entry in list(self._entries.filter(digest__in=digests, retry_at__isnull=False)) if digests else ():
            self._quarantine_if_spent(entry)
        self._errors.clear()

    def _record_attempt(self, digest: str, *, proves: bool = True) -> BaseException | None:
        """Store which item is about to be tried, so that a later run knows whom to blame if this process dies.

        Return an error if the item has been blamed that way. Without `proves`, it takes two deaths to blame it.
        """
        if digest == (suspect := self._commits.progress.probe.suspect):
            return ItemDied("The run died or hung while it was handling this item.")
        named = digest if proves or suspect == UNPROVEN + digest else UNPROVEN + digest
        self._commits.save(self._commits.progress.attempting(named))
        return None

    def _handle(self, item: Any, progress: Progress, remove_entry: Write | None = None) -> BaseException | None:
        error = self._commits.handle([item], progress, remove_entry)
        self.after_handler(progress.breaker)
        return error

    def _fail(self, entry: FailedItem, error: BaseException, progress: Progress, refund: Collection[str] = ()) -> None:
        def write() -> None:
            ledger.record(entry, error, self._limits, self._fence, charge=self._costs_attempt(error))
            if refund:
                ledger.refund(self._name, refund)

        self._run.last_error = self._errors[entry.digest] = error
        self._commits.save(progress, write, failed=1)
        if refund or not self._is_spent(entry, error):
            self._announce(entry, error, quarantined=False)  # A last attempt is announced with its quarantine.

    def _announce(self, entry: FailedItem, error: BaseException, *, quarantined: bool) -> None:
        details = {"name": self._name, "key": entry.key, "exception": error, "quarantined": quarantined}
        signals.item_failed.send_robust(self._run.task.body, **details)

    def _quarantine_conflict(self, entry: FailedItem, error: WriteConflict, progress: Progress) -> None:
        """The handler's outside effect has happened and its write has not, which only a person can settle."""
        self._run.last_error = error
        write = partial(ledger.record, entry, error, self._limits, self._fence, charge=True, final=True)
        self._commits.save(progress.passed_over(entry.digest), write, failed=1)
        self._quarantine(entry, error)

    def _postpone(self, entry: FailedItem, error: BaseException, progress: Progress) -> None:
        if isinstance(error, WriteConflict):
            entry.traceback = text.block(error)  # The error lists the values that were not saved.
        self._commits.save(progress.passed_over(), partial(ledger.postpone, entry, self._fence))
        self._postponed += 1
        self._run.put_off_by = PutOffBy.VISITORS
        if self._postponed >= _MOST_POSTPONED:  # Someone holds a whole stretch of rows, so come back later.
            raise RunStopped(Reason.STOPPED)

    def _costs_attempt(self, error: BaseException) -> bool:
        # An item that kills its process loses an attempt even in an outage, or it would go on killing for ever.
        return not self._commits.progress.breaker.outage or isinstance(error, ItemDied)

    def _is_spent(self, entry: FailedItem, error: BaseException) -> bool:
        return self._costs_attempt(error) and ledger.is_exhausted(entry, self._limits)

    def _quarantine_if_spent(self, entry: FailedItem) -> None:
        error = self._errors.pop(entry.digest, None) or EarlierError(entry.error)
        if self._is_spent(entry, error):
            self._quarantine(entry, error)

    def _quarantine(self, entry: FailedItem, error: BaseException) -> None:
        # The mark commits together with the hook. If it came first, a crash would skip the hook for good.
        mark = partial(self._entries.filter(pk=entry.pk).update, retry_at=None, released_at=None, fence=self._fence)
        progress = self._commits.progress

        def hook(fresh: Any) -> None:
            with self._commits.item_times():
                self._batch.on_quarantine(fresh[0], error)

        with self._first_attempts.repeated(entry) as item:
            try:
                failure = self._commits.call_hook(hook, [] if item is GONE else [item], mark)
            except (StopBatch, RetryLater) as raised:
                failure = raised
        if failure:
            log.warning("%s: on_quarantine failed for %s: %s", self._name, entry.key, text.describe(failure))
            self._commits.save(progress, mark)
        self._announce(entry, error, quarantined=True)
