"""A worker's claim on its share of a split pass.

Each worker has a state row of its own, "<task>/#<n>", with the usual fence, lease and cursor, so an item's commit
writes no row that another worker writes. A range changes hands in one transaction on the worker's row and the task's
row. The worker's row is locked first, so that waiting for a frozen worker never keeps the task's row locked.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import count

from maintenance import process
from maintenance.models import Control, TaskState
from maintenance.rules import cancelling, sharing
from maintenance.rules.job_id import JobId, Kind
from maintenance.rules.options import Task
from maintenance.rules.progress import Progress
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner, State
from maintenance.store import claim, database, history, jobs, ledger
from maintenance.store.claim import Claim
from maintenance.store.database import retry_on_conflict


class Share(Claim):
    """`task` is the whole task, whose name the ledger and the history use. `state` is the worker's own row."""

    @property
    def worker(self) -> str:
        return self.state.key

    @classmethod
    @retry_on_conflict
    def join(cls, task: Task, admit: Callable[[State], RunOwner | None]) -> "Share | None":
        """Take a free place in the pass, splitting it if need be. `admit` judges the task while its row is locked."""
        with database.writing():
            state = _lock(task)
            if (state.lease_until is not None and not state.split) or not (owner := admit(state)):
                return None
            taken = state.split.workers if state.split else {}
            free = next(each for n in count() if (each := JobId.of_worker(task.name, n)).key not in taken)
            (row,) = worker_rows([free])
            # The ledger tells runs apart by their fences, so no two runs of a task may have the same one.
            fence = max(row.fence, state.fence) + 1
            new, progress = sharing.joined(state, free.key, owner, fence)
            # The run reads the task's schedule and totals from its claim, so those are copied into the worker's state.
            own = replace(new, name=free.name, key=free.key, kind=Kind.WORKER, revision=row.revision, split=None)
            share = cls._hold(task, own, owner, {"fence": fence, "progress": progress}, {})
            _save(state, new)
        return share

    def exchange(self, change: Callable[[State, Progress], tuple[State, Progress]]) -> State:
        """Change the task's row and this worker's progress together, and return the task's row."""
        new, progress = self._write_exchange(change)
        self.committed({"progress": progress})
        self.state.revision += 1  # The worker's row was written twice.
        return new

    @retry_on_conflict
    def _write_exchange(self, change: Callable[[State, Progress], tuple[State, Progress]]) -> tuple[State, Progress]:
        with database.writing():
            self.confirm({})
            state = _lock(self.task)
            new, progress = change(state, self.state.progress)
            _save(state, new)
            jobs.update(self.state.name, {"progress": progress}, {})
        return new, progress

    def finish(self, outcome: Outcome, *, fresh: bool = False) -> State:
        super().finish(outcome, fresh=True)
        return jobs.read(self.task.name)  # Unlike the task's bare row, this includes the workers that remain.

    @retry_on_conflict
    def _write_end(self, row: State, outcome: Outcome, short_wait: bool) -> tuple[State, Outcome | None]:
        """Free the worker's row, and hand its counts and the rest of its range back to the task."""
        task, owner = self.task, self.owner
        progress = outcome.progress or row.progress
        progress = progress.run_ended(died=outcome.died, hung=outcome.hung, at=outcome.suspect)
        freed = {"fence": row.fence + 1, "lease_until": None, "owner": None, "progress": Progress()}
        with database.writing():
            with database.vendor().short_lock_timeout() if short_wait else nullcontext():
                self._free(row, freed, outcome, short_wait=short_wait, idle_seconds=task.lease)
            state = _lock(task)
            outcome = claim.with_committed_counts(cancelling.outcome(outcome, state), row)
            new = sharing.left(task, state, row.key, progress, owner, outcome, process.random.get().random())
            if new.progress.breaker.outage and progress.breaker.failed_in_a_row:
                ledger.refund(task.name, progress.breaker.failed_in_a_row)
            recorded = None if sharing.found_no_work(outcome) else outcome
            if recorded and recorded.stored:
                history.add(task, owner, recorded)
            _save(state, new)
        return new, recorded


def claim_class(state: State) -> type[Claim]:
    """Return the kind of claim that the task's present runs hold."""
    return Share if state.split else Claim


def refuse_commits(state: State) -> None:
    """After a cancel, make each worker's next commit fail. One whose row is busy finds out at the end of its range."""
    for row in state.workers:
        with database.unless_busy(), database.vendor().short_lock_timeout():
            retry_on_conflict(jobs.update)(row.name, {}, {"fence": row.fence}, short_wait=True)


def retire(task: Task) -> None:
    """Delete the task's worker rows that no run holds, after freeing the ranges of workers that have died."""
    if (state := jobs.read_named([task.name]).get(task.name)) and state.split:
        Share.reap(task, state)
    names = [row.name for row in jobs.read_where(jobs.of_task(task.name, Kind.WORKER)) if not row.owner]
    for model in (TaskState, Control):
        database.rows(model).filter(name__in=names).delete()


def worker_rows(workers: list[JobId]) -> list[State]:
    """Return the rows of these workers, which are created if need be."""
    names = [each.name for each in workers]
    if len(found := jobs.read_named(names)) < len(names):
        jobs.add([each for each in workers if each.name not in found])
        found = jobs.read_named(names)
    return list(found.values())


def _lock(task: Task) -> State:
    """Lock the task's row and return it. It is locked by a write, so that no isolation level shows an older row."""
    jobs.update(task.name, {}, {}, idle_seconds=task.lease)
    return jobs.read_stored(task.name)


def _save(state: State, new: State) -> None:
    if changes := claim.changed_columns(state, new):
        jobs.update(state.name, changes, {})
