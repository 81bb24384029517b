"""Where a batch stands, and every way in which that can change.

It is saved in the transaction of each item or page, so after a crash it describes exactly the writes that landed.
"""

from typing import Any, NamedTuple

# In a CrashProbe, this prefix on an item's digest means that one death is not enough to blame the item. A server's
# restart could have caused it.
UNPROVEN = "?"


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
    # The rest is for backfills, and batch/backfill/sweeps.py explains it.
    sweep: int = 0  # 1 in the task's own ordering, and higher in each last look
    record: str = ""  # names the pass's record of handled rows that stayed in items(). Empty once it is finished
    records_all: bool = False  # the record has every such row, and not only a sign that there are some
    highest_key: list[Any] | None = None  # the table's highest primary key when the pass began, as it is stored
    rows_stayed: bool = False  # once it is finished: another pass would handle rows again

    @property
    def is_last_look(self) -> bool:
        return self.sweep > 1

    @property
    def finished(self) -> bool:
        """Whether a backfill has made its last sweep."""
        return self.sweep > 0 and not self.record

    def last_look(self) -> "Cursor":
        """Return the cursor of the next sweep, which goes by primary key from the top."""
        end = Position([str(part) for part in self.highest_key or ()], self.highest_key)
        return self._replace(after=None, end=end, top=None, last_value=None, sweep=self.sweep + 1, records_all=True)

    def finish(self, *, rows_stayed: bool) -> "Cursor":
        look = self.last_look()
        return look._replace(after=look.end, record="", records_all=False, rows_stayed=rows_stayed)


class Counts(NamedTuple):
    done: int = 0  # in this pass
    failed: int = 0
    last_size: int = 0  # items in the pass before, as a yardstick for progress
    run_done: int = 0  # kept here so that a run that dies is still counted
    run_failed: int = 0
    run_deletes: dict[str, int] | None = None  # a purge's rows, by model label
    run_blocked: int = 0


class Breaker(NamedTuple):
    """Tells an outage from bad items."""

    failed_in_a_row: tuple[str, ...] = ()  # digests of new items, which are not quarantined until another succeeds
    outage: bool = False  # the failures in a row reached the limit, and nothing has succeeded since
    backoffs: int = 0  # runs of this outage that ended with new items waiting
    done_ahead: tuple[str, ...] = ()  # items that were tried before their turn, and succeeded


class CrashProbe(NamedTuple):
    """Finds an item that kills or hangs its process, by recording each attempt before it is made."""

    deaths: int = 0  # runs that died at this cursor
    items_left: int = 0  # for how many more items attempts are recorded
    trying: str = ""  # the digest of the item that is being tried
    suspect: str = ""  # what was being tried when the last run died

    def passed(self, digest: str = "") -> "CrashProbe":
        """Note that the run has got past an item alive, which clears that item of suspicion."""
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

    def counted(
        self, run_done: int, run_failed: int, deletes: dict[str, int] | None = None, blocked: int = 0
    ) -> "Progress":
        """Store this run's totals so far. If a pass is open, add what is new in them to the counts of the pass."""
        done, failed, last_size, done_before, failed_before, *_ = self.counts
        if self.open:
            done, failed = done + run_done - done_before, failed + run_failed - failed_before
        return self._replace(counts=Counts(done, failed, last_size, run_done, run_failed, deletes or None, blocked))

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
        """Note an item that was handled ahead of the cursor, so that the scan leaves it out."""
        return self._replace(breaker=self.breaker._replace(done_ahead=(*self.breaker.done_ahead, digest)))

    def passed_over(self, digest: str = "") -> "Progress":
        """Move on from an item that says nothing about an outage, because it no longer matched or had failed before."""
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
        """Start recording attempts after two deaths at one cursor. Any restart of a server can cause one death."""
        return self._replace(probe=self.probe._replace(items_left=items)) if self.probe.deaths >= 2 else self

    def backed_off(self) -> "Progress":
        return self._replace(breaker=self.breaker._replace(backoffs=self.breaker.backoffs + 1))

    def run_ended(self, *, died: bool, hung: bool = False, at: str = "") -> "Progress":
        """Count the run's death, if it died. `at` is the digest of the item in hand, if the run could tell.

        A hang counts as two deaths, because no restart explains it.
        """
        deaths, items_left, trying, suspect = self.probe
        trying = trying.removeprefix(UNPROVEN) if hung else trying
        if died:
            deaths, suspect = deaths + (2 if hung else 1), at or trying or suspect
        probe = CrashProbe(deaths, items_left, "", suspect)
        counts = Counts(self.counts.done, self.counts.failed, self.counts.last_size)
        return self._replace(counts=counts, probe=probe)


def can_resume(progress: Progress, order: str) -> bool:
    """A cursor means nothing once the ordering has changed."""
    return progress.open and progress.cursor.order == order
