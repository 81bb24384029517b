"""Unlock, rewind and cancel. Given a task with jobs, each acts on all of them."""

from django.db import transaction

from maintenance import runner
from maintenance.declare.batch import Feed
from maintenance.jobs.refusals import Held, Refused
from maintenance.rules import backfills, cancelling
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import claim, controls, database, jobs, redis_lock, shares, stopped_backfills

_TRIES = 10  # Each try waits for a locked row for a second at most.
_UNLOCKED = "It was unlocked by a person. Nothing more of this run was saved."
_RUNNING = "is running. Pause it, and rewind it once the run has stopped."
_BUSY = "another process is in the middle of writing its record"


def unlock(task: Task, fence: int | None = None) -> bool:
    """End the runs that hold the task or its jobs. Return whether there was one, and raise Held if one remains.

    With `fence`, only the run that has that fencing number is cut off.
    """
    holders = [job for job, state in _states(task)[1:] if state.owner] if fence is None else []
    found, refusals = [], []
    for job in [task, *holders]:
        try:
            found.append(_unlock(job, fence))
        except Held as error:  # The other jobs are still unlocked.
            refusals.append(error)
    if refusals:
        raise refusals[0]
    return any(found)


def rewind(task: Task) -> bool:
    """Restart each open pass from the top. Return whether there was one."""
    if not task.is_batch:
        raise Refused(f"{task.name} is a plain function and keeps no progress, so there is nothing to rewind.")
    if issubclass(task.body, Feed):
        advice = "To read it all again, give the task a new name in its code."
        raise Refused(f"{task.name} reads a feed, and a feed cannot be rewound. {advice}")
    states = [runner.reap(job, state) for job, state in _states(task)]
    chosen = [state for state in states if not task.has_jobs or state.progress.open or state.running]
    # This is checked before our transaction, which on SQLite would first wait for the run's transaction.
    if running := next((state for state in chosen if state.lease_until), None):
        raise Held(f"{running.name} {_RUNNING}")
    with database.writing():  # Either every job is rewound, or none is.
        for state in chosen:
            rewound = {"progress": state.progress.rewound(), "split": None}
            if not jobs.update(state.name, rewound, {"revision": state.revision}):
                raise Held(f"{state.name} {_RUNNING}")
    if task.once:
        stopped_backfills.restart(task.name)
    return any(state.progress.open for state in states)


def cancel(task: Task, pass_started: float | None = None) -> bool:
    """End each open pass and withdraw each stored request. Return whether there was either.

    A batch that is running keeps its lock until it has stopped, so no other run overlaps it. A function runs on.
    With `pass_started`, for one job or a plain task, only the pass that began then is cancelled.
    A backfill that has work left is paused instead, and keeps its place.
    """
    if keeps_its_place(task):
        return stopped_backfills.stop(task.name)
    if pass_started is not None and not task.has_jobs:
        runner.reap(task, jobs.read(task.name))
        return _cancel(task, pass_started)
    if task.has_jobs:
        # The task is marked first, so that no round makes more jobs due, and a command that runs the jobs stops.
        own = jobs.read(task.name)
        if own.last_status != "failed":
            jobs.update(task.name, cancelling.ENDED, {"revision": own.revision, "lease_until": None})
    found = [(job, runner.reap(job, state)) for job, state in _states(task)]
    cancelled = [_cancel(job) for job, state in found if _changes_to_cancel(job, state)]
    return any(cancelled)


def keeps_its_place(task: Task) -> bool:
    """Whether this is a backfill that has yet to finish its first pass, for itself or for one of its jobs."""
    return task.once and any(
        not state.finished_at and (state.progress.open or not state.left_at) for _job, state in _states(task)
    )


def would_repeat(task: Task) -> bool:
    """Whether this is a backfill that has finished, so that a forced run would handle its rows again."""
    return task.once and all(backfills.would_repeat(job, state) for job, state in _states(task) if not state.left_at)


def _states(task: Task) -> list[tuple[Task, State]]:
    """Return the task and then each of its jobs, with their states."""
    found = [jobs.read(task.name), *(jobs.read_jobs(task.name) if task.has_jobs else ())]
    return [(task, found[0]), *((task.as_job(state.id), state) for state in found[1:])]


def _changes_to_cancel(task: Task, state: State) -> dict[str, object]:
    return cancelling.changes(task, state, keeps_cursor=task.is_batch and issubclass(task.body, Feed))


def _cancel(task: Task, pass_started: float | None = None) -> bool:
    for _ in range(_TRIES):
        with database.unless_busy():
            found = _write_cancel(task, pass_started)
            shares.refuse_commits(jobs.read(task.name))
            return found
    raise Held(f"{task.name} was not cancelled, because {_BUSY}. Try again, or pause it first.")


@database.retry_on_conflict
def _write_cancel(task: Task, pass_started: float | None) -> bool:
    """The write raises the revision, which is what refuses a running batch's next commit."""
    with database.vendor().short_lock_timeout(), database.writing():
        jobs.update(task.name, {}, {}, short_wait=True, idle_seconds=task.lease)
        state = jobs.read(task.name)
        if pass_started is not None and not (state.progress.open and state.progress.started == pass_started):
            raise Refused(f"That work of {task.name} has ended already, so nothing was cancelled.")
        if not (state.owner and (task.has_jobs or not task.is_batch)):
            changes = _changes_to_cancel(task, state)
            return bool(changes) and jobs.update(task.name, changes, {})
        transaction.set_rollback(True, using=database.alias())  # A running function must still be able to commit.
    return controls.withdraw(state)


def _unlock(task: Task, fence: int | None) -> bool:
    for _ in range(_TRIES):
        with database.unless_busy():
            state = jobs.read(task.name)
            if fence is not None and (fence < state.split.since if state.split else fence != state.fence):
                raise Refused(f"That run of {task.name} has ended, so nothing was unlocked.")
            unlocked = [shares.claim_class(state).unlock(task, row, _UNLOCKED) for row in claim.held_rows(state)]
            if state.split:  # Workers hold no Redis lock.
                return bool(unlocked)
            if all(unlocked):  # Otherwise the run ended by itself just now, and another may have started.
                redis_lock.break_lock(task.name)
                return bool(unlocked)
    raise Held(f"{task.name} was not unlocked, because {_BUSY}. Try again, or stop that process.")
