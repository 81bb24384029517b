"""Makes one attempt at a task or job: take the Redis lock, check that it may start, claim it, run it, record it."""

import time
from dataclasses import replace

from maintenance import process, signals
from maintenance.batch.loop import Loop, run_batch
from maintenance.batch.shared import entry
from maintenance.batch.shared.loop import SharedLoop
from maintenance.isolation import automatic, host, parent
from maintenance.rules import admission, waits
from maintenance.rules.admission import RunMode, Trigger, Wait
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.signatures import call_with
from maintenance.rules.state import State
from maintenance.run import clean_start, inputs, parameters, record
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.endings import Attempt, Ending, RunFailed, reason_for, too_long
from maintenance.run.function import run_function
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.request import RunRequest
from maintenance.run.transaction import unfenced
from maintenance.run.window_and_throttle import WindowAndThrottle
from maintenance.store import clock, copies, database, jobs, schemas, shares, subjects
from maintenance.store.claim import Claim
from maintenance.store.redis_lock import NoLock
from maintenance.store.shares import Share

_SKIPPED = {
    Wait.DISABLED: Reason.DISABLED,
    Wait.PAUSED: Reason.PAUSED,
    Wait.RUNNING: Reason.LOCKED,
    Wait.WINDOW: Reason.WINDOW,
}

# This very object is returned when the run may start, but must do so in another process.
_MOVES = Attempt(Result(Status.SKIPPED, Reason.LOCKED))

# A task with lock=False has a cooldown in each process. This holds when each one ends, by the task's name.
local_cooldowns: process.PerProcess[dict[str, float]] = process.PerProcess(dict)


def attempt(task: Task, request: RunRequest) -> Attempt:
    """Run the task if it may run. Raises only if the database is out of reach, or on an interrupt."""
    if not host.isolates(task) or (task.is_batch and jobs.read(task.name).split):
        if (done := _attempt_here(task, request, Heartbeat)) is not _MOVES:
            return done
        request = replace(request, moved_at=time.monotonic())

    def note_cooldown(done: Attempt) -> None:
        if done.state and not task.lock:
            local_cooldowns.get()[task.name] = done.state.cooldown_until

    task, request = parent.as_child_sees(task), replace(request, callers_schemas=schemas.current())
    refused = _refusal(task, request, reap(task, jobs.read(task.name)))
    return refused or parent.attempt(task, request, _attempt_here, note_cooldown)


def _attempt_here(task: Task, request: RunRequest, heartbeat_class: type[Heartbeat]) -> Attempt:
    lock = (request.lock if task.lock and task.workers == 1 else NoLock)(task.name, task.lease)
    if not lock.acquire():
        return Attempt(Result(Status.SKIPPED, Reason.LOCKED))
    try:
        return clean_start.call(lambda: _claim_and_run(task, request, lock, heartbeat_class))
    finally:
        lock.release()


def reap(task: Task, state: State) -> State:
    """Record runs whose leases have lapsed as abandoned, and return the state by which to decide on a start."""
    with database.unless_busy():
        moves = bool(state.owner and state.lapsed and not state.split and automatic.note_lapsed(task, state))
        state = shares.claim_class(state).reap(task, state, moves=moves)
    return with_local_cooldown(task, entry.rewind_if_unshareable(task, state))


def with_local_cooldown(task: Task, state: State) -> State:
    return state if task.lock else replace(state, cooldown_until=local_cooldowns.get().get(task.name, 0.0))


def left_to_own_process(result: Result | None) -> bool:
    """Whether a request has started the run in a new process, or has found no place for one on this host."""
    return result is parent.ELSEWHERE.result


def skipped(wait: Wait) -> Result:
    return Result(Status.SKIPPED, _SKIPPED.get(wait, Reason.NOT_DUE))


def _refusal(task: Task, request: RunRequest, state: State) -> Attempt | None:
    """Return a skipped attempt if the task may not start now."""
    if copies.stops(task, state, request.mode):
        return Attempt(Result(Status.SKIPPED, Reason.COPY), state)
    wait = admission.decide(task, state, request.mode, request.trigger).wait
    return Attempt(skipped(wait), state) if wait else None


def _claim_and_run(task: Task, request: RunRequest, lock: NoLock, heartbeat_class: type[Heartbeat]) -> Attempt:
    state = reap(task, jobs.read(task.name))
    if refused := _refusal(task, request, state):
        return refused
    if automatic.moves(task, request, state) or (request.moved_at and state.split):
        return _MOVES
    original = request
    if state.forced and not request.mode.forced:  # A person has stored a request, which this run serves.
        request = replace(request, trigger=Trigger.MANUAL, mode=RunMode.FORCED)
    pausable = request.mode is not RunMode.FORCED
    if entry.is_shared(task, state, request):
        claim: Claim | None = entry.join(task, original, as_request=request)
    else:
        claim = Claim.take(task, state, record.owner(task, request, state), unless_paused=pausable)
    if claim is None:
        return Attempt(Result(Status.SKIPPED, Reason.LOCKED))

    observer = automatic.observer(claim, original)
    with heartbeat_class(claim, lock, observer, stops_on_pause=pausable) as heartbeat:
        run = ActiveRun(request, claim, heartbeat)
        in_public = request.trigger is not Trigger.MANUAL or state.forced
        with schemas.around_run(start_in_public=in_public), observer.watching(), database.short_reads():
            ending = _perform(run, in_public=in_public)
        interrupt = ending.error if isinstance(ending.error, tuple(request.interrupts)) else None
        if heartbeat.disarm():
            ending = Ending(Reason.TIMEOUT, RunFailed(too_long(task), Reason.TIMEOUT))
        outcome = run.outcome(ending)
        if ending.brake or ending.still_waits:
            outcome = replace(outcome, brake=ending.brake, still_waits=ending.still_waits)
        ended = record.save(run, outcome)
    if not task.lock:
        local_cooldowns.get()[task.name] = clock.now() + waits.cooldown(task.cooldown, outcome.cost)
    record.announce(run, ended.result, outcome.duration, ending.error)
    if interrupt:
        raise interrupt
    return Attempt(ended.result, ended.state and with_local_cooldown(task, ended.state))


def _perform(run: ActiveRun, *, in_public: bool) -> Ending:
    """Check the task's conditions and call its code. Whatever is raised becomes part of the returned ending."""
    task, request = run.task, run.request
    try:
        run.heartbeat.check_in()
        context = RunContext(run)
        with unfenced(run):
            if not in_public:
                schemas.enter(request.callers_schemas)
            if task.is_job and task.form:
                context.params = parameters.for_run(task, run.claim.state)
            elif task.is_job:
                context.subject = inputs.subject(task, run.claim.state)
        if context.subject is inputs.LEFT:
            subjects.mark_left([task.name])
            return Ending(Reason.CONDITION)
        if not task.opens_round:
            signals.run_started.send_robust(task.body, name=task.name, trigger=request.trigger.value)
        with unfenced(run):
            wanted = request.mode.forced or task.when is None or call_with(task.when, context)
        if not wanted:
            # An open pass keeps its slot and its nudges for when it goes on.
            return Ending(Reason.CONDITION, served=not (task.is_batch and run.claim.state.progress.open))
        window_and_throttle = WindowAndThrottle(context)
        if reason := window_and_throttle.reason():
            return Ending(reason)
        if not task.is_batch:
            return run_function(run, context)
        loop = SharedLoop if isinstance(run.claim, Share) else Loop
        return run_batch(run, context, window_and_throttle, loop)
    except BaseException as error:
        return Ending(reason_for(error, request.interrupts), error)
    finally:
        run.outputs.discard()
