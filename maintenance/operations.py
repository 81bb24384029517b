"""What people and application code ask for: the command and the admin both come through here."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from maintenance import compat, conf, queues, runner, text
from maintenance.declare import registry
from maintenance.declare.batch import Feed
from maintenance.jobs import names, rounds
from maintenance.process import log
from maintenance.rules.admission import Ask, Trigger
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result
from maintenance.run import inputs
from maintenance.run.request import RunRequest
from maintenance.store import claim, clusters, controls, database, facts, jobs, redis_lock
from maintenance.store.facts import Kind
from maintenance.triggers import cluster
from maintenance.watch import report
from maintenance.web import dispatcher

_UNLOCK_TRIES = 10  # each waits a second at most


class Refused(Exception):
    """The request makes no sense for this task."""


class Held(Refused):
    """A run holds the task."""


def run_here(task: Task, request: RunRequest) -> Result:
    if any(map(compat.in_own_transaction, connections.all(initialized_only=True))):
        raise transaction.TransactionManagementError(
            f"{task.name} cannot run inside a transaction: nobody would see its lock, and nothing would commit. "
            "Use nudge(), or transaction.on_commit()."
        )
    return rounds.attempt(task, replace(request, interrupts={KeyboardInterrupt: Reason.SHUTDOWN})).result


def run_now(name: str, params: Mapping[str, Any] | None = None) -> Result:
    return run_here(names.to_run(name, params), RunRequest(Trigger.MANUAL, Ask.FORCED))


def nudge(name: str, using: str | None = None) -> None:
    if (task := names.get(name)).form and not task.is_job:
        raise inputs.InvalidParams(f"{name} has a form, so it runs only with values. Use run_now(name, params=...).")
    record, caller = partial(_nudge, task, name), connections[using or DEFAULT_DB_ALIAS]
    if caller.in_atomic_block:
        caller.on_commit(record)
    else:  # on_commit() would connect, and so raise in an outage
        record()


def request_run(task: Task) -> bool:
    """Store a forced run for a worker or the background thread. Call it outside any transaction.

    Returns False if nothing is known that would pick it up soon.
    """
    controls.force(task.name)
    return wake(task)


def wake(task: Task) -> bool:
    """Have a worker or the background thread look at the task now. False if neither is known to be there."""
    here = dispatcher.current.peek()
    if here and here.mode != "off":
        here.ask(task.task_name, forced=True)
        return not report.needs_worker(task) or clusters.is_live(task.cluster)
    return cluster.offer(registry.get(task.task_name), jobs.read(task.task_name))


def unlock(task: Task, fence: int | None = None) -> bool:
    """Fence the holder out. Returns whether there was one, and raises Held if it is still there.

    With `fence`, only the run that has that fencing number is cut off.
    """
    for _ in range(_UNLOCK_TRIES):
        with database.unless_busy():
            found = (jobs.read(task.name).owner is not None or fence is not None) and _cut_off_holder(task, fence)
            if found is not None:
                redis_lock.break_lock(task.name)
                return found
    raise Held(f"{task.name} was not unlocked: an open transaction holds its row. Try again, or stop its process.")


def rewind(task: Task) -> bool:
    """Restart the open pass from the top. Returns whether there was one."""
    if not task.is_batch:
        raise Refused(f"{task.name} is a function, so it has no pass to rewind.")
    if issubclass(task.body, Feed):
        raise Refused(f"{task.name} is a feed, whose cursor never rewinds. To read it all again, give it a new name.")
    state = runner.reap(task, jobs.read(task.name))
    free = {"revision": state.revision, "lease_until": None}
    if state.running or not jobs.update(task.name, {"progress": state.progress.rewound()}, free):
        raise Held(f"{task.name} is running. Pause it, and rewind once the run has stopped.")
    return state.progress.open


def sync() -> list[str]:
    """Bring state rows, the release and the queue's schedules in step with the code. Returns the clusters."""
    jobs.read_all(create=registry.tasks())
    facts.put(Kind.RELEASE, conf.get().RELEASE)
    return queues.sync(registry.clusters())


@database.retry_on_conflict
def _cut_off_holder(task: Task, fence: int | None) -> bool | None:
    """Whether there was a holder, or None if it could not be cut off."""
    message = "It was unlocked by a person. Nothing more of this run was saved."
    with database.vendor().short_lock_timeout(), database.writing():
        # Written before it is read: with the row locked, a busy batch cannot move it on in between.
        jobs.update(task.name, {}, {}, short_wait=True, idle_seconds=task.lease)
        state = jobs.read(task.name)
        if fence not in (None, state.fence):
            raise Refused(f"That run of {task.name} has ended, so nothing was unlocked.")
        if state.owner and not claim.cut_off(task, state, Reason.LOCK_LOST, message):
            transaction.set_rollback(True, using=database.alias())
            return None
    return state.owner is not None


def _nudge(task: Task, given: str) -> None:
    try:
        if task.name != given:  # the stored name does not hold the whole key
            jobs.add([task.name], {task.name: inputs.stored_key(given.partition("/")[2])})
        controls.nudge(task.name)
        if here := dispatcher.current.peek():
            here.ask(task.task_name, forced=False)
    except (Error, RuntimeError) as error:  # the caller's own work has committed, and must not look failed
        log.warning("A nudge of %s was not recorded: %s", task.name, text.describe(error))
