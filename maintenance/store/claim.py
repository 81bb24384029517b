"""The claim: the database's half of a task's lock.

A claim is a lease on a state row, together with the row's fencing number. That number rises when a run starts or ends,
and every commit of a run compares it. So a run that has lost its claim cannot commit, even if it does not know yet.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Self

from maintenance import process
from maintenance.models import TaskState
from maintenance.rules import cancelling
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.settle import Outcome, cut_short, settle
from maintenance.rules.state import RunOwner, State
from maintenance.store import charsets, clock, codec, database, heartbeats, history, jobs, verdicts
from maintenance.store.vendors.base import NoDiskWait


class LockLost(BaseException):
    """The run no longer holds its claim. This is no Exception, so that a task's `except Exception` lets it pass."""


class Changed(Exception):
    """The state row was written by someone else after it was read."""


class Claim:
    """The right to write as a task's one run. With lock=False nothing is held and nothing is fenced."""

    def __init__(self, task: Task, state: State, owner: RunOwner) -> None:
        self.task = task
        self.owner = owner
        self.fence = state.fence
        self.state = state  # This is the claimed row as it was last committed.

    @classmethod
    def take(cls, task: Task, state: State, owner: RunOwner | None, *, unless_paused: bool) -> Self | None:
        """Claim the task. Return None if its row has changed since `state` was read, or there is no owner."""
        if owner is None:
            return None
        changes: dict[str, Any] = {"slot": owner.slot, "force_served": state.forced_at}
        if not task.lock:
            if state.forced or owner.slot != state.slot:
                if not jobs.update(task.name, changes, {"revision": state.revision}):
                    return None
                state = replace(state, revision=state.revision + 1, **changes)
            return cls(task, state, owner)

        changes["fence"] = state.fence + 1
        still_free, claim = {"revision": state.revision, "lease_until": None}, None
        with database.unless_busy(), database.vendor().short_lock_timeout():
            claim = cls._hold(task, state, owner, changes, still_free, unless_paused=unless_paused, short_wait=True)
        return claim

    @classmethod
    def _hold(
        cls, task: Task, row: State, owner: RunOwner, changes: dict[str, Any], expected: dict[str, Any], **how: Any
    ) -> Self | None:
        """Write the owner and a new lease to the row, if the row has the `expected` values."""
        changes = {**changes, "owner": owner}
        if not jobs.update(row.name, changes, expected, lease=task.lease, **how):
            return None
        held = replace(row, revision=row.revision + 1, lease_until=clock.now() + task.lease, **changes)
        return cls(task, held, owner)

    def confirm(self, changes: Mapping[str, Any], no_disk_wait: NoDiskWait = NoDiskWait.NEVER) -> None:
        """Save `changes` and renew the lease, or raise LockLost. Each of the run's transactions ends with this."""
        # The revision is compared too, because after a commit whose answer was lost, the cursor in memory is stale.
        ours, lease = {"fence": self.fence, "revision": self.state.revision}, self.task.lease
        if self.task.lock and not jobs.update(
            self.state.name, changes, ours, lease=lease, idle_seconds=lease, no_disk_wait=no_disk_wait
        ):
            raise LockLost

    def committed(self, changes: Mapping[str, Any]) -> None:
        """Apply committed changes to `state`. If this is missed, `finish` sees a stale revision and reads the row."""
        if self.task.lock:
            vars(self.state).update(changes)
            self.state.revision += 1

    def finish(self, outcome: Outcome, *, fresh: bool = False) -> State:
        """Record the run, free the claim, and return the task's new state. With `fresh`, read the row first."""
        row = jobs.read(self.state.name) if fresh else self.state
        while not self.task.lock or row.fence == self.fence:
            if ended := self._end(row, outcome):
                return ended
            row = jobs.read(self.state.name)
        raise LockLost

    def no_longer_hung(self) -> None:
        """Note that a run which was recorded as timed out has returned after all."""
        jobs.update(self.task.name, {"hung": False}, {"fence": self.fence + 1} if self.task.lock else {"hung": True})

    @classmethod
    def reap(cls, task: Task, state: State, *, moves: bool = False) -> State:
        """Record each run whose lease has lapsed as abandoned, and return the task's state after that.

        With `moves`, the record says that the task's later runs get a process of their own.
        """
        lapsed = [(row, row.owner) for row in held_rows(state) if row.lapsed and row.owner]
        for row, owner in lapsed:
            message = abandoned(row)
            outcome = replace(cut_short(task, row, Reason.ABANDONED, message, clock.now()), moves=moves)
            with database.unless_busy():
                if cls(task, row, owner)._end(row, outcome, short_wait=True):
                    process.log.warning("%s failed (abandoned): %s", task.name, message)
        return jobs.read(task.name) if lapsed else state

    @classmethod
    @database.retry_on_conflict
    def unlock(cls, task: Task, held: State, message: str) -> bool:
        """End the live run that holds this row. Return False if that run has already ended."""
        with database.vendor().short_lock_timeout(), database.writing():
            # This write locks the row, so that a busy run cannot change it between the read and the record.
            if not jobs.update(held.name, {}, {"fence": held.fence}, short_wait=True, idle_seconds=task.lease):
                return False
            row = jobs.read(held.name)
            assert row.owner
            outcome = cut_short(task, row, Reason.LOCK_LOST, message, clock.now())
            return cls(task, row, row.owner)._end(row, outcome) is not None

    def _end(self, row: State, outcome: Outcome, *, short_wait: bool = False) -> State | None:
        """Write and announce the end of the run. Return None if the row has changed since it was read."""
        try:
            task_state, recorded = self._write_end(row, outcome, short_wait)
        except Changed:
            return None
        heartbeats.remove_file(row.name, row.fence)
        if recorded:
            history.run_ended.send_robust(self.task.body, task=self.task, owner=self.owner, outcome=recorded)
        return task_state

    def _write_end(self, row: State, outcome: Outcome, short_wait: bool) -> tuple[State, Outcome | None]:
        """Return the task's new state, and the outcome to announce."""
        task, vendor = self.task, database.vendor()
        outcome = with_committed_counts(cancelling.outcome(outcome, row), row)
        # The row was read before the run, so its summary of the failed items may be out of date.
        had_items = row.retry_at is not None or row.quarantined or outcome.result.items_failed or outcome.put_off_by
        if task.is_batch and had_items:
            row = replace(row, **jobs.read_ledger_summary(row.name))
        new = settle(task, row, self.owner, outcome, clock.now(), process.random.get().random())
        changes = changed_columns(row, new)
        new.revision += 1
        if task.is_job:
            changes |= verdicts.columns(task, new)
        run = history.row(task, self.owner, outcome) if outcome.stored else None
        one_statement = not run or (vendor.chains_writes and outcome.result.reason is not Reason.ABANDONED)
        with (
            vendor.short_lock_timeout() if short_wait else nullcontext(),
            nullcontext() if one_statement else database.writing(),
        ):
            idle_seconds = None if one_statement else task.lease
            self._free(row, changes, outcome, short_wait=short_wait, idle_seconds=idle_seconds, run=run)
        return new, outcome

    def _free(self, row: State, changes: Mapping[str, Any], outcome: Outcome, **how: Any) -> None:
        """Write the changes that free the claimed row. Raise Changed if the row is no longer as it was read."""
        if not jobs.update(row.name, changes, {"revision": row.revision}, **how):
            raise Changed
        # A heartbeat does not raise the revision, so a run that has just woken up needs a check of its own.
        if outcome.result.reason is Reason.ABANDONED and not heartbeats.reject_heartbeats(row.name, row.fence):
            raise Changed


def held_rows(state: State) -> list[State]:
    """Return the rows that the task's runs hold: one for each worker of a split pass, or else the task's own."""
    return [row for row in (state.workers if state.split else [state]) if row.owner]


def abandoned(state: State) -> str:
    """Return the error message for a run whose lease has lapsed."""
    assert state.owner
    where = f"{state.owner.host}:{state.owner.pid}"
    return f"Its process ({where}) was killed or frozen, and stopped responding. It may have run longer than is shown."


def with_committed_counts(outcome: Outcome, row: State) -> Outcome:
    """A run that hung, died or lost its claim cannot report its counts, so use those that it last committed."""
    if not (outcome.hung or outcome.result.reason in (Reason.ABANDONED, Reason.LOCK_LOST)):
        return outcome
    counts = row.progress.counts
    result = replace(outcome.result, processed=counts.run_done, items_failed=counts.run_failed)
    return replace(outcome, result=result, deletes=counts.run_deletes or {}, blocked=counts.run_blocked)


def changed_columns(state: State, new: State) -> dict[str, Any]:
    changes = {name: getattr(new, name) for name in codec.COLUMNS if getattr(new, name) != getattr(state, name)}
    if "last_error" in changes:
        changes["last_error"] = charsets.storable(TaskState, "last_error", new.last_error)
    return changes
