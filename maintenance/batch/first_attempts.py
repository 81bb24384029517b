"""Gives a failed item the `run.scheduled_for`, `run.last_success` and period that it had on its first attempt.

A handler may build an idempotency key from those times, and items() may filter on them.

Later passes leave out an item that is in the ledger, so it misses their periods. Once it has succeeded in its own
period, it is handled one more time for those.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db.models import Q

from maintenance.batch import sources
from maintenance.batch.commit import Committer, Write
from maintenance.batch.departures import Departures
from maintenance.batch.sources.base import GONE, Source
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.rules import run_times
from maintenance.rules.periods import Period
from maintenance.rules.run_times import RunTimes
from maintenance.run.active import ActiveRun
from maintenance.run.context import given_times
from maintenance.store import ledger


class FirstAttempts:
    def __init__(self, run: ActiveRun, batch: Batch, source: Source, commits: Committer) -> None:
        self._run, self._batch, self._source, self._commits = run, batch, source, commits

    def next_due(self) -> FailedItem | None:
        """An item of an earlier period waits for the end of the scan, or nobody could say if the scan had passed it."""
        period = self._run.period
        earlier = Q(until__lte=period.since) & ~Q(model="") if period.since and not period.is_scanned else None
        return ledger.next_retry(self._run.task.name, self._run.claim.fence, earlier)

    @contextmanager
    def repeated(self, entry: FailedItem) -> Iterator[Any]:
        """Yield the entry's item, or GONE. Inside the block, the batch's handler and hook see the entry's times."""
        times, source, item = self._times(entry), self._source, GONE
        if not self._is_of_another_period(entry):
            (item,) = source.load([entry])
        if item is GONE and self._may_match_earlier(entry):
            source = self._source_at(times)
            (item,) = source.load([entry])
        if item is GONE and (owed := self._owed(entry)) and owed.period:
            times, source, (entry.since, entry.until) = owed, self._source_at(owed), owed.period
            entry.scheduled_for, entry.last_success = owed.scheduled_for, owed.last_success or 0.0
            (item,) = source.load([entry])
        with self._commits.repeating(times, source):
            yield item

    def on_success(self, entry: FailedItem) -> Write:
        """Return the write that commits with a successful retry."""
        owed = self._owed(entry)
        if owed and not _missing(self._source_at(owed), [entry]):
            return partial(ledger.carry_on, entry, owed)
        return ledger.entries(entry.task).filter(pk=entry.pk).delete

    def gone(self, entries: Sequence[FailedItem]) -> list[FailedItem]:
        """Return the entries whose items are in items() with none of this run's times, their own and those owed."""
        missing = _missing(self._source, entries)
        by_times: dict[RunTimes, list[FailedItem]] = {}
        for entry in missing:
            own = self._times(entry) if self._may_match_earlier(entry) else None
            for times in filter(None, (own, self._owed(entry))):
                by_times.setdefault(times, []).append(entry)
        found: set[FailedItem] = set()
        for times, group in by_times.items():
            found |= {*group} - {*_missing(self._source_at(times), group)}
        return [entry for entry in missing if entry not in found]

    def _may_match_earlier(self, entry: FailedItem) -> bool:
        """The source allows for a filter on `last_success`, so only another slot or period needs a second look."""
        other_slot = self._times(entry).scheduled_for != self._run.scheduled_for
        return self._is_of_another_period(entry) or (bool(entry.model) and other_slot)

    def _is_of_another_period(self, entry: FailedItem) -> bool:
        return bool(entry.model and entry.until) and (entry.since, entry.until) != self._run.period.known()

    def _owed(self, entry: FailedItem) -> RunTimes | None:
        """Return the times of the periods that have passed over the item since it failed, as one period."""
        period = self._run.period
        covered = known.until if period.is_scanned and (known := period.known()) else period.since
        if not (entry.model and entry.until and covered and entry.until < covered):
            return None
        return self._run.times._replace(period=Period(entry.until, covered))

    def _source_at(self, times: RunTimes) -> Source:
        with given_times(self._batch.run, self._run.task, times):
            source = sources.of(self._batch)
            if isinstance(source, QuerySetSource):
                source.matching(retry=True)  # The source keeps these QuerySets, so they are built with these times.
        return source

    def _times(self, entry: FailedItem) -> RunTimes:
        """Return the entry's times. Any that it lacks are estimated, and are stored if the item fails again."""
        run, state = self._run, self._run.state_at_start
        in_this_pass = state.progress.open and state.progress.started <= entry.first_failed
        if entry.last_success is None:
            unchanged = in_this_pass or (state.served_at or 0.0) <= entry.first_failed
            entry.last_success = (state.last_complete_pass_at if unchanged else ledger.success_before(entry)) or 0.0
        if entry.scheduled_for is None:
            slot = run.scheduled_for if in_this_pass else None
            entry.scheduled_for = run_times.scheduled_for(run.task, slot, entry.first_failed)
        if entry.until is None:
            entry.since, entry.until = run.period.known() or (None, None)
        period = None if entry.until is None else Period(entry.since, entry.until)
        return RunTimes(entry.scheduled_for, entry.last_success or None, period)


class DeparturesSinceFirstAttempt(Departures):
    """An item has not left items() just because a later slot selects other rows."""

    def __init__(self, run: ActiveRun, source: Source, commits: Committer, first_attempts: FirstAttempts) -> None:
        super().__init__(run, source, commits)
        self._first_attempts = first_attempts

    def _gone(self, entries: list[FailedItem]) -> list[FailedItem]:
        return self._first_attempts.gone(entries)


def _missing(source: Source, entries: Sequence[FailedItem]) -> list[FailedItem]:
    return [entry for entry, item in zip(entries, source.load(entries), strict=True) if item is GONE]
