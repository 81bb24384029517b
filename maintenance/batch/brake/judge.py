"""Decides whether a pass may go on, and how far. It counts no more than it needs in order to tell."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from maintenance.batch.brake import fingerprint
from maintenance.batch.brake.gauge import Gauge
from maintenance.batch.sources.base import Source
from maintenance.declare import validate
from maintenance.declare.batch import Batch
from maintenance.rules import brake
from maintenance.rules.brake import Approval, ConfirmOver, Figures, HeldBy, Hold
from maintenance.rules.deletions import Deletions
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run.endings import RunFailed
from maintenance.store import clock, copies

ANY_NUMBER = 2**53  # Stands for no limit, where a number must be stored.
_SLACK = 0.1  # Rows go on ageing during a pass. A little extra room spares it a second count.


class Allowance(NamedTuple):
    room: int  # How many more items the pass may take, including protected rows.
    items: int = 0  # How many it is expected to handle.


def approval_of(task: Task, state: State, source: Source) -> Approval | None:
    """Return the approval of the present pass, unless it came with a copy of production, or was for another rule."""
    if not (approval := state.approved) or ((copy := copies.current()) and approval.at < copy.noticed_at):
        return None
    # A query can change by itself, as when it lists keys, and most deploys leave the query alone. So it takes both.
    new_code = approval.version not in ("", task.version)
    return None if new_code and approval.selection != fingerprint.of(source) else approval


class Judge:
    def __init__(self, gauge: Gauge, state: State, confirm_over: ConfirmOver | None, approval: Approval | None) -> None:
        self._gauge, self._confirm_over, self._approval = gauge, confirm_over, approval
        self._done = state.progress.counts.done if state.progress.open else 0
        self._largest = state.brake.passes.largest_at(clock.now())
        self._gone = self._done if gauge.source.deletes else 0  # The rows that the table has lost in this pass.

    def verdict(self) -> Allowance | Hold:
        gauge, done = self._gauge, self._done
        if gauge.source.first_pass_needs_approval and gauge.left != 0:
            covered = self._approval and done + (gauge.left or 0) <= self._approval.most_items
            if not covered:
                return self.hold(HeldBy.FIRST_PASS)
        if self._confirm_over is None:
            return Allowance(ANY_NUMBER)
        if isinstance(self._confirm_over, float) and not (gauge.table_name or gauge.source.deletes):
            raise RunFailed("Its items come from no table, so confirm_over cannot be a share. Give a number of items.")
        if gauge.left is None:
            return self._without_a_count(self._confirm_over)
        if not gauge.left:
            return Allowance(0)
        for figures, room in self._measurements(gauge.left):
            approved = self._approval and figures.items <= self._approval.most_items
            if approved or not brake.is_too_large(figures, self._confirm_over, self._largest):
                return Allowance(room, min(figures.items - done, gauge.left))
        return self.hold(HeldBy.SIZE)

    def hold(self, by: HeldBy) -> Hold:
        left = self._gauge.to_handle
        return Hold(
            by=by,
            at=clock.now(),
            items=None if left is None else self._done + left,
            done=self._done,
            deletions=self._gauge.deletions,
            confirm_over="auto" if self._confirm_over is None else self._confirm_over,
            largest=self._largest,
        )

    def _measurements(self, left: int) -> Iterator[tuple[Figures, int]]:
        """Yield ever more exact figures for the pass, each with the room that it gets if they are acceptable."""
        gauge, done = self._gauge, self._done
        roomy = done + left + math.ceil((done + left) * _SLACK)
        sizes = (roomy, done + left)

        def figures(items: int, table: int | None) -> tuple[Figures, int]:
            share = brake.share_of(items, None if table is None else table + self._gone)
            return Figures(items, share, None if gauge.has_dependants else items), items - done

        yield from ((Figures(items), items - done) for items in sizes)
        yield from (figures(items, None) for items in sizes)
        most = brake.SHARE if self._confirm_over == "auto" else self._confirm_over
        if isinstance(most, float) and not gauge.has_dependants_in_own_table:
            if most and gauge.table_has(enough := math.ceil(roomy / most) - self._gone):
                yield figures(roomy, enough)
            yield from (figures(items, gauge.table) for items in sizes)
        if found := gauge.deletions:
            yield self._exact(found), left

    def _exact(self, found: Deletions) -> Figures:
        """Protected rows are not deleted, so they do not count. Dependants in the purge's own table do."""
        items = self._done + (self._gauge.to_handle or 0)
        from_table = max(items, self._done + found.deletes.get(found.model, 0))
        share = brake.share_of(from_table, None if found.table is None else found.table + self._gone)
        return Figures(items, share, None if found.estimate else self._done + found.total)

    def _without_a_count(self, confirm_over: ConfirmOver) -> Allowance | Hold:
        """A feed cannot be counted, nor can a slow query. Such a pass goes as far as is safe whatever follows."""
        table = self._gauge.table if isinstance(confirm_over, float) else None
        safe = brake.safe_without_a_count(confirm_over, self._largest, table and table + self._gone)
        most = min(max(safe, self._approval.most_items if self._approval else 0), ANY_NUMBER)
        return Allowance(int(most) - self._done) if most > self._done else self.hold(HeldBy.SIZE)


def would_hold(
    task: Task, state: State, batch: Batch, source: Source, items: int | None, deletions: Deletions | None
) -> str:
    """Say why a pass with these counts would wait for approval, or return "". It writes nothing."""
    hold, confirm_over = state.brake.hold, validate.limits(batch, task.limits).confirm_over
    approval = approval_of(task, state, source)
    if hold and hold.by in (HeldBy.AT_MOST, HeldBy.ROUND) and not approval and items:
        return brake.reason(hold)
    gauge = Gauge(source, [])
    gauge.left, gauge.deletions = items, deletions
    verdict = Judge(gauge, state, confirm_over, approval).verdict()
    return brake.reason(verdict) if isinstance(verdict, Hold) else ""
