"""Drops ledger entries whose items have left items(), with a notice if they were waiting for a retry."""

from functools import partial

from django.db.models import Q

from maintenance.batch.commit import Committer
from maintenance.batch.sources.base import GONE, Source
from maintenance.declare.batch import defines
from maintenance.models import FailedItem
from maintenance.rules.options import WATCHDOG
from maintenance.rules.progress import Progress
from maintenance.run.active import ActiveRun
from maintenance.store import jobs, ledger

COUNTER = "items_left"
_POSTPONED = FailedItem.Cause.POSTPONED


class Departures:
    def __init__(self, run: ActiveRun, source: Source, commits: Committer) -> None:
        self._run, self._source, self._commits = run, source, commits
        # A quarantined conflict holds the only copy of the handler's unsaved values, wherever its row has gone.
        conflicts = Q(retry_at=None, cause=FailedItem.Cause.CONFLICT)
        self._rows = ledger.entries(run.task.name).exclude(model="").exclude(conflicts)

    def check(self) -> None:
        """Compare the next page of the ledger with items(). Each run checks only one page."""
        progress = self._commits.progress
        page = ledger.page(self._rows.exclude(fence=self._run.claim.fence), progress.ledger_cursor)
        checked = progress.ledger_checked(page[-1].pk if len(page) == ledger.PAGE else 0)
        gone = self._gone(page)
        if gone and defines(self._run.task.body, "on_quarantine"):
            # The hook may have removed the item at once. Its entry stays until the watchdog has raised the alert.
            watched = jobs.read(WATCHDOG).last_success or 0.0
            gone = [entry for entry in gone if entry.retry_at is not None or entry.last_failed < watched]
        if gone or checked != progress:
            self.drop(gone, checked)

    def drop(self, gone: list[FailedItem], progress: Progress) -> None:
        """Drop these entries. If any was waiting for a retry, find the others too, so that one notice names all."""
        run, last = self._run, 0
        left = {each.pk: each.key for each in gone if each.model and each.retry_at and each.cause != _POSTPONED}
        waiting = self._rows.filter(retry_at__isnull=False).exclude(cause=_POSTPONED)
        while left and (page := ledger.page(waiting, last)):
            run.heartbeat.check_in(finishing=True)
            left |= {entry.pk: entry.key for entry in self._gone(page)}
            last = page[-1].pk
        self._commits.save(progress, partial(ledger.drop, run.task.name, [entry.pk for entry in gone], left))
        if left:
            run.counters[COUNTER] = run.counters.get(COUNTER, 0) + len(left)

    def _gone(self, entries: list[FailedItem]) -> list[FailedItem]:
        return [entry for entry, item in zip(entries, self._source.load(entries), strict=True) if item is GONE]
