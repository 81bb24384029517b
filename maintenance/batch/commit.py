"""One step of a batch: an item or a page goes through its handler, or into the ledger."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

from django.db import connections

from maintenance import text
from maintenance.batch.sources.base import GONE, Source
from maintenance.batch.sources.purge import Purger, Span
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Batch, Purge, RetryLater, StopBatch, defines
from maintenance.models import FailedItem
from maintenance.process import log
from maintenance.rules.options import Limits
from maintenance.rules.result import Reason
from maintenance.rules.state import Place, Position
from maintenance.run.active import ActiveRun
from maintenance.run.endings import RunFailed, ends_the_run
from maintenance.run.function import require_ran
from maintenance.store import database, ledger, outbox, patience

_LEDGER_PAGE = 500
_KEYS_NAMED = 10
_ROW_TRIES = 50


class _Left(Exception):
    """A failed item no longer matched when it was locked for its retry."""


class ItemDied(Exception):
    """Stands in for the error of an item that took its run down with it."""


class EarlierError(Exception):
    """Stands in for an error of an earlier run, of which only the text is left."""


class Steps:
    def __init__(self, work: ActiveRun, batch: Batch, limits: Limits, source: Source) -> None:
        self._work, self._batch, self._limits, self._source = work, batch, limits, source
        self._name = work.task.name
        self._vendor = (
            "sqlite" if "sqlite" in (connections[work.alias].vendor, connections[source.alias].vendor) else ""
        )
        self._errors: dict[str, BaseException] = {}
        self.paged = defines(type(batch), "process_page")
        self.purger = Purger(batch, source) if isinstance(batch, Purge) and isinstance(source, QuerySetSource) else None
        self.stayed = 0  # rows that a purge deleted, and that are still in items()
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
        if "after" in changes:
            changes["after"], changes["after_exact"] = changes["after"]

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

    def new_item(self, item: Any, cursor: Position) -> None:
        error = (
            self._watched(item, ledger.digest(self._source.key(cursor)), None, after=cursor)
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
        (item,) = self._source.load([entry])
        error = _Left() if item is GONE else self._watched(item, entry.digest, self._entry(entry).delete)
        if isinstance(error, _Left):
            self.drop([entry])
        elif error:
            self._fail(entry, error)
            self._quarantine([entry])
            return False
        return True

    def drop(self, gone: list[FailedItem], **changes: Any) -> None:
        """Remove entries whose items have left. If any still had retries to come, find all such and say so once."""
        entries = ledger.entries(self._name)
        left = {entry.pk: entry.key for entry in gone if entry.retry_at is not None}
        waiting, last = entries.filter(retry_at__isnull=False).order_by("pk"), 0
        while left and (page := list(waiting.filter(pk__gt=last)[:_LEDGER_PAGE])):
            self._work.heartbeat.check_in(finishing=True)
            left |= {
                entry.pk: entry.key for entry, item in zip(page, self._source.load(page), strict=True) if item is GONE
            }
            last = page[-1].pk

        def write() -> None:
            ids = list({*left, *(entry.pk for entry in gone)})
            for start in range(0, len(ids), _LEDGER_PAGE):
                chosen = entries.filter(pk__in=ids[start : start + _LEDGER_PAGE])
                chosen.filter(model="").update(retry_at=None)  # the only copy of a feed's item is kept for a person
                chosen.exclude(model="").delete()
            if left:
                named = ", ".join(list(left.values())[:_KEYS_NAMED]) + (", ..." if len(left) > _KEYS_NAMED else "")
                message = f"{len(left)} failed item{'s' * (len(left) > 1)} left items() before a retry succeeded"
                outbox.add(self._name, "notice", f"{message}, and will not be tried again: {named}.")

        self.save(write, **changes)
        if left:
            self._work.counters["items_left"] = self._work.counters.get("items_left", 0) + len(left)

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
        work, streak, stayed = self._work, self.place.streak, [0]

        def handler() -> None:
            with database.writing(self._source.alias) if self._source.locks and not work.task.atomic else nullcontext():
                done, stayed[0] = self._process(items, retry=also_write is not None)
            work.processed -= len(items) - done

        changes |= {"done": len(items), "streak": [], "outage": False, **self._moved_on()}
        # A lone row's cascade takes many locks too, so it gives way and tries again.
        give_way = self._gives_way(items)
        for tries in range(1, _ROW_TRIES + 1):
            error = self._call(handler, also_write, give_way=give_way, **changes)
            if not (error and len(items) == 1 and database.is_row_locked(error)):
                break
            if tries == _ROW_TRIES:
                raise error
            time.sleep(0.1)
        if error is None:
            self.stayed += stayed[0]
            if streak:
                self.close_streak(streak)
        return error

    def _process(self, items: list[Any] | Span, *, retry: bool) -> tuple[int, int]:
        """Call the handler. Returns how many items it did, and how many rows a purge could not remove."""
        source, pace = self._source, self._work.knock.pace
        with patience.giving_way(source.alias) if self._gives_way(items) else nullcontext():
            if isinstance(items, Span):
                assert self.purger
                return self.purger.delete_span(items)
            if isinstance(source, QuerySetSource) and source.locks:
                rows = source.current(retry=retry)
                if not (items := source.lock(items, rows)):
                    if retry:
                        raise _Left
                    return 0, 0
                if self.purger:
                    return self.purger.delete(pace.page(items), rows)
            require_ran(
                self._batch.process_page(pace.page(list(items))) if self.paged else self._batch.process(items[0])
            )
        return len(items), 0

    def _gives_way(self, items: list[Any] | Span) -> bool:
        return self.purger is not None or (len(items) > 1 and (self._work.task.atomic or self._source.locks))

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
            if work.task.atomic:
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
            (item,) = self._source.load([entry])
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
