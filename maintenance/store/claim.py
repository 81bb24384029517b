"""The claim: the database's half of the lock, with its fencing number."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from maintenance import process
from maintenance.models import TaskState
from maintenance.rules import cancelling
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.settle import Outcome, cut_short, settle
from maintenance.rules.state import RunOwner, State
from maintenance.store import charsets, clock, codec, database, heartbeats, history, jobs, verdicts


class LockLost(BaseException):
    """The fencing number has moved on. Not an Exception, so that a task's own handlers let it pass."""


class Changed(Exception):
    """The row was written after it was read."""


class Claim:
    """The right to write as a task's one run. With lock=False nothing is held and nothing is fenced."""

    def __init__(self, task: Task, state: State, owner: RunOwner) -> None:
        self.task = task
        self.owner = owner
        self.fence = state.fence
        self.state = state  # as last committed

    @classmethod
    def take(cls, task: Task, state: State, owner: RunOwner, *, unless_paused: bool) -> "Claim | None":
        """Claim the task, provided that the state which the runner judged is still the state."""
        changes: dict[str, Any] = {"slot": owner.slot, "force_served": state.forced_at}
        if not task.lock:
            if state.forced or owner.slot != state.slot:
                if not jobs.update(task.name, changes, {"revision": state.revision}):
                    return None
                state = replace(state, revision=state.revision + 1, **changes)
            return cls(task, state, owner)

        changes |= {"fence": state.fence + 1, "owner": owner}
        free, taken = {"revision": state.revision, "lease_until": None}, False
        with database.unless_busy(), database.vendor().short_lock_timeout():
            taken = jobs.update(
                task.name, changes, free, lease=task.lease, unless_paused=unless_paused, short_wait=True
            )
        held = replace(state, revision=state.revision + 1, lease_until=clock.now() + task.lease, **changes)
        return cls(task, held, owner) if taken else None

    def confirm(self, changes: Mapping[str, Any]) -> None:
        """The last statement of each of the run's transactions: save `changes` and renew, or roll back."""
        # The revision too: after a commit whose answer was lost, the cursor in memory is behind the stored one.
        ours, lease = {"fence": self.fence, "revision": self.state.revision}, self.task.lease
        if self.task.lock and not jobs.update(self.state.name, changes, ours, lease=lease, idle_seconds=lease):
            raise LockLost

    def committed(self, changes: Mapping[str, Any]) -> None:
        """Keep `state` in step. If this is missed, the stale revision makes `finish` read afresh."""
        if self.task.lock:
            vars(self.state).update(changes)
            self.state.revision += 1

    def finish(self, outcome: Outcome, *, fresh: bool = False) -> State:
        """Record the run and free the claim."""
        state = jobs.read(self.task.name) if fresh else self.state
        while not self.task.lock or state.fence == self.fence:
            if ended := _end(self.task, state, self.owner, outcome):
                return ended
            state = jobs.read(self.task.name)
        raise LockLost

    def no_longer_hung(self) -> None:
        jobs.update(self.task.name, {"hung": False}, {"fence": self.fence + 1} if self.task.lock else {"hung": True})


def cut_off(task: Task, state: State, reason: Reason, message: str, *, moves: bool = False) -> State | None:
    """End someone else's run. None if the state has changed since it was read."""
    if state.owner is None:
        return None
    outcome = replace(cut_short(task, state, reason, message, clock.now()), moves=moves)
    return _end(task, state, state.owner, outcome, short_wait=True)


def abandoned(state: State) -> str:
    assert state.owner
    where = f"{state.owner.host}:{state.owner.pid}"
    return f"Its process ({where}) was killed or frozen, and its lease lapsed. It may have run longer than is shown."


def credited(outcome: Outcome, state: State) -> Outcome:
    """A run that cannot speak for itself is credited with what it last committed."""
    if not (outcome.hung or outcome.result.reason in (Reason.ABANDONED, Reason.LOCK_LOST)):
        return outcome
    counts = state.progress.counts
    return replace(outcome, result=replace(outcome.result, processed=counts.run_done, items_failed=counts.run_failed))


def changed_columns(state: State, new: State) -> dict[str, Any]:
    changes = {name: getattr(new, name) for name in codec.COLUMNS if getattr(new, name) != getattr(state, name)}
    if "last_error" in changes:
        changes["last_error"] = charsets.storable(TaskState, "last_error", new.last_error)
    return changes


def _end(task: Task, state: State, owner: RunOwner, outcome: Outcome, *, short_wait: bool = False) -> State | None:
    """Write the end of a run, unless the row has changed since `state` was read."""
    outcome = credited(cancelling.outcome(outcome, state), state)
    # The state was read before the run, so its summary of the failed items may be out of date.
    had_items = state.retry_at is not None or state.quarantined or outcome.result.items_failed or outcome.put_off_by
    if task.is_batch and had_items:
        state = replace(state, **jobs.read_ledger_summary(state.name))
    new = settle(task, state, owner, outcome, clock.now(), process.random.get().random())
    changes, stored = changed_columns(state, new), outcome.stored
    new.revision += 1
    if task.is_job:
        changes |= verdicts.columns(task, new)
    run, vendor = history.row(task, owner, outcome) if stored else None, database.vendor()
    one_statement = not stored or (vendor.chains_writes and outcome.result.reason is not Reason.ABANDONED)
    try:
        with (
            vendor.short_lock_timeout() if short_wait else nullcontext(),
            nullcontext() if one_statement else database.writing(),
        ):
            same, idle = {"revision": state.revision}, None if one_statement else task.lease
            if not jobs.update(task.name, changes, same, short_wait=short_wait, idle_seconds=idle, run=run):
                raise Changed
            # A beat does not raise the revision.
            if outcome.result.reason is Reason.ABANDONED and not heartbeats.reject_heartbeats(task.name, state.fence):
                raise Changed
    except Changed:
        return None
    heartbeats.remove_file(task.name, state.fence)
    history.run_ended.send_robust(task.body, task=task, owner=owner, outcome=outcome)
    return new
