"""Tells an outage from a stretch of bad items, by trying items further on."""

from collections.abc import Callable

from maintenance.batch.commit import Committer
from maintenance.batch.retries import Failure, Retries
from maintenance.batch.sources.base import Source
from maintenance.rules.progress import Breaker, Cursor

# How far ahead of the cursor each try is. None is the end of the pass.
_DISTANCES = (None, 40, 160, 640, 2560, 10_240, 40_960)


class Outages:
    def __init__(self, limit: int | None, source: Source, commits: Committer, retries: Retries) -> None:
        self._limit, self._source, self._commits, self._retries = limit, source, commits, retries
        self._done_at_last_look = -1  # How many items the run had done when it last looked ahead.
        self._before_item = Breaker()
        self.tripped_at = 0  # If failures in a row have ended the scan, this is how many there were.

    def before_item(self) -> int | None:
        """Call this before each new item. It returns how many failures in a row would count as an outage."""
        self._before_item = self._commits.progress.breaker
        return self._limit_for(self._before_item)

    def after_item(self, failure: Failure | None, may_go_on: Callable[[], bool]) -> bool:
        """End the run when the limit is first reached. If the next run fails too, try items further on.

        Return False if other items may have been tried, so that the rest of the page must be read again.
        """
        if failure is None:
            return True
        before, tripped = self._before_item, failure is Failure.REACHED_LIMIT
        suspected = before.outage or (tripped and before.done_ahead)
        looks_ahead = suspected and self._done_at_last_look != self._commits.done
        if not (suspected and self._succeeds_further_on(may_go_on)) and tripped:
            self.tripped_at = self._limit_for(before) or 0
        return not looks_ahead

    def _limit_for(self, breaker: Breaker) -> int | None:
        """Return max_consecutive_errors, raised where a long stretch of bad items is likely."""
        if self._limit and breaker.outage:
            # Tries further on can miss a few good items between bad ones, and a feed sees only one page.
            return self._limit * min(1 << breaker.backoffs, 5)
        # Each success further on makes a longer stretch believable.
        return self._limit and self._limit << min(len(breaker.done_ahead), 4)

    def _look_from(self) -> Cursor:
        return self._commits.progress.cursor

    def _succeeds_further_on(self, may_go_on: Callable[[], bool]) -> bool:
        commits = self._commits
        if self._done_at_last_look == commits.done:
            return False
        self._done_at_last_look, tried = commits.done, set[str]()
        # A short run has time for only some of the tries, so each run begins with another.
        start = (commits.progress.breaker.backoffs - 1) % len(_DISTANCES)
        for distance in _DISTANCES[start:] + _DISTANCES[:start]:
            if tried and not may_go_on():
                break
            for item in self._retries.without_entries(self._source.further_on(self._look_from(), distance))[:1]:
                if (position := str(self._source.position(item))) not in tried and self._retries.try_ahead(item):
                    return True
                tried.add(position)
        return False
