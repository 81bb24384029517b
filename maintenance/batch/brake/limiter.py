"""Keeps a run within what its pass has been allowed, by the brake and by Expect(at_most)."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from maintenance import text
from maintenance.batch.brake import fingerprint
from maintenance.batch.brake.gauge import Gauge
from maintenance.batch.brake.judge import ANY_NUMBER, Allowance, Judge, approval_of
from maintenance.batch.brake.rounds import Round
from maintenance.batch.commit import Committer
from maintenance.batch.sources.base import Source
from maintenance.rules.brake import Approval, Brake, HeldBy, Hold
from maintenance.rules.options import Limits
from maintenance.rules.state import State
from maintenance.run.active import ActiveRun
from maintenance.run.transaction import fenced
from maintenance.store import approvals, clock, ledger


class PassHeld(Exception):
    """The pass must wait for a person. The hold has been stored."""

    def __init__(self, hold: Hold, *, already_waited: bool) -> None:
        self.hold, self.already_waited = hold, already_waited


class Permits:
    """Judges a pass, and stores the hold if it must wait. `save` writes a new Brake to the task's row."""

    def __init__(self, run: ActiveRun, limits: Limits, source: Source, save: Callable[[Brake], None]) -> None:
        self._run, self._source, self._save = run, source, save
        self._confirm_over = limits.confirm_over
        self._may_approve = run.request.approves
        self._valid: dict[Approval, Approval | None] = {}  # Asking whether the site is a copy can cost a query.
        self.at_most = run.task.expect.at_most if run.task.expect else None
        self.keeps_history = source.deletes or limits.confirm_over is not None

    @cached_property
    def brakes(self) -> bool:
        wanted = self._confirm_over is not None or self._source.first_pass_needs_approval
        return wanted and self._run.request.brakes

    def approval(self, state: State) -> Approval | None:
        if (given := state.approved) and given not in self._valid:
            self._valid[given] = approval_of(self._run.task, state, self._source)
        return given and self._valid[given]

    def most_items(self, state: State) -> float:
        """Return how many items Expect(at_most) allows the pass, or a person has allowed it beyond that."""
        if self.at_most is None:
            return math.inf
        approval = self.approval(state)
        return max(self.at_most, approval.most_items if approval and approval.past_at_most else 0)

    def stored_room(self, state: State) -> int:
        """Room that was given under other code, under another approval or on another site no longer counts."""
        holds = state.brake.room and state.brake.rule == self.rule(state)
        return state.brake.room if holds and not self._source.first_pass_needs_approval else 0

    def rule(self, state: State) -> str:
        approval = self.approval(state)
        return f"{self._code} {approval.at if approval else ''}"

    def judge(self, state: State, gauge: Gauge) -> Allowance:
        """Return how far the brake lets the pass go, or raise PassHeld. It updates `state` with what it stores."""
        verdict = self._verdict(state, gauge) if self.brakes else Allowance(ANY_NUMBER)
        if isinstance(verdict, Hold) and self._may_approve:
            self._approve(state, verdict)
            verdict = self._verdict(state, gauge)
        if isinstance(verdict, Hold):
            raise self._held(state, verdict)
        if state.brake.hold:
            self._store(state, state.brake._replace(hold=None))
        return verdict

    def held_at_most(self, state: State, gauge: Gauge) -> PassHeld:
        hold = Judge(gauge, state, self._confirm_over, None).hold(HeldBy.AT_MOST)
        retries = ledger.entries(self._run.task.name).filter(retry_at__isnull=False).count()
        items = None if hold.items is None else max(hold.items + retries, hold.done + 1)
        return self._held(state, replace(hold, items=items, at_most=self.at_most))

    @cached_property
    def _code(self) -> str:
        rule = (self._run.task.version, fingerprint.of(self._source), self._confirm_over, self.at_most)
        return text.digest(repr(rule))[:12]

    def _verdict(self, state: State, gauge: Gauge) -> Allowance | Hold:
        approval = self.approval(state)
        judge = Judge(gauge, state, self._confirm_over, approval)
        verdict = judge.verdict()
        if isinstance(verdict, Hold) or not (self._run.task.for_each and verdict.items) or self._confirm_over is None:
            return verdict
        in_round = Round(gauge, state, self._confirm_over, verdict.items)
        return verdict if in_round.admits(approved=bool(approval)) else in_round.explain(judge.hold(HeldBy.ROUND))

    def _approve(self, state: State, hold: Hold) -> None:
        """The approval is stored like any other, so that it also covers the later runs of this pass."""
        earlier, self._may_approve = self.approval(state), False
        brake = state.brake.held(hold, was_waiting=False)
        past_at_most = bool(earlier and earlier.past_at_most)
        state.approval = Approval.of(self._with_rule(hold), brake.asked_at, clock.now(), past_at_most=past_at_most)
        approvals.give({self._run.task.name: state.approval})
        self._store(state, brake._replace(hold=None))

    def _held(self, state: State, hold: Hold) -> PassHeld:
        earlier = state.brake.hold if state.waits_for_approval else None
        # Going past at_most is another question than the brake's, so an approval of one must not answer the other.
        waited = earlier is not None and (earlier.by is HeldBy.AT_MOST) == (hold.by is HeldBy.AT_MOST)
        self._store(state, state.brake.held(self._with_rule(hold), was_waiting=waited))
        if earlier and earlier.items and (hold.items or 0) > 2 * earlier.items:
            approvals.outdate_alert(state.task)  # Whoever read the alert would approve far more than it said.
        return PassHeld(hold, already_waited=waited)

    def _with_rule(self, hold: Hold) -> Hold:
        return replace(hold, version=self._run.task.version, selection=fingerprint.of(self._source))

    def _store(self, state: State, brake: Brake) -> None:
        self._save(brake)
        state.brake = brake


class Limiter:
    """The room that is left to a run which has the pass to itself."""

    def __init__(self, run: ActiveRun, limits: Limits, source: Source, commits: Committer) -> None:
        self._run, self._commits = run, commits
        self.permits = permits = Permits(run, limits, source, self._save)
        self._most_items = permits.most_items(run.claim.state)
        # The brake counts the items that this run has settled, because protected rows use up a page too.
        self._rule = run.claim.state.brake.rule
        judged = permits.brakes or run.claim.state.brake.hold
        self._until: float = permits.stored_room(run.claim.state) if judged else math.inf

    def room(self) -> float:
        return min(self._until - self._commits.settled, self._most_items - self._commits.progress.counts.done)

    @property
    def is_at_most(self) -> bool:
        progress = self._commits.progress
        return progress.open and progress.counts.done >= self._most_items

    def renew(self, gauge: Gauge) -> int | None:
        """Get room for the items that are left, or raise PassHeld. Return their number, if they were counted."""
        state, permits = self._run.claim.state, self.permits
        if self.is_at_most:
            raise permits.held_at_most(state, gauge)
        allowance = permits.judge(state, gauge)
        self._until = self._commits.settled + allowance.room
        self._rule = permits.rule(state) if permits.brakes else ""
        return allowance.items or None

    def allow_one(self) -> None:
        """Let an item through that is known to be there, although the count has missed it."""
        self._until = max(self._until, self._commits.settled + 1)

    @contextmanager
    def retrying(self) -> Iterator[None]:
        """The brake has already allowed the failed items, so only at_most limits their retries."""
        room, self._until = self._until - self._commits.settled, math.inf
        try:
            yield
        finally:
            self._until = self._commits.settled + room

    def brake_for_next_run(self) -> Brake:
        state, room = self._run.claim.state, self._until - self._commits.settled
        if not (self.permits.brakes and state.progress.open) or state.brake.hold:
            return state.brake
        return state.brake._replace(room=int(max(room, 0)), rule=self._rule)

    def _save(self, brake: Brake) -> None:
        with fenced(self._run, lambda totals: {"brake": brake}):
            pass
