"""The one door: Redis lock, claim, body, record. Every trigger comes through `attempt`."""

import os
import socket
from contextvars import Context
from dataclasses import replace
from typing import NamedTuple

from django.db import Error, OperationalError

from maintenance import process, signals, text
from maintenance.batch.loop import run_batch
from maintenance.declare.registry import Task
from maintenance.process import log
from maintenance.rules import admission, waits
from maintenance.rules.expect import call_with
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner, State
from maintenance.run import endings
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.function import run_function
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.request import RunRequest, Trigger
from maintenance.store import clock, database, jobs
from maintenance.store.claim import Claim, LockLost
from maintenance.store.redis_lock import RedisLock

_RECORD_TRIES = 3
_LOST = "Another run took the lock over, or it was unlocked. Nothing more of this run was saved."

# The cooldowns of tasks with lock=False, which are per process.
local_rest: process.PerProcess[dict[str, float]] = process.PerProcess(dict)


class Attempt(NamedTuple):
    result: Result
    state: State | None = None  # as last seen, if the database was asked


def attempt(task: Task, knock: RunRequest) -> Attempt:
    """Run the task here if it may run. Raises only if the database is out of reach, or on an interrupt."""
    lock = RedisLock(task.name, task.lease)
    if task.lock and knock.redis and not lock.acquire():
        return _skipped(Reason.LOCKED)
    try:
        # A new context has no language, time zone or other leftovers of a request or an earlier run.
        return Context().run(_claim_and_run, task, knock, lock)
    finally:
        lock.release()


def reap(task: Task, state: State) -> State:
    """If the holder's lease has lapsed, record its run as abandoned."""
    if not state.lapsed or not state.holder:
        return state
    message = f"Its process ({state.holder.host}:{state.holder.pid}) was killed or frozen, and its lease lapsed."
    try:
        ended = endings.cut_off(task, state, Reason.ABANDONED, message)
    except OperationalError as error:
        if not database.is_busy(error):
            raise
        return state
    if ended:
        log.warning("%s failed (abandoned): %s", task.name, message)
    return ended or state


def localise(task: Task, state: State) -> State:
    return state if task.lock else replace(state, rest_until=local_rest.get().get(task.name, 0.0))


def _claim_and_run(task: Task, knock: RunRequest, lock: RedisLock) -> Attempt:
    state = localise(task, reap(task, jobs.read(task.name)))
    if reason := _refusal(task, knock, state):
        return _skipped(reason, state)
    if state.forced and not knock.forced:
        knock = replace(knock, trigger=Trigger.MANUAL, forced=True, past_pause=True)
    claim = Claim.take(task, state, _holder(task, knock, state), past_pause=knock.past_pause)
    if claim is None:
        return _skipped(Reason.LOCKED)

    with Heartbeat(claim, lock, past_pause=knock.past_pause) as heartbeat:
        work = ActiveRun(task, knock, claim, heartbeat)
        outcome, error = _perform(work)
        ended = _record(work, outcome)
    if not task.lock:
        local_rest.get()[task.name] = clock.now() + waits.cooldown(task.cooldown, outcome.duration)
    _announce(work, ended.result, outcome.duration, error)
    if error and isinstance(error, tuple(knock.interrupts)):
        raise error
    return Attempt(ended.result, ended.state and localise(task, ended.state))


def _refusal(task: Task, knock: RunRequest, state: State) -> Reason | None:
    if state.paused and not (knock.past_pause or state.forced):
        return Reason.PAUSED
    if state.lease_until is not None:
        return Reason.LOCKED
    if knock.forced:
        return None
    left_to_workers = knock.trigger is Trigger.REQUEST and state.queued
    if left_to_workers or not admission.may_start(task, state, won=knock.won, worker=knock.trigger is Trigger.SCHEDULE):
        return Reason.NOT_DUE
    return None


def _holder(task: Task, knock: RunRequest, state: State) -> RunOwner:
    resumed = task.is_batch and state.place.open
    return RunOwner(
        trigger=knock.trigger.value,
        started=state.now,
        host=text.line(socket.gethostname(), 255),
        pid=os.getpid(),
        process_started=process.started.get(),
        code=task.code,
        release=task.release,
        cluster=knock.cluster,
        opened=state.place.started if resumed else state.now,
        nudges=state.place.nudges if resumed else state.nudges,
        slot=admission.owed_slot(task, state),
    )


def _perform(work: ActiveRun) -> tuple[Outcome, BaseException | None]:
    task, knock, error = work.task, work.knock, None
    try:
        work.heartbeat.check_in()
        signals.run_started.send_robust(task.body, name=task.name, trigger=knock.trigger.value)
        run = RunContext(work)
        with work.unwrapped():
            wanted = knock.forced or task.when is None or call_with(task.when, run)
        if not wanted:
            # An open pass keeps its slot and its nudges for when it goes on.
            reason, work.served = Reason.CONDITION, not (task.is_batch and work.claim.state.place.open)
        elif task.is_batch:
            reason = run_batch(work, run, asked=knock.forced or knock.won)
        else:
            reason = run_function(work, run)
    except BaseException as raised:
        reason, error = endings.reason_for(raised, knock.interrupts), raised
    work.outputs.discard()
    if work.heartbeat.disarm():
        reason, error = Reason.TIMEOUT, error if isinstance(error, tuple(knock.interrupts)) else None
        work.served, work.closed_place = False, None
        return work.outcome(reason, endings.RunFailed(reason, endings.too_long(task))), error
    return work.outcome(reason, error), error


def _record(work: ActiveRun, outcome: Outcome) -> Attempt:
    """Save the result, on a new connection if the task spoilt the old one."""
    result = outcome.result
    for tries in range(1, _RECORD_TRIES + 1):
        try:
            if work.heartbeat.recorded_timeout:
                work.claim.no_longer_hung()
                return Attempt(result)
            return Attempt(result, work.claim.finish(outcome))
        except LockLost:
            return Attempt(replace(result, status=Status.FAILED, reason=Reason.LOCK_LOST, error=_LOST))
        except Error as error:
            if work.in_test:
                raise
            database.reset()
            if tries == _RECORD_TRIES:
                message = f"The run ended ({result.reason}) but could not be recorded: {text.describe(error)}"
                result = replace(result, status=Status.FAILED, reason=Reason.EXCEPTION, error=message)
    return Attempt(result)


def _announce(work: ActiveRun, result: Result, duration: float, error: BaseException | None) -> None:
    name = work.task.name
    if result.status is Status.FAILED and not work.heartbeat.recorded_timeout:
        log.warning("%s failed (%s): %s", name, result.reason, result.error)
    else:
        log.debug("%s: %s (%s), %d processed in %.3f s", name, result.status, result.reason, result.processed, duration)
    exception = error if result.status is Status.FAILED else None
    signals.run_finished.send_robust(
        work.task.body,
        name=name,
        trigger=work.knock.trigger.value,
        result=result,
        duration=duration,
        exception=exception,
    )


def _skipped(reason: Reason, state: State | None = None) -> Attempt:
    return Attempt(Result(Status.SKIPPED, reason), state)
