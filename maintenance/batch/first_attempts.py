"""Gives a failed item the `run.scheduled_for` and `run.last_success` that it had on its first attempt.

A handler may build an idempotency key from those times, and items() may filter on them.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from maintenance.batch import sources
from maintenance.batch.commit import Committer
from maintenance.batch.departures import Departures
from maintenance.batch.sources.base import GONE, Source
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.declare.batch import Batch
from maintenance.models import FailedItem
from maintenance.rules import run_times
from maintenance.rules.run_times import RunTimes
from maintenance.run.active import ActiveRun
from maintenance.run.context import given_times
from maintenance.store import ledger


class FirstAttempts:
    def __init__(self, run: ActiveRun, batch: Batch, source: Source, commits: Committer) -> None:
        self._run, self._batch, self._source, self._commits = run, batch, source, commits

    @contextmanager
    def repeated(self, entry: FailedItem) -> Iterator[Any]:
        """Yield the entry's item, or GONE. Inside the block, the batch's handler and hook see the entry's times."""
        times, source = self._times(entry), self._source
        (item,) = source.load([entry])
        if item is GONE and self._may_match_earlier(entry):
            source = self._source_at(times)
            (item,) = source.load([entry])
        with self._commits.repeating(times, source):
            yield item

    def gone(self, entries: Sequence[FailedItem]) -> list[FailedItem]:
        """Return the entries whose items are in items() neither with this run's times nor with their own."""
        missing = _missing(self._source, entries)
        by_times: dict[RunTimes, list[FailedItem]] = {}
        for entry in filter(self._may_match_earlier, missing):
            by_times.setdefault(self._times(entry), []).append(entry)
        found: set[FailedItem] = set()
        for times, group in by_times.items():
            found |= {*group} - {*_missing(self._source_at(times), group)}
        return [entry for entry in missing if entry not in found]

    def _may_match_earlier(self, entry: FailedItem) -> bool:
        """The source allows for a filter on `last_success` by itself, so only another slot needs a second look."""
        return bool(entry.model) and self._times(entry).scheduled_for != self._run.times.scheduled_for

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
            slot = run.times.scheduled_for if in_this_pass else None
            entry.scheduled_for = run_times.scheduled_for(run.task, slot, entry.first_failed)
        return RunTimes(entry.scheduled_for, entry.last_success or None)


class DeparturesSinceFirstAttempt(Departures):
    """An item has not left items() just because a later slot selects other rows."""

    def __init__(self, run: ActiveRun, source: Source, commits: Committer, first_attempts: FirstAttempts) -> None:
        super().__init__(run, source, commits)
        self._first_attempts = first_attempts

    def _gone(self, entries: list[FailedItem]) -> list[FailedItem]:
        return self._first_attempts.gone(entries)


def _missing(source: Source, entries: Sequence[FailedItem]) -> list[FailedItem]:
    return [entry for entry, item in zip(entries, source.load(entries), strict=True) if item is GONE]
