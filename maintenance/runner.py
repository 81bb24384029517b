"""Every run comes through `attempt`: Redis lock, admission, claim, body, record."""

import os
import socket
from contextvars import Context
from dataclasses import replace
from functools import partial

from django.db import Error

from maintenance import process, signals, text
from maintenance.batch.loop import Loop, run_batch
from maintenance.batch.shared import entry
from maintenance.batch.shared.loop import SharedLoop
from maintenance.isolation import host, parent
from maintenance.process import log
from maintenance.rules import admission, cancelling, waits
from maintenance.rules.admission import Ask, Trigger, Wait
from maintenance.rules.expect import call_with
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner, State
from maintenance.run import inputs
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.endings import Attempt, Ending, RunFailed, reason_for, too_long
from maintenance.run.function import run_function
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.holds import Holds
from maintenance.run.request import RunRequest
from maintenance.run.transaction import unfenced
from maintenance.store import clock, database, jobs, schemas, subjects
from maintenance.store.claim import Claim, LockLost, abandoned, cut_off
from maintenance.store.redis_lock import NoLock
from maintenance.store.shares import Share

_RECORD_TRIES = 3
_LOST = "Another run took the lock over, or it was unlocked. Nothing more of this run was saved."
_SKIPPED = {
    Wait.DISABLED: Reason.DISABLED,
    Wait.PAUSED: Reason.PAUSED,
    Wait.RUNNING: Reason.LOCKED,
    Wait.WINDOW: Reason.WINDOW,
}

# The cooldowns of tasks with lock=False, which are per process.
local_cooldowns: process.PerProcess[dict[str, float]] = process.PerProcess(dict)


def attempt(task: Task, request: RunRequest) -> Attempt:
    """Run the task if it may run. Raises only if the database is out of reach, or on an interrupt."""
    if not host.isolates(task) or (task.is_batch and jobs.read(task.name).split):
        return _attempt_here(task, request, Heartbeat)

    def ended(done: Attempt) -> None:
        if done.state and not task.lock:
            local_cooldowns.get()[task.name] = done.state.cooldown_until

    task = parent.as_child_sees(task)
    refused = _refusal(task, request, reap(task, jobs.read(task.name)))
    return refused or parent.attempt(task, request, _attempt_here, ended)


def _attempt_here(task: Task, request: RunRequest, beating: type[Heartbeat]) -> Attempt:
    lock = (request.lock if task.lock and task.workers == 1 else NoLock)(task.name, task.lease)
    if not lock.acquire():
        return Attempt(Result(Status.SKIPPED, Reason.LOCKED))
    try:
        # A new context has no language, time zone or other leftovers of a request or an earlier run.
        return Context().run(_claim_and_run, task, request, lock, beating)
    finally:
        lock.release()


def reap(task: Task, state: State) -> State:
    """The state to judge a start by. If its owner's lease has lapsed, that run is first recorded as abandoned."""
    if state.split:
        return entry.reap(task, state)
    if state.lapsed and state.owner:
        message = abandoned(state)
        with database.unless_busy():
            if ended := cut_off(task, state, Reason.ABANDONED, message):
                log.warning("%s failed (abandoned): %s", task.name, message)
                state = ended
    return with_local_cooldown(task, state)


def with_local_cooldown(task: Task, state: State) -> State:
    return state if task.lock else replace(state, cooldown_until=local_cooldowns.get().get(task.name, 0.0))


def skipped(wait: Wait) -> Result:
    return Result(Status.SKIPPED, _SKIPPED.get(wait, Reason.NOT_DUE))


def _refusal(task: Task, request: RunRequest, state: State) -> Attempt | None:
    wait = admission.decide(task, state, request.ask, request.trigger).wait
    return Attempt(skipped(wait), state) if wait else None


def _claim_and_run(task: Task, request: RunRequest, lock: NoLock, beating: type[Heartbeat]) -> Attempt:
    state = reap(task, jobs.read(task.name))
    if refused := _refusal(task, request, state):
        return refused
    asked = request
    if state.forced and not request.ask.forced:
        request = replace(request, trigger=Trigger.MANUAL, ask=Ask.FORCED)
    pausable = request.ask is not Ask.FORCED
    if entry.is_shared(task, state, request):
        claim: Claim | None = entry.join(task, asked, partial(_owner, task, request))
    else:
        claim = Claim.take(task, state, _owner(task, request, state), unless_paused=pausable)
    if claim is None:
        return Attempt(Result(Status.SKIPPED, Reason.LOCKED))

    with beating(claim, lock, stops_on_pause=pausable) as heartbeat:
        run = ActiveRun(request, claim, heartbeat)
        with schemas.restored(start_in_public=request.trigger is not Trigger.MANUAL or state.forced):
            ending = _perform(run)
        interrupt = ending.error if isinstance(ending.error, tuple(request.interrupts)) else None
        if heartbeat.disarm():
            ending = Ending(Reason.TIMEOUT, RunFailed(too_long(task), Reason.TIMEOUT))
        outcome = run.outcome(ending)
        ended = _record(run, outcome)
    if not task.lock:
        local_cooldowns.get()[task.name] = clock.now() + waits.cooldown(task.cooldown, outcome.duration)
    _announce(run, ended.result, outcome.duration, ending.error)
    if interrupt:
        raise interrupt
    return Attempt(ended.result, ended.state and with_local_cooldown(task, ended.state))


def _owner(task: Task, request: RunRequest, state: State) -> RunOwner:
    resumed = task.is_batch and state.progress.open
    return RunOwner(
        trigger=request.trigger.value,
        started=state.now,
        host=text.line(socket.gethostname(), 255),
        pid=os.getpid(),
        process_started=process.started.get(),
        code=task.code,
        release=task.release,
        cluster=request.cluster,
        opened=state.progress.started if resumed else state.now,
        nudges=state.progress.nudges if resumed else state.nudges,
        slot=admission.owed_slot(task, state),
        stored_force=state.forced,
    )


def _perform(run: ActiveRun) -> Ending:
    task, request = run.task, run.request
    try:
        run.heartbeat.check_in()
        context = RunContext(run)
        with unfenced(run):
            if task.is_job and task.form:
                context.params = inputs.params(task, run.claim.state)
            elif task.is_job:
                context.subject = inputs.subject(task, run.claim.state)
        if context.subject is inputs.LEFT:
            subjects.mark_left([task.name])
            return Ending(Reason.CONDITION)
        if not task.opens_round:
            signals.run_started.send_robust(task.body, name=task.name, trigger=request.trigger.value)
        with unfenced(run):
            wanted = request.ask.forced or task.when is None or call_with(task.when, context)
        if not wanted:
            # An open pass keeps its slot and its nudges for when it goes on.
            return Ending(Reason.CONDITION, served=not (task.is_batch and run.claim.state.progress.open))
        if held := (holds := Holds(context)).reason():
            return Ending(held)
        loop = SharedLoop if isinstance(run.claim, Share) else Loop
        return run_batch(run, context, holds, loop) if task.is_batch else run_function(run, context)
    except BaseException as error:
        return Ending(reason_for(error, request.interrupts), error)
    finally:
        run.outputs.discard()


def _record(run: ActiveRun, outcome: Outcome) -> Attempt:
    """Save the result, on a new connection if the task spoilt the old one."""
    result = outcome.result
    for _ in range(_RECORD_TRIES):
        try:
            if run.heartbeat.recorded_timeout:
                # A batch's item may hang again, and so may a query that only the timeout ended.
                if not (run.task.is_batch or run.heartbeat.guard.interrupted):
                    run.claim.no_longer_hung()
                return Attempt(result)
            return Attempt(cancelling.result(result, ended := run.claim.finish(outcome)), ended)
        except LockLost:
            return Attempt(replace(result, status=Status.FAILED, reason=Reason.LOCK_LOST, error=_LOST))
        except Error as error:
            if run.in_test:
                raise
            database.reset()
            message = f"The run ended ({result.reason}) but could not be recorded: {text.describe(error)}"
    return Attempt(replace(result, status=Status.FAILED, reason=Reason.EXCEPTION, error=message))


def _announce(run: ActiveRun, result: Result, duration: float, error: BaseException | None) -> None:
    name, failed = run.task.name, result.status is Status.FAILED
    if failed and not run.heartbeat.recorded_timeout:
        log.warning("%s failed (%s): %s", name, result.reason, result.error)
    else:
        log.debug("%s: %s (%s), %d processed in %.3f s", name, result.status, result.reason, result.processed, duration)
    # An item's own error says more than the package's account of how many failed.
    own_error = error if failed and not isinstance(error, RunFailed) else run.last_error
    if run.request.on_error and own_error:
        run.request.on_error(own_error)
    details = {"result": result, "duration": duration, "exception": error if failed else None}
    if failed or not run.task.opens_round:
        signals.run_finished.send_robust(run.task.body, name=name, trigger=run.request.trigger.value, **details)
