"""Tells an outage from a stretch of bad items, by trying items further on."""

from collections.abc import Callable

from maintenance.batch.commit import Committer
from maintenance.batch.retries import Retries
from maintenance.batch.sources.base import Source
from maintenance.rules.progress import Cursor

# How far ahead of the cursor each try is. None is the end of the pass.
_DISTANCES = (None, 40, 160, 640, 2560, 10_240, 40_960)


class Outages:
    def __init__(self, limit: int | None, source: Source, commits: Committer, retries: Retries) -> None:
        self._limit, self._source, self._commits, self._retries = limit, source, commits, retries
        self._looked_at = -1  # how many items had been done at the last look ahead
        self.tripped_at = 0  # if the limit has ended the scan, how many failures in a row that took

    def try_new(self, item: object, may_go_on: Callable[[], bool]) -> bool:
        """The first time that the limit is reached, the run ends. If the next run fails too, it looks further on.

        Returns False if other items may have been tried, so that the rest of the page must be read again.
        """
        before, limit = self._commits.progress.breaker, self._present_limit()
        if (tripped := self._retries.try_new(item, limit)) is None:
            return True
        suspected = before.outage or (tripped and before.done_ahead)
        looks = suspected and self._looked_at != self._commits.done
        if not (suspected and self._succeeds_further_on(may_go_on)) and tripped:
            self.tripped_at = limit or 0
        return not looks

    def _present_limit(self) -> int | None:
        breaker = self._commits.progress.breaker
        if self._limit and breaker.outage:
            # Tries further on can miss a few good items between bad ones, and a feed sees only one page.
            return self._limit * min(1 << breaker.backoffs, 5)
        # Each success further on makes a longer stretch believable.
        return self._limit and self._limit << min(len(breaker.done_ahead), 4)

    def _look_from(self) -> Cursor:
        return self._commits.progress.cursor

    def _succeeds_further_on(self, may_go_on: Callable[[], bool]) -> bool:
        commits = self._commits
        if self._looked_at == commits.done:
            return False
        self._looked_at, tried = commits.done, set[str]()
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
