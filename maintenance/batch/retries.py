"""What happens when an item fails: the ledger, its retries, its quarantine, and the outage breaker."""

from collections.abc import Collection, Sized
from contextlib import suppress
from functools import partial
from typing import Any

from maintenance import text
from maintenance.batch.commit import Code, Committer, gave_way
from maintenance.batch.sources.base import GONE, ItemLeft, Source
from maintenance.declare.batch import Batch, defines
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules.options import WATCHDOG, Limits
from maintenance.rules.progress import Position, Progress
from maintenance.rules.result import Reason, RetryLater, StopBatch
from maintenance.run.active import ActiveRun
from maintenance.run.endings import RunFailed, RunStopped
from maintenance.store import jobs, ledger

LEFT = "items_left"  # the counter of failed items that left items() with retries to come
_MOST_POSTPONED = 10


class ItemDied(Exception):
    """Stands in for the error of an item that took its run down with it."""


class EarlierError(Exception):
    """Stands in for an error of an earlier run, of which only the text is left."""


class Retries:
    def __init__(self, run: ActiveRun, batch: Batch, limits: Limits, source: Source, commits: Committer) -> None:
        self._run, self._batch, self._limits, self._source, self._commits = run, batch, limits, source, commits
        self._name, self._fence = run.task.name, run.claim.fence
        self._entries = ledger.entries(self._name)
        self._errors: dict[str, BaseException] = {}  # for on_quarantine()
        self._postponed = 0
        self.had_entries = run.claim.state.retry_at is not None or run.claim.state.quarantined > 0

    @property
    def may_have_entries(self) -> bool:
        return self.had_entries or self._run.effects.failed > 0 or self._postponed > 0

    def without_entries(self, items: list[Any]) -> list[Any]:
        """The scan leaves failed items to their retries."""
        if not self.may_have_entries:
            return items
        digests = [ref.digest for ref in self._source.refs([*map(self._source.position, items)])]
        ledgered = ledger.among(self._name, self._source.model, digests)
        return [item for item, digest in zip(items, digests, strict=True) if digest not in ledgered]

    def try_page(self, items: Sized, last: Position) -> None:
        self._handle(items, self._commits.progress.advanced(last))

    def try_new(self, item: Any) -> None:
        """Handle an item from the scan. If it fails, it enters the ledger as the cursor moves past it."""
        commits, position = self._commits, self._source.position(item)
        probing = commits.progress.probe.items_left
        error = self._record_attempt(self._source.refs([position])[0].digest) if probing else None
        before, refs = commits.progress, self._source.refs
        self._run.heartbeat.item_in_hand = lambda: refs([position])[0].digest if commits.progress is before else ""
        if not (error := error or self._handle([item], commits.progress.advanced(position))):
            return
        entry = ledger.new_entry(self._name, self._source.refs([position])[0])
        if gave_way(error):
            self._postpone(entry, commits.progress.advanced(position))
            return
        limit = self._limits.max_consecutive_errors
        in_a_row = (*commits.progress.breaker.failed_in_a_row, entry.digest)
        progress = commits.progress.advanced(position).failed(entry.digest, limit)
        tripped = limit is not None and len(in_a_row) >= limit
        self._fail(entry, error, progress, refund=in_a_row if tripped else ())
        if tripped:
            message = f"{len(in_a_row)} items failed in a row, which looks like an outage. Last: {text.describe(error)}"
            raise RunFailed(message, Reason.TOO_MANY_ERRORS)
        if limit is None:  # otherwise quarantine waits until a success shows that this was not the start of an outage
            self._quarantine_if_spent(entry)

    def next_due(self) -> FailedItem | None:
        return ledger.next_retry(self._name, self._fence)

    def try_again(self, entry: FailedItem) -> bool:
        """Give a failed item another attempt. False if it failed again."""
        (item,) = self._source.load([entry])
        error = ItemLeft() if item is GONE else self._record_attempt(entry.digest)
        error = error or self._handle([item], self._commits.progress, self._entries.filter(pk=entry.pk).delete)
        if isinstance(error, ItemLeft):
            self._drop([entry], self._commits.progress)
        elif error and gave_way(error):
            self._postpone(entry, self._commits.progress)
        elif error:
            self._fail(entry, error, self._commits.progress.passed_over(entry.digest))
            self._quarantine_if_spent(entry)
            return False
        return True

    def quarantine_spent(self, digests: Collection[str]) -> None:
        """These failures were no outage, so the items that have used up their attempts are quarantined."""
        for entry in list(self._entries.filter(digest__in=digests, retry_at__isnull=False)) if digests else ():
            self._quarantine_if_spent(entry)
        self._errors.clear()

    def drop_departed(self) -> None:
        """Drop entries whose items have left items(), checking one page of the ledger in each run."""
        if not self.had_entries:
            return
        progress = self._commits.progress
        page = ledger.page(self._entries.exclude(model="").exclude(fence=self._fence), progress.ledger_cursor)
        checked = progress.ledger_checked(page[-1].pk if len(page) == ledger.PAGE else 0)
        gone = self._gone(page)
        if gone and defines(type(self._batch), "on_quarantine"):
            # The hook may have removed the item at once. Its entry stays until the watchdog has raised the alert.
            watched = jobs.read(WATCHDOG).last_success or 0.0
            gone = [entry for entry in gone if entry.retry_at is not None or entry.last_failed < watched]
        if gone or checked != progress:
            self._drop(gone, checked)

    def _record_attempt(self, digest: str) -> BaseException | None:
        """If the process dies in this attempt, the next run finds the item named here, and fails it untried."""
        if digest == self._commits.progress.probe.suspect:
            return ItemDied("The run died or hung while it was handling this item.")
        self._commits.save(self._commits.progress.attempting(digest))
        return None

    def _handle(self, items: Sized, progress: Progress, write: Code | None = None) -> BaseException | None:
        error = self._commits.handle(items, progress, write)
        if progress.breaker.failed_in_a_row and not self._commits.progress.breaker.failed_in_a_row:
            self.quarantine_spent(progress.breaker.failed_in_a_row)
        return error

    def _fail(self, entry: FailedItem, error: BaseException, progress: Progress, refund: Collection[str] = ()) -> None:
        def write() -> None:
            ledger.record(entry, error, self._limits, self._fence, charge=self._is_charged(error))
            if refund:
                self._entries.filter(digest__in=refund, retry_at__isnull=False).update(attempts=0)

        self._run.last_error = self._errors[entry.digest] = error
        self._commits.save(progress, write, failed=1)

    def _postpone(self, entry: FailedItem, progress: Progress) -> None:
        self._commits.save(progress.passed_over(), partial(ledger.postpone, entry, self._fence))
        self._postponed += 1
        if self._postponed >= _MOST_POSTPONED:  # someone holds a whole stretch of rows, so come back later
            raise RunStopped(Reason.STOPPED)

    def _is_charged(self, error: BaseException) -> bool:
        # An item that kills its process is charged even in an outage, or it would kill for ever.
        return not self._commits.progress.breaker.outage or isinstance(error, ItemDied)

    def _quarantine_if_spent(self, entry: FailedItem) -> None:
        error = self._errors.pop(entry.digest, None) or EarlierError(entry.error)
        if not (self._is_charged(error) and ledger.is_exhausted(entry, self._limits)):
            return
        # One transaction with the hook, which a crash after the mark would skip for good.
        mark = partial(self._entries.filter(pk=entry.pk).update, retry_at=None, fence=self._fence)
        (item,), progress = self._source.load([entry]), self._commits.progress

        def hook() -> None:
            with suppress(ItemLeft):
                for fresh in () if item is GONE else self._source.lock([item], retry=True):
                    self._batch.on_quarantine(fresh, error)

        try:
            failure = self._commits.call(hook, lambda: progress, mark)
        except (StopBatch, RetryLater) as raised:
            failure = raised
        if failure:
            log.warning("%s: on_quarantine failed for %s: %s", self._name, entry.key, text.describe(failure))
            self._commits.save(progress, mark)

    def _gone(self, entries: list[FailedItem]) -> list[FailedItem]:
        return [entry for entry, item in zip(entries, self._source.load(entries), strict=True) if item is GONE]

    def _drop(self, gone: list[FailedItem], progress: Progress) -> None:
        """If one of these still had retries to come, find all such, so that one notice tells of them."""
        left = {entry.pk: entry.key for entry in gone if entry.retry_at and entry.error != ledger.POSTPONED}
        waiting, last = self._entries.filter(retry_at__isnull=False).exclude(error=ledger.POSTPONED), 0
        while left and (page := ledger.page(waiting, last)):
            self._run.heartbeat.check_in(finishing=True)
            left |= {entry.pk: entry.key for entry in self._gone(page)}
            last = page[-1].pk
        self._commits.save(progress, partial(ledger.drop, self._name, [entry.pk for entry in gone], left))
        if left:
            self._run.counters[LEFT] = self._run.counters.get(LEFT, 0) + len(left)
