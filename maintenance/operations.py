"""The operations that a site's code, the command and the admin share."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import DEFAULT_DB_ALIAS, Error, connections, transaction

from maintenance import compat, conf, queues, text
from maintenance.declare import registry
from maintenance.jobs import former_names, names, rounds, steering
from maintenance.jobs.approving import approval_token as approval_token
from maintenance.jobs.approving import approve as approve
from maintenance.jobs.approving import waiting_for_approval as waiting_for_approval
from maintenance.jobs.refusals import Held as Held
from maintenance.jobs.refusals import Refused as Refused
from maintenance.jobs.removed import forget as forget
from maintenance.jobs.removed import rename as rename
from maintenance.jobs.removed import would_forget as would_forget
from maintenance.jobs.removed import would_rename as would_rename
from maintenance.jobs.steering import rewind as rewind
from maintenance.process import log
from maintenance.rules.admission import RunMode, Trigger
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result
from maintenance.run import inputs, parameters
from maintenance.run.request import RunRequest
from maintenance.store import clusters, controls, copies, jobs, key_values, turns, verdicts
from maintenance.store.copies import adopt as adopt
from maintenance.store.key_values import Kind
from maintenance.triggers import cluster
from maintenance.watch import report
from maintenance.web import dispatcher


def run_here(task: Task, request: RunRequest) -> Result:
    if any(map(compat.in_own_transaction, connections.all(initialized_only=True))):
        raise transaction.TransactionManagementError(
            f"{task.name} cannot run inside a transaction: nobody would see its lock, and nothing would commit. "
            "Use nudge(), or transaction.on_commit()."
        )
    return rounds.attempt(task, replace(request, interrupts={KeyboardInterrupt: Reason.SHUTDOWN})).result


def run_now(name: str, params: Mapping[str, Any] | None = None) -> Result:
    """Run a task or job in this thread, whether or not it is due. `params` are the values for its form."""
    return run_here(names.to_run(name, params), RunRequest(Trigger.MANUAL, RunMode.FORCED))


def nudge(name: str, using: str | None = None) -> None:
    """Make a task or job due, once the current transaction on the database `using` has committed."""
    if (task := names.get(name)).form and not task.is_job:
        raise parameters.InvalidParams(
            f"{name} has a form, so it runs only with values. Use run_now(name, params=...)."
        )
    record, caller = partial(_nudge, task, name), connections[using or DEFAULT_DB_ALIAS]
    if caller.in_atomic_block:
        caller.on_commit(record)
    else:  # on_commit() would open a connection, which raises while the database is down.
        record()


def request_run(task: Task, by: str = "", *, past_throttle: bool = False) -> bool:
    """Store a forced run for a worker or the background thread. Call it outside any transaction.

    Returns False if nothing is known that would pick it up soon.
    """
    copies.announce()
    controls.force(task.name, by, past_throttle=past_throttle)
    return wake(task)


def wake(task: Task) -> bool:
    """Have a worker or the background thread look at the task now. Return False if neither is known to be alive."""
    here = dispatcher.current.peek()
    if here and here.mode != "off":
        here.ask(task.task_name, forced=True)
        return not report.needs_worker(task) or clusters.is_live(task.cluster)
    return cluster.offer(registry.get(task.task_name), jobs.read(task.task_name))


def cancel(task: Task, pass_started: float | None = None) -> bool:
    former_names.refuse_while_waiting(task)
    return steering.cancel(task, pass_started)


def unlock(task: Task, fence: int | None = None) -> bool:
    former_names.refuse_while_waiting(task)
    return steering.unlock(task, fence)


def sync() -> list[str]:
    """Bring state rows, the release and the queue's schedules in step with the code. Returns the clusters."""
    jobs.read_all(create=registry.tasks())
    turns.reconsider_all()
    for task in registry.tasks().values():
        if task.has_jobs:
            verdicts.renew(task)
    key_values.put(Kind.RELEASE, conf.get().RELEASE)
    return queues.sync(registry.clusters())


def _nudge(task: Task, given: str) -> None:
    try:
        if task.form and not jobs.read_named([task.name]):
            raise RuntimeError("There is no such job. Start one with run_now(name, params=...).")
        if task.name != given and not task.form:  # The stored name is shortened, so store the whole key too.
            jobs.add([task.id], {task.id: inputs.stored_key(JobId.parse(given).key)})
        controls.nudge(task.name)
        if here := dispatcher.current.peek():
            here.ask(task.task_name, forced=False)
    except (Error, RuntimeError) as error:  # The caller's own work has committed, and must not appear to have failed.
        log.warning("A nudge of %s was not recorded: %s", task.name, text.describe(error))
