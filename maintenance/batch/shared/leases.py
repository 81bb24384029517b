"""What a worker holds of a split pass: a range, the retries, or the right to end it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from maintenance.batch.backfill.sweeps import Sweeps
from maintenance.batch.commit import Committer
from maintenance.batch.shared.allowance import SharedAllowance
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.rules import ranges, sharing
from maintenance.rules.options import Limits
from maintenance.rules.progress import CrashProbe, Cursor, Progress, can_resume
from maintenance.rules.ranges import Split
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.run.active import ActiveRun
from maintenance.store import jobs
from maintenance.store.shares import Share

# Changes the task's state, its split and the worker's own progress, while the task's row is locked.
Take = Callable[[State, Split, Progress], tuple[State, Split, Progress]]


class Leases:
    def __init__(
        self,
        run: ActiveRun,
        limits: Limits,
        source: QuerySetSource,
        commits: Committer,
        sweeps: Sweeps | None,
        allowed: SharedAllowance,
    ) -> None:
        assert isinstance(run.claim, Share)
        self._run, self._limits, self._source, self._commits = run, limits, source, commits
        self._sweeps = sweeps
        self._began_sweep = False  # Whether the last exchange moved a backfill on to another sweep.
        self.claim, self.worker = run.claim, run.claim.worker
        self.allowed = allowed
        self._must_judge = False  # Whether the last exchange made it this worker's turn to have the pass judged.
        self._reserved = False  # Whether what it holds has been taken out of the pass's allowance.
        self.seconds = ranges.seconds(run.task.workers)
        self.task = jobs.read(run.task.name)  # The task's state as of this worker's last exchange.
        self.healthy = False  # Whether an item at the cursor has succeeded since the last failure.
        self._size, self._began, self._settled_before = 1, time.monotonic(), 0
        self._drained = False  # Whether the range has no item left, even if the cursor is short of its end.

    @property
    def split(self) -> Split:
        return self.task.split or Split()

    @property
    def holds(self) -> bool:
        return bool(self.split.workers.get(self.worker))

    @property
    def closes(self) -> bool:
        return self.split.closer == self.worker

    @property
    def halt(self) -> Reason | None:
        return Reason(self.split.halt) if self.worker in self.split.halted else None

    @property
    def room(self) -> float:
        """How many more items the worker may take. Rows added to its range count only where there is a limit."""
        bound = self.holds and (self._limits.max_items or self._reserved)
        return self.split.workers[self.worker] - self._settled if bound else math.inf

    @property
    def overdue(self) -> bool:
        """The range has proved slow, so idle workers should get some of it."""
        slow = time.monotonic() - self._began > ranges.OVERDUE * self.seconds
        return self.holds and slow and self._settled > 0 and self.split.retrier != self.worker

    def allowance(self, split: Split, share: float) -> float:
        """Return how much of max_items is left for all workers together."""
        return math.ceil(self._limits.max_items * share) - split.used if self._limits.max_items else math.inf

    def range_ended(self, *, drained: bool) -> None:
        self._drained = drained
        self._size = ranges.next_size(self._size, self._settled, time.monotonic() - self._began, self.seconds)

    def next_range(self, share: float, at_least: int) -> None:
        """Hand back the rest of the last range and take another. If all are done, take the right to end the pass."""
        self._size = max(self._size, at_least)
        self._exchange(partial(self._next_range, share))
        while self._must_judge:
            self.allowed.renew()
            self._exchange(partial(self._next_range, share))
        if self._sweeps and self.holds:
            self._sweeps.check_ordering()
            if self._began_sweep:
                self._sweeps.require_an_end()
        if self.holds and self.task.progress.total is None and self.split.free:
            self._estimate()

    def take_retries(self) -> None:
        self._exchange(self._take_retries)

    def hand_back(self) -> None:
        self._exchange(lambda state, split, own: (state, split, own))

    def take_counts(self) -> None:
        """Take over the counts and failures that the other workers have left, because the pass ends in this run."""

        def take(state: State, split: Split, own: Progress) -> tuple[State, Split, Progress]:
            whole = state.progress
            waiting = (*whole.breaker.failed_in_a_row, *own.breaker.failed_in_a_row)
            own = sharing.added(own, whole)
            own = own._replace(counts=own.counts._replace(last_size=whole.counts.last_size), probe=whole.probe)
            own = own._replace(breaker=own.breaker._replace(failed_in_a_row=waiting), ledger_cursor=whole.ledger_cursor)
            counts, breaker = whole.counts._replace(done=0, failed=0), whole.breaker._replace(failed_in_a_row=())
            return replace(state, progress=whole._replace(counts=counts, breaker=breaker)), split, own

        self._exchange(take)

    @property
    def _settled(self) -> int:
        return self._commits.settled - self._settled_before

    def _exchange(self, take: Take) -> None:
        """Hand back whatever the worker holds, and apply `take`, in one transaction."""
        was_reserved = self._reserved

        def change(state: State, own: Progress) -> tuple[State, Progress]:
            assert state.split
            split, rest = state.split, None if self._drained else ranges.rest_of(own)
            progress = sharing.with_breaker(state.progress, split, self.worker, own.breaker)
            if self.worker in (split.retrier, split.closer):
                progress = progress._replace(probe=CrashProbe(suspect=own.probe.suspect))
            if split.alone and self.healthy and self.worker not in split.halted:
                split = replace(split, alone=False)
            if was_reserved:
                state = self.allowed.less(state, self._settled - split.workers[self.worker])
            self._must_judge = self._reserved = False
            split = split.handed_back(self.worker, rest, self._settled)
            own = own._replace(cursor=Cursor(), probe=CrashProbe())
            state, split, own = take(replace(state, progress=progress), split, own)
            breaker = own.breaker._replace(done_ahead=state.progress.breaker.done_ahead)
            return replace(state, split=split), own._replace(open=state.progress.open, breaker=breaker)

        self._run.heartbeat.check_in(finishing=True)
        self.task = self.claim.exchange(change)
        if self._sweeps:
            self._sweeps.cursor = self.task.progress.cursor if self.task.progress.open else Cursor()
        self._began, self._settled_before, self._drained = time.monotonic(), self._commits.settled, False

    def _next_range(self, share: float, state: State, split: Split, own: Progress) -> tuple[State, Split, Progress]:
        progress, source, sweeps = state.progress, self._source, self._sweeps
        self._began_sweep = False
        if self.worker in split.halted or split.closer:
            return state, split, own
        if not (sweeps.can_resume(progress) if sweeps else can_resume(progress, source.order)):
            if any(split.workers.values()):  # Workers from another deploy still hold ranges of another ordering.
                return state, split, own
            cursor, owner = sweeps.begin(progress) if sweeps else source.begin(progress.cursor), self.claim.owner
            split = replace(split, free=ranges.whole(cursor))
            opened = (progress.started, progress.nudges) if progress.open else (owner.opened, owner.nudges)
            state = replace(state, progress=progress.opened(cursor, *opened) if cursor else progress)
        if sweeps and split.drained and state.progress.open and state.progress.cursor.record:
            cursor, self._began_sweep = sweeps.after(state.progress.cursor), True
            state = replace(state, progress=state.progress._replace(cursor=cursor))
            split = replace(split, free=ranges.whole(cursor))
        if split.drained:
            return state, replace(split, closer=self.worker), own
        if not split.free or (size := int(min(self._size, self.allowance(split, share)))) <= 0:
            return state, split, own
        if (size := int(min(size, self.allowed.room(state)))) <= 0:
            if not self.allowed.may_be_judged(state, split):
                return state, split, own
            self._must_judge = True  # Holding one item meanwhile keeps the other workers from judging it too.
            return self.allowed.being_judged(state), split.granted(self.worker, 1), own
        first = split.free[0]
        cursor = state.progress.cursor._replace(after=first.after, end=first.end)
        edge, held = source.cut(cursor, size)
        # A row that moved from one worker's range to another's could be handled by both, which a backfill must not do.
        indivisible = first.suspect or (bool(cursor.record) and source.keyset.rows_can_move)
        split, mine = split.leased(self.worker, max(held, 1), None if indivisible else edge)
        state, self._reserved = self.allowed.less(state, max(held, 1)), self.allowed.is_limited
        own = own._replace(cursor=cursor._replace(end=mine.end), probe=mine.probe)
        return state, split, own.probing_if_needed(self._limits.page_size)

    def _take_retries(self, state: State, split: Split, own: Progress) -> tuple[State, Split, Progress]:
        size = int(min(self.allowance(split, 1.0), self.allowed.room_for_retries(state), ranges.LARGEST))
        if split.retrier or split.closer not in ("", self.worker) or self.worker in split.halted or size <= 0:
            return state, split, own
        if self.allowed.limits_retries:
            state, self._reserved = self.allowed.less(state, size), True
        split = replace(split.granted(self.worker, size), retrier=self.worker)
        return state, split, own._replace(probe=CrashProbe(suspect=state.progress.probe.suspect))

    def _estimate(self) -> None:
        """Estimate the size of the pass, without the task's lock. Only a worker with the only range does so."""
        if sum(map(bool, self.split.workers.values())) > 1:
            return
        progress, frontier = sharing.added(self.task.progress, self._commits.progress), self.split.free[-1]
        left = self._source.items_left(progress.cursor._replace(after=frontier.after, end=frontier.end))
        total = progress.estimated(left and left + self.split.workers[self.worker]).total
        self.claim.exchange(lambda state, own: (replace(state, progress=state.progress._replace(total=total)), own))
        self._began = time.monotonic()
