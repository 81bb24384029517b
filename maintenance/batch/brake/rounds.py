"""Adds a job's pass to the running total of its task, unless that would make the total too large."""

from collections.abc import Iterator
from dataclasses import replace

from maintenance.batch.brake.gauge import Gauge
from maintenance.rules import brake
from maintenance.rules.brake import ConfirmOver, Figures, HeldBy, Hold
from maintenance.rules.round_total import RoundTotal
from maintenance.rules.state import State
from maintenance.store import approvals, clock


class Round:
    """The round as one job sees it. `items` is what the rest of the job's pass is expected to handle."""

    def __init__(self, gauge: Gauge, state: State, confirm_over: ConfirmOver, items: int) -> None:
        self._gauge, self._state, self._confirm_over, self._items = gauge, state, confirm_over, items
        progress, hold = state.progress, state.brake.hold
        # What is left of the items that an earlier count of this pass has added to the total.
        self._counted = max((progress.total or 0) - progress.counts.done, 0) if progress.open else 0
        self._hold = hold if hold and hold.by is HeldBy.ROUND else None
        self.total = self.largest = 0  # The figures by which the job was stopped.

    def admits(self, *, approved: bool) -> bool:
        """Add the job's items to the total if they are allowed, and return whether they are."""
        if self._hold and not approved and not self._is_corrected():
            # Without this, each new round would let a few more of the waiting jobs through.
            self.total, self.largest = self._hold.round_items, self._hold.largest
            return False
        while self._items > self._counted:
            stored = approvals.read_round(self._state.task)
            total = stored.next_round(clock.now()) if self._starts_round(stored) else stored
            if approved:
                new: RoundTotal | None = replace(total, approved=total.approved + self._items - self._counted)
            else:
                new = self._with_job(total)
            if approvals.replace_round(self._state.task, stored, new.bounded() if new else replace(total, held=True)):
                return new is not None
        return True

    def explain(self, hold: Hold) -> Hold:
        return replace(hold, round_items=self.total, largest=self.largest)

    def _is_corrected(self) -> bool:
        """Whether the job, which the round has stopped, now has another limit or far fewer items."""
        assert self._hold
        items = self._hold.done + (self._gauge.to_handle or 0)
        return self._hold.confirm_over != self._confirm_over or 2 * items <= (self._hold.items or 0)

    def _starts_round(self, total: RoundTotal) -> bool:
        """A round is over when a job comes back for another pass, or a new job appears, or the rule is corrected.

        The task's own rounds would not do. They can open every few seconds, long before each job has had its turn.
        """
        state = self._state
        if self._hold and not state.approved and total.began <= state.brake.asked_at:
            return True
        return not state.progress.open and max(state.served_at or 0.0, state.first_seen) > total.began

    def _with_job(self, total: RoundTotal) -> RoundTotal | None:
        self.largest = total.passes.largest_at(clock.now())
        for candidate, figures in self._measurements(total):
            if not brake.is_too_large(figures, self._confirm_over, self.largest):
                return candidate
            self.total = candidate.items
        return None

    def _measurements(self, total: RoundTotal) -> Iterator[tuple[RoundTotal, Figures]]:
        """Yield the total with this job in it, measured ever more exactly."""
        gauge, items = self._gauge, self._items - self._counted
        table, size = gauge.table_name or self._state.name, None

        def plus(items: int, rows: int | None) -> tuple[RoundTotal, Figures]:
            new = total.plus(items, items if rows is None else rows, table, size)
            figures = new.figures()
            share = figures.share if new.is_measured(table) else None
            return new, Figures(figures.items, share, None if rows is None else figures.rows)

        yield plus(items, None)
        rows = None if gauge.has_dependants else items
        if not (total.is_measured(table) or isinstance(self._confirm_over, int)):
            size = gauge.table
        yield plus(items, rows)
        if found := gauge.deletions:
            yield plus(max((gauge.to_handle or 0) - self._counted, 0), None if found.estimate else found.total)
