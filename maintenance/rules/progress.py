"""Where a batch stands, and every way in which that can change.

It is saved in the transaction of each item or page, so after a crash it describes exactly the writes that landed.
"""

from typing import Any, NamedTuple

UNPROVEN = "?"  # before an item's digest in a CrashProbe: one death in its retry may be any restart of a server


class Position(NamedTuple):
    """An item's place in its source's order."""

    key: Any  # a feed's key, or a row's ordering values as Python reads them
    exact: list[Any] | None = None  # those values as the database holds them


class Cursor(NamedTuple):
    order: str = ""  # the ordering that the positions belong to
    after: Position | None = None  # the last item that is done or in the ledger
    end: Position | None = None  # the last item when the pass began
    top: int | None = None  # the highest integer primary key when the pass began
    last_value: Any = None  # where NULLs come last, the first column's last other value when the pass began


class Counts(NamedTuple):
    done: int = 0  # in this pass
    failed: int = 0
    last_size: int = 0  # items in the pass before, as a yardstick for progress
    run_done: int = 0  # kept here so that a run that dies is still counted
    run_failed: int = 0


class Breaker(NamedTuple):
    """Tells an outage from bad items."""

    failed_in_a_row: tuple[str, ...] = ()  # new items, by digest. Their quarantine waits for a success
    outage: bool = False  # they reached the limit, and nothing has succeeded since
    backoffs: int = 0  # runs of this outage that ended with new items waiting
    done_ahead: tuple[str, ...] = ()  # items that were tried before their turn, and succeeded


class CrashProbe(NamedTuple):
    """Finds an item that kills or hangs its process, by recording each attempt before it is made."""

    deaths: int = 0  # runs that died at this cursor
    items_left: int = 0  # for how many more items attempts are recorded
    trying: str = ""
    suspect: str = ""  # what was being tried when the last run died

    def passed(self, digest: str = "") -> "CrashProbe":
        cleared = self.suspect.removeprefix(UNPROVEN) in (digest, self.trying)
        return CrashProbe(0, max(self.items_left - 1, 0), "", "" if cleared else self.suspect)


class Progress(NamedTuple):
    open: bool = False  # a pass has begun and not drained
    started: float = 0.0
    nudges: int = 0  # how many nudges had come when the pass began
    cursor: Cursor = Cursor()
    counts: Counts = Counts()
    breaker: Breaker = Breaker()
    probe: CrashProbe = CrashProbe()
    total: int | None = None  # an estimate of the pass's items. 0 if none could be made
    ledger_cursor: int = 0  # the last ledger entry that was checked against items()

    # A pass

    def opened(self, cursor: Cursor, started: float, nudges: int) -> "Progress":
        breaker = self.breaker._replace(done_ahead=())
        return self._replace(open=True, cursor=cursor, started=started, nudges=nudges, breaker=breaker, total=None)

    def advanced(self, position: Position) -> "Progress":
        return self._replace(cursor=self.cursor._replace(after=position))

    def counted(self, run_done: int, run_failed: int) -> "Progress":
        """With this run's totals so far. Retries outside a pass belong to no pass."""
        done, failed, last_size, done_before, failed_before = self.counts
        if self.open:
            done, failed = done + run_done - done_before, failed + run_failed - failed_before
        return self._replace(counts=Counts(done, failed, last_size, run_done, run_failed))

    def estimated(self, items_left: int | None) -> "Progress":
        return self._replace(total=0 if items_left is None else self.counts.done + self.counts.failed + items_left)

    def closed(self) -> "Progress":
        size = self.counts.done + self.counts.failed or self.counts.last_size
        breaker, probe = self.breaker._replace(backoffs=0, done_ahead=()), self.probe._replace(items_left=0)
        return self._replace(open=False, counts=Counts(last_size=size), breaker=breaker, probe=probe)

    def rewound(self) -> "Progress":
        """The pass stays open, and so due, but its cursor no longer belongs to any ordering."""
        return self._replace(cursor=Cursor(), counts=Counts(last_size=self.counts.last_size), probe=CrashProbe())

    # An item

    def attempting(self, digest: str) -> "Progress":
        return self._replace(probe=self.probe._replace(trying=digest))

    def succeeded(self) -> "Progress":
        return self._replace(breaker=Breaker(done_ahead=self.breaker.done_ahead), probe=self.probe.passed())

    def tried_ahead(self, digest: str) -> "Progress":
        """The cursor stays where it is, so the scan must know to leave this item out."""
        return self._replace(breaker=self.breaker._replace(done_ahead=(*self.breaker.done_ahead, digest)))

    def passed_over(self, digest: str = "") -> "Progress":
        """An item that says nothing about an outage: it no longer matched, or it had failed before."""
        return self._replace(probe=self.probe.passed(digest))

    def failed(self, digest: str, limit: int | None) -> "Progress":
        """A new item failed. `limit` of them in a row is an outage."""
        in_a_row = (*self.breaker.failed_in_a_row, digest) if limit else ()
        breaker = self.breaker._replace(failed_in_a_row=in_a_row)
        if limit and len(in_a_row) >= limit:
            breaker = breaker._replace(failed_in_a_row=(), outage=True)
        return self._replace(breaker=breaker, probe=self.probe.passed(digest))

    def ledger_checked(self, up_to: int) -> "Progress":
        return self._replace(ledger_cursor=up_to)

    # A run

    def probing_if_needed(self, items: int) -> "Progress":
        """One death is what any restart of a server causes. Two at one cursor point to an item."""
        return self._replace(probe=self.probe._replace(items_left=items)) if self.probe.deaths >= 2 else self

    def backed_off(self) -> "Progress":
        return self._replace(breaker=self.breaker._replace(backoffs=self.breaker.backoffs + 1))

    def run_ended(self, *, died: bool, hung: bool = False, at: str = "") -> "Progress":
        """No restart explains a hang, so it counts as two deaths. `at` names the item, if the run could tell."""
        deaths, items_left, trying, suspect = self.probe
        trying = trying.removeprefix(UNPROVEN) if hung else trying
        probe = CrashProbe(
            deaths + died + (died and hung), items_left, "", (at or trying or suspect) if died else suspect
        )
        return self._replace(counts=self.counts._replace(run_done=0, run_failed=0), probe=probe)


def can_resume(progress: Progress, order: str) -> bool:
    """A cursor means nothing once the ordering has changed."""
    return progress.open and progress.cursor.order == order
