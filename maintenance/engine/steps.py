"""One step of a batch: an item or a page goes through its handler, or into the ledger."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from django.db import connections

from maintenance import text
from maintenance.declare.batch import Batch, RetryLater, StopBatch, defines
from maintenance.engine.endings import RunFailed, ends_the_run
from maintenance.engine.rows import Span
from maintenance.engine.source import GONE, Source
from maintenance.engine.work import Work
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules.options import Limits
from maintenance.rules.result import Reason
from maintenance.rules.state import Place
from maintenance.store import database, ledger, patience


class ItemDied(Exception):
    """Stands in for the error of an item that took its run down with it."""


class EarlierError(Exception):
    """Stands in for an error of an earlier run, of which only the text is left."""


class Steps:
    def __init__(self, work: Work, batch: Batch, limits: Limits, source: Source) -> None:
        self._work, self._batch, self._limits, self._source = work, batch, limits, source
        self._name = work.task.name
        self._vendor = (
            "sqlite" if "sqlite" in (connections[work.alias].vendor, connections[source.alias].vendor) else ""
        )
        self._errors: dict[str, BaseException] = {}
        self.paged = defines(type(batch), "process_page")
        self.settled = 0  # items that this run has finished or ledgered
        self.finished = 0
        self.rested = 0.0  # seconds given way to others between transactions

    @property
    def place(self) -> Place:
        return self._work.claim.state.place

    def save(
        self,
        write: Callable[[], object] | None = None,
        *,
        done: int = 0,
        failed: int = 0,
        also: str = "",
        **changes: Any,
    ) -> None:
        """One fenced transaction: `write`, then the place with these changes and counts."""
        work = self._work

        def place() -> dict[str, Place]:
            run_done, run_failed = work.processed + done, work.failed + failed
            old = self.place
            totals = {"done": old.done + run_done - old.run_done, "failed": old.failed + run_failed - old.run_failed}
            # Retries outside a pass belong to no pass.
            counts = {
                "run_done": run_done,
                "run_failed": run_failed,
                **(totals if old.open or changes.get("open") else {}),
            }
            return {"place": Place(**{**vars(old), **counts, **changes})}

        paused_at = time.monotonic()
        work.knock.pace.between_transactions(self._vendor)
        self.rested += time.monotonic() - paused_at
        with work.transaction(place, also=also):
            if write:
                write()
        work.processed += done
        work.failed += failed
        self.finished += done
        self.settled += done + failed
        if work.knock.on_progress and done + failed:
            work.knock.on_progress(done + failed)

    def page(self, items: list[Any] | Span, after: Any) -> None:
        """Try several items at once. If that fails, or meets a locked row, nobody is charged."""
        self._handle(items, None, after=after)

    def new_item(self, item: Any, cursor: Any) -> None:
        error = (
            self._watched(item, self._source.ref(cursor).digest, None, after=cursor)
            if self.place.careful
            else self._handle([item], None, after=cursor)
        )
        if error is None:
            return
        entry = ledger.new_entry(self._name, self._source.ref(cursor))
        streak = [*self.place.streak, entry.digest]
        limit = self._limits.max_consecutive_errors
        if limit is None:
            self._fail(entry, error, after=cursor)
            self._quarantine([entry])
        elif len(streak) < limit:
            # Quarantine waits until a success shows that this was not the start of an outage.
            self._fail(entry, error, after=cursor, streak=streak)
        else:
            self._fail(entry, error, refund=streak, after=cursor, streak=[], outage=True)
            message = f"{len(streak)} items failed in a row, which looks like an outage. Last: {text.describe(error)}"
            raise RunFailed(Reason.TOO_MANY_ERRORS, message)

    def retry(self, entry: FailedItem) -> bool:
        """Give a ledgered item another attempt. False if it failed again."""
        (item,) = self._source.load([entry.payload])
        if item is GONE:
            self.save(self._entry(entry).delete)
        elif error := self._watched(item, entry.digest, self._entry(entry).delete):
            self._fail(entry, error)
            self._quarantine([entry])
            return False
        return True

    def close_streak(self, streak: list[str]) -> None:
        """These failures were no outage, so those that have used up their attempts are quarantined."""
        if streak:
            self._quarantine(list(ledger.entries(self._name).filter(digest__in=streak, retry_at__isnull=False)))
        self._errors.clear()

    def _watched(
        self, item: Any, digest: str, also_write: Callable[[], object] | None, **changes: Any
    ) -> BaseException | None:
        """Record the attempt before making it, so that an item which kills its process is found."""
        if digest == self.place.suspect:
            return ItemDied("The run died or hung while it was handling this item.")
        self.save(trying=digest)
        return self._handle([item], also_write, **changes)

    def _handle(
        self, items: list[Any] | Span, also_write: Callable[[], object] | None, **changes: Any
    ) -> BaseException | None:
        handler: Callable[[], object]
        if isinstance(items, Span):
            handler = items.delete
        elif self.paged:
            handler = partial(self._batch.process_page, self._work.knock.pace.page(list(items)))
        else:
            handler = partial(self._batch.process, items[0])
        streak = self.place.streak
        changes |= {"done": len(items), "streak": [], "outage": False, **self._moved_on()}
        error = self._call(handler, also_write, give_way=len(items) > 1 and self._work.task.atomic, **changes)
        if error is None and streak:
            self.close_streak(streak)
        return error

    def _call(
        self,
        handler: Callable[[], object],
        also_write: Callable[[], object] | None = None,
        *,
        give_way: bool = False,
        **changes: Any,
    ) -> BaseException | None:
        """Call the task's code and commit. Returns an error that is the item's or page's own, and raises any other."""
        work = self._work
        work.heartbeat.check_in(finishing=True)
        reported, notices = (work.processed, work.failed), list(work.notices)

        def write() -> None:
            if give_way:
                with patience.giving_way(self._source.alias):
                    handler()
            elif work.task.atomic:
                handler()
            if also_write:
                also_write()

        try:
            if not work.task.atomic:
                with work.unwrapped():
                    handler()
            self.save(write, also=self._source.alias if work.task.atomic else "", **changes)
        except BaseException as error:
            (work.processed, work.failed), work.notices = reported, notices
            if ends_the_run(error, work.knock.interrupts) and not (give_way and database.is_row_locked(error)):
                raise
            return error
        return None

    def _fail(self, entry: FailedItem, error: BaseException, refund: list[str] | None = None, **changes: Any) -> None:
        def write() -> None:
            # An item that kills its process is charged even in an outage, or it would kill for ever.
            charge = not self.place.outage or isinstance(error, ItemDied)
            ledger.record(entry, error, self._limits, self._work.claim.fence, charge=charge)
            if refund:
                ledger.entries(self._name).filter(digest__in=refund, retry_at__isnull=False).update(attempts=0)

        self._work.last_error = error
        self.save(write, failed=1, **self._moved_on(entry.digest), **changes)
        self._errors[entry.digest] = error

    def _quarantine(self, entries: list[FailedItem]) -> None:
        for entry in entries:
            error = self._errors.pop(entry.digest, None) or EarlierError(entry.error)
            if (self.place.outage and not isinstance(error, ItemDied)) or not ledger.is_exhausted(entry, self._limits):
                continue
            # One transaction with the hook, which a crash after the mark would skip for good.
            mark = partial(self._entry(entry).update, retry_at=None, fence=self._work.claim.fence)
            (item,) = self._source.load([entry.payload])
            failure: BaseException | None
            try:
                failure = self._call(partial(self._hook, item, error), mark)
            except (StopBatch, RetryLater) as raised:
                failure = raised
            if failure:
                log.warning("%s: on_quarantine failed for %s: %s", self._name, entry.key, text.describe(failure))
                self.save(mark)

    def _hook(self, item: Any, error: BaseException) -> None:
        if item is not GONE:
            self._batch.on_quarantine(item, error)

    def _moved_on(self, digest: str = "") -> dict[str, Any]:
        place = self.place
        suspect = "" if digest == place.suspect else place.suspect
        return {"deaths": 0, "trying": "", "suspect": suspect, "careful": max(place.careful - 1, 0)}

    def _entry(self, entry: FailedItem) -> Any:
        return ledger.entries(self._name).filter(pk=entry.pk)
