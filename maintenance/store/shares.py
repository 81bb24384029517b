"""A worker's claim on its share of a split pass.

Each worker has a state row of its own, "<task>/#<n>", with the usual fence, lease and cursor, so an item's commit
writes no row that another worker writes. A range changes hands in one transaction on that row and the task's. The
worker's row is locked first: one that is frozen while it holds its row then keeps nobody from the task's.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

from maintenance import process
from maintenance.models import Control, TaskState
from maintenance.rules import cancelling, sharing
from maintenance.rules.job_id import JobId, Kind
from maintenance.rules.options import Task
from maintenance.rules.progress import Progress
from maintenance.rules.result import Reason
from maintenance.rules.settle import Outcome, cut_short
from maintenance.rules.state import RunOwner, State
from maintenance.store import claim, clock, database, heartbeats, history, jobs, ledger
from maintenance.store.claim import Changed, Claim, LockLost
from maintenance.store.database import retry_on_conflict


class Share(Claim):
    """Its `task` is the whole task, under whose name the ledger and the history are kept. Its `state` is its own."""

    @property
    def worker(self) -> str:
        return self.state.key

    @classmethod
    def join(cls, task: Task, admit: Callable[[State], RunOwner | None]) -> "Share | None":
        """Take a free place in the pass, splitting it if need be. `admit` judges the task while its row is locked."""
        with database.unless_busy():
            return retry_on_conflict(cls._join)(task, admit)
        return None

    @classmethod
    def _join(cls, task: Task, admit: Callable[[State], RunOwner | None]) -> "Share | None":
        with database.writing():
            state = _lock(task)
            if (state.lease_until is not None and not state.split) or not (owner := admit(state)):
                return None
            taken = state.split.workers if state.split else {}
            free = next(each for n in count() if (each := JobId.of_worker(task.name, n)).key not in taken)
            (row,), name, worker = worker_rows([free]), free.name, free.key
            # The ledger tells runs apart by their fences, so no two of a task's may be equal.
            fence = max(row.fence, state.fence) + 1
            new, progress = sharing.joined(state, worker, owner, fence)
            changes: dict[str, Any] = {"fence": fence, "owner": owner, "progress": progress}
            jobs.update(name, changes, {}, lease=task.lease)
            _save(state, new)
        own = replace(new, name=name, revision=row.revision + 1, lease_until=clock.now() + task.lease, split=None)
        return cls(task, replace(own, key=worker, kind=Kind.WORKER, **changes), owner)

    def exchange(self, change: Callable[[State, Progress], tuple[State, Progress]]) -> State:
        """Change the task's row and this worker's progress together. Returns the task as it is now stored."""

        @retry_on_conflict
        def commit() -> tuple[State, Progress]:
            with database.writing():
                self.confirm({})
                state = _lock(self.task)
                new, progress = change(state, self.state.progress)
                _save(state, new)
                jobs.update(self.state.name, {"progress": progress}, {})
            return new, progress

        new, progress = commit()
        self.committed({"progress": progress})
        self.state.revision += 1
        return new

    def finish(self, outcome: Outcome, *, fresh: bool = False) -> State:
        while (row := jobs.read(self.state.name)).fence == self.fence:
            if _leave(self.task, row, outcome):
                return jobs.read(self.task.name)
        raise LockLost


def _cut_off(task: Task, row: State, reason: Reason, message: str) -> bool:
    """End the run of another worker, and free its range. False if its row has changed since it was read."""
    return _leave(task, row, cut_short(task, row, reason, message, clock.now()), short_wait=True)


@retry_on_conflict
def unlock(task: Task, row: State, message: str) -> bool:
    """Whether that run was still there to be cut off."""
    with database.vendor().short_lock_timeout(), database.writing():
        # Written before it is read: with the row locked, a busy worker cannot move it on in between.
        if not jobs.update(row.name, {}, {"fence": row.fence}, short_wait=True, idle_seconds=task.lease):
            return False
        return _cut_off(task, jobs.read(row.name), Reason.LOCK_LOST, message)


def refuse_commits(state: State) -> None:
    """After a cancel. A worker whose row is busy finds out at the end of its range instead."""
    for row in state.workers:
        with database.unless_busy(), database.vendor().short_lock_timeout():
            retry_on_conflict(jobs.update)(row.name, {}, {"fence": row.fence}, short_wait=True)


def retire(task: Task) -> None:
    """Delete the workers' rows of a task that none is running, once the dead ones' ranges are free again."""
    if stored := jobs.read_named([task.name]).get(task.name):
        reap(task, stored)
    names = [row.name for row in jobs.read_where(jobs.of_task(task.name, Kind.WORKER)) if not row.owner]
    for model in (TaskState, Control):
        database.rows(model).filter(name__in=names).delete()


def reap(task: Task, state: State) -> State:
    """Record the workers whose leases have lapsed. Returns the task as it then is."""
    lapsed = [row for row in state.workers if row.lapsed and row.owner]
    for row in lapsed:
        with database.unless_busy():
            if _cut_off(task, row, Reason.ABANDONED, message := claim.abandoned(row)):
                process.log.warning("%s failed (abandoned): %s", task.name, message)
    return jobs.read(task.name) if lapsed else state


def worker_rows(workers: list[JobId]) -> list[State]:
    """Return the rows of these workers, which are created if need be."""
    names = [each.name for each in workers]
    if len(found := jobs.read_named(names)) < len(names):
        jobs.add([each for each in workers if each.name not in found])
        found = jobs.read_named(names)
    return list(found.values())


def _leave(task: Task, row: State, outcome: Outcome, *, short_wait: bool = False) -> bool:
    owner, given = row.owner, outcome
    assert owner
    progress = (outcome.progress or row.progress).run_ended(died=outcome.died, hung=outcome.hung, at=outcome.suspect)
    freed = {"fence": row.fence + 1, "lease_until": None, "owner": None, "progress": Progress()}

    @retry_on_conflict
    def commit() -> Outcome:
        with database.writing():
            with database.vendor().short_lock_timeout() if short_wait else nullcontext():
                same = {"revision": row.revision}
                if not jobs.update(row.name, freed, same, short_wait=short_wait, idle_seconds=task.lease):
                    raise Changed
            if given.result.reason is Reason.ABANDONED and not heartbeats.reject_heartbeats(row.name, row.fence):
                raise Changed
            state = _lock(task)
            outcome = claim.credited(cancelling.outcome(given, state), row)
            new = sharing.left(task, state, row.key, progress, owner, outcome, process.random.get().random())
            if new.progress.breaker.outage and (waiting := progress.breaker.failed_in_a_row):
                ledger.refund(task.name, waiting)
            if outcome.stored and not sharing.is_silent(outcome):
                history.add(task, owner, outcome)
            _save(state, new)
        return outcome

    try:
        outcome = commit()
    except Changed:
        return False
    heartbeats.remove_file(row.name, row.fence)
    if not sharing.is_silent(outcome):
        history.run_ended.send_robust(task.body, task=task, owner=owner, outcome=outcome)
    return True


def _lock(task: Task) -> State:
    """Written before it is read, so that no isolation level shows an older row."""
    jobs.update(task.name, {}, {}, idle_seconds=task.lease)
    return jobs.read_stored(task.name)


def _save(state: State, new: State) -> None:
    if changes := claim.changed_columns(state, new):
        jobs.update(state.name, changes, {})
