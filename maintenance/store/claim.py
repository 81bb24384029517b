"""The claim: the database's half of the lock, with its fencing number."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

from django.db import OperationalError

from maintenance import process
from maintenance.rules.options import Options
from maintenance.rules.result import Reason, Status
from maintenance.rules.settle import Outcome, settle
from maintenance.rules.state import RunOwner, State
from maintenance.store import clock, database, heartbeats, history, jobs, patience


class LockLost(BaseException):
    """The fencing number has moved on. Not an Exception, so that a task's own handlers let it pass."""


class _Changed(Exception):
    """The row was written after it was read."""


class Claim:
    """The right to write as a task's one run. With lock=False nothing is held and nothing is fenced."""

    def __init__(self, task: Options, state: State, holder: RunOwner) -> None:
        self.task = task
        self.holder = holder
        self.fence = state.fence
        self.state = state  # as last committed

    @classmethod
    def take(cls, task: Options, state: State, holder: RunOwner, *, past_pause: bool) -> "Claim | None":
        """Claim the task, provided that the state which the runner judged is still the state."""
        changes: dict[str, Any] = {"slot": holder.slot, "force_served": state.forced_at}
        if not task.lock:
            if state.forced or holder.slot != state.slot:
                if not jobs.update(task.name, changes, "revision = %s", [state.revision]):
                    return None
                state = replace(state, revision=state.revision + 1, **changes)
            return cls(task, state, holder)

        changes |= {"fence": state.fence + 1, "holder": holder}
        where = "revision = %s AND lease_until IS NULL"
        if not past_pause:
            where += f" AND NOT EXISTS (SELECT 1 FROM {jobs.CONTROLS} c WHERE c.name = {jobs.STATES}.name AND c.paused)"
        try:
            with patience.impatient() as condition:
                taken = jobs.update(task.name, changes, where + condition, [state.revision], lease=task.lease)
        except OperationalError as error:
            if not database.is_busy(error):
                raise
            taken = False
        if not taken:
            return None
        return cls(
            task, replace(state, revision=state.revision + 1, lease_until=clock.now() + task.lease, **changes), holder
        )

    def confirm(self, changes: Mapping[str, Any]) -> None:
        """The last statement of each of the run's transactions: save `changes` and renew, or roll back."""
        if not self.task.lock:
            return
        expected = [self.fence, self.state.revision]
        if not jobs.update(self.task.name, changes, self._still_ours, expected, lease=self.task.lease):
            raise LockLost

    @cached_property
    def _still_ours(self) -> str:
        # The revision too: after a commit whose answer was lost, the cursor in memory is behind the stored one.
        return "fence = %s AND revision = %s" + _idle_limit(self.task)

    def committed(self, changes: Mapping[str, Any]) -> None:
        """Keep `state` in step. If this is missed, the stale revision makes `finish` read afresh."""
        if self.task.lock:
            vars(self.state).update(changes)
            self.state.revision += 1

    def finish(self, outcome: Outcome, *, fresh: bool = False) -> State:
        """Record the run and free the claim."""
        state = jobs.read(self.task.name) if fresh else self.state
        while not self.task.lock or state.fence == self.fence:
            if ended := end(self.task, state, self.holder, outcome):
                return ended
            state = jobs.read(self.task.name)
        raise LockLost

    def no_longer_hung(self) -> None:
        where, params = ("fence = %s", [self.fence + 1]) if self.task.lock else ("hung", [])
        jobs.update(self.task.name, {"hung": False}, where, params)


def end(task: Options, state: State, holder: RunOwner, outcome: Outcome, *, impatient: bool = False) -> State | None:
    """Write the end of a run, unless the row has changed since `state` was read."""
    if outcome.hung or outcome.result.reason in (Reason.ABANDONED, Reason.LOCK_LOST):
        # The run cannot speak for itself, so it is credited with what it last committed.
        counted = replace(outcome.result, processed=state.place.run_done, items_failed=state.place.run_failed)
        outcome = replace(outcome, result=counted)
    new = settle(task, state, holder, outcome, clock.now(), process.random.get().random())
    changes = {
        column: getattr(new, column) for column in jobs.COLUMNS if getattr(new, column) != getattr(state, column)
    }
    stored = outcome.result.status is not Status.IDLE
    try:
        with (
            patience.impatient() if impatient else nullcontext("") as condition,
            database.writing() if stored else nullcontext(),
        ):
            if stored:
                history.add(task.name, holder, outcome)
                condition += _idle_limit(task)
            if not jobs.update(task.name, changes, "revision = %s" + condition, [state.revision]):
                raise _Changed
            # A beat does not raise the revision.
            if outcome.result.reason is Reason.ABANDONED and not heartbeats.reject_heartbeats(task.name, state.fence):
                raise _Changed
    except _Changed:
        return None
    heartbeats.remove_file(task.name, state.fence)
    new.revision += 1
    return new


def _idle_limit(task: Options) -> str:
    """Frozen between its UPDATE and its commit, a process would keep the row from its successor."""
    connection = database.connection()
    if connection.vendor != "postgresql" or len(connection.atomic_blocks) > 1:
        return ""
    limit = min(int(max(task.lease, 1) * 1000), 2**31 - 1)
    return f" AND set_config('idle_in_transaction_session_timeout', '{limit}', true) IS NOT NULL"
