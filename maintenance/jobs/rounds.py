"""Chooses the next job. Every trigger comes through `attempt`, which passes a plain task straight to the runner.

When a task with for_each is due, a short run under the task's own name opens a round: it asks for the subjects, and
makes each subject's job due. The jobs then take turns.
"""

import math
import time
from collections import deque
from dataclasses import replace

from maintenance import runner
from maintenance.declare import validate
from maintenance.declare.batch import Feed
from maintenance.jobs import names
from maintenance.rules import admission, backfills, calendar, waits
from maintenance.rules.admission import Cause, RunMode, Trigger, Wait
from maintenance.rules.job_id import JobId
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status, combined, continued
from maintenance.run.context import RunContext
from maintenance.run.endings import Attempt, RunStopped
from maintenance.run.request import RunRequest
from maintenance.store import clock, controls, copies, expiry, jobs, stopped_backfills, subjects, turns

_NO_SUBJECTS = (
    "for_each returned nothing, although it had subjects before. No job was made due, and their state is kept."
)


def attempt(task: Task, request: RunRequest) -> Attempt:
    """Run the task or its due jobs, and return their combined result. `request.on_result` gets each job's result."""
    on_result, request = request.on_result, replace(request, on_result=None)
    results: dict[str, Result] = {}
    if task.once and request.mode is RunMode.FORCED:
        stopped_backfills.restart(task.name)
    try:
        if not task.has_jobs and request.mode.forced:
            return _run_forced([task], request, results)
        if not task.has_jobs:
            return _collect(results, task, runner.attempt(task, request))
        if request.mode is not RunMode.FORCED and (copy := copies.check()):
            _run_requested_on_copy(task, request, copy, results)
        elif wait := _reason_to_wait(task, request):
            results[task.name] = runner.skipped(wait)
        else:
            opened = _run_opener(task, request)
            if opened.status is not Status.FAILED and not request.mode.forced:
                _take_turns(task, request, results)
            elif opened.status is not Status.FAILED and task.for_each:
                repeats = request.repeats and not (task.once and _unfinished_jobs(task))
                _run_forced(_present_jobs(task), replace(request, repeats=repeats), results)
            if not results:
                results[task.name] = opened
        return Attempt(combined(results), jobs.read(task.name))
    finally:
        if on_result:
            for name, result in results.items():
                on_result(name, result)


def _run_requested_on_copy(task: Task, request: RunRequest, copy: copies.Copy, results: dict[str, Result]) -> None:
    """On a copy of the site, run only the jobs that a person has requested on that copy."""
    began, last = time.monotonic(), None
    requested = [] if request.mode.forced else copy.requested(task)
    if task.name in requested:
        results[task.name] = _run_opener(task, request)
        requested = [name for name in copy.requested(task) if name != task.name]
    for name in requested:
        if (left := _time_left(request, began)) <= 0 and last:
            break
        job = task.as_job(JobId.parse(name))
        last = _run_job(job, replace(request, budget=_slice(job, left)), results)
    if not results:
        results[task.name] = Result(Status.SKIPPED, Reason.COPY)


def _reason_to_wait(task: Task, request: RunRequest) -> Wait | None:
    """Return what keeps all the task's jobs waiting. A round that is being opened elsewhere does not."""
    wait = admission.decide(task, runner.reap(task, jobs.read(task.name)), request.mode, request.trigger).wait
    return None if wait is Wait.RUNNING else wait


def _present_jobs(task: Task) -> list[Task]:
    """Return the jobs whose subjects for_each still returns, with the one that has waited longest first."""
    present = turns.of(task.name).filter(left_at=None).order_by("last_turn", "name")
    return [task.as_job(JobId.parse(name)) for name in present.values_list("name", flat=True)]


def _unfinished_jobs(task: Task) -> list[str]:
    """While a backfill has any of these, forcing it runs only them, so that its other jobs are not repeated."""
    return [each.name for each in jobs.read_jobs(task.name) if not (each.left_at or backfills.would_repeat(task, each))]


def _run_opener(task: Task, request: RunRequest) -> Result:
    """Run `_open_round` in place of the task's code, so that the task's lock and schedule govern its rounds."""
    opener = replace(task, opens_round=True, isolate=False, atomic=False, when=None, expect=None, throttle=None)
    return runner.attempt(replace(opener, body=lambda run: _open_round(task, request, run)), request).result


def _open_round(task: Task, request: RunRequest, run: RunContext) -> int:
    """Bring the jobs up to date with for_each, and make them due. It returns 0, so the run counts as idle."""
    if not task.for_each:
        return 0
    present = names.listed(task)
    state = run._active.claim.state
    if not present:
        if turns.of(task.name).filter(left_at=None).exists():
            last_turn = turns.of(task.name).exclude(last_turn=None).order_by("-last_turn").first()
            run.notify(f"no subjects since {last_turn and last_turn.last_turn}", _NO_SUBJECTS)
        elif task.once and not turns.of(task.name).exists():
            raise RunStopped(Reason.CONDITION)  # The backfill has done no work yet, so it must not count as done.
        return 0
    due = {cause for cause, at in admission.causes(task, state).items() if at <= state.now}
    if task.cron and Cause.CRON in due and (slot := run._active.claim.owner.slot):
        turns.score_round(task.name, calendar.latest_slot(task.cron, task.timezone, state.first_seen, slot - 1) or 0.0)
    elif task.at_least_every and Cause.INTERVAL in due:
        turns.score_round(task.name, state.now - task.at_least_every)
    subjects.sync(task.name, present)
    for delete_page in expiry.pages(task):
        delete_page()
    nudge = not task.once and (request.mode is RunMode.WON or bool(due & {Cause.NUDGE, Cause.INTERVAL}))
    slot, force = run._active.claim.owner.slot, run._active.claim.owner.stored_force and not request.mode.forced
    if force and task.once and (unfinished := _unfinished_jobs(task)):
        for name in unfinished:
            controls.force(name, state.forced_by, past_throttle=state.forced_past_throttle)
    elif nudge or slot or force:
        turns.start_round(task.name, slot=slot, nudge=nudge, forced_like=state if force else None)
    return 0


def _take_turns(task: Task, request: RunRequest, results: dict[str, Result]) -> None:
    """Give each due job a slice of time, until no job is due or the budget is spent."""
    began, catching_up = time.monotonic(), False
    unfinished: set[str] = set()  # These jobs ran out of time, and so may have another turn in this call.
    while (left := _time_left(request, began)) > 0 or not results:
        if not (turn := turns.take(task.name, task.lease)):
            break
        name, ticket = turn
        job, result = task.as_job(JobId.parse(name)), None
        already_served = name in results and name not in unfinished
        try:
            if not already_served:
                for_job = replace(request, mode=RunMode.IF_DUE, budget=_slice(task, left))
                result, state = _collect(results, job, runner.attempt(job, for_job))
                catching_up = catching_up or bool(
                    state and (admission.is_catching_up(job, state) or state.missed_slots)
                )
        finally:
            turns.put_back(job.name, ticket, _ready_at(job, result))
        unfinished.discard(job.name)
        if result and result.reason is Reason.BUDGET:
            unfinished.add(job.name)
        if result and result.reason is Reason.NOT_DUE and results[job.name] is result:
            del results[job.name]
            if _time_left(request, began) <= 0:
                break
        # An isolated job that a request has started runs elsewhere, and a host runs only a few.
        # It costs this process nothing, so the other jobs need not wait for the task's cooldown.
        if runner.left_to_own_process(result):
            turns.rest(task.name, clock.now() + admission.RECHECK_RUNNING)
            return
        if already_served and not unfinished:
            break
    if results and request.trigger is Trigger.REQUEST:
        cooldown = waits.cooldown(task.cooldown, time.monotonic() - began, catching_up=catching_up)
        turns.rest(task.name, clock.now() + cooldown)


def _ready_at(job: Task, result: Result | None) -> float | None:
    """Return when the job should next get a turn, or None if nothing is due to come."""
    state = jobs.read(job.name)
    wait, at = admission.decide(job, state)
    if wait is Wait.RUNNING or (result and result.reason is Reason.LOCKED):
        return state.now + admission.RECHECK_RUNNING
    return None if math.isinf(at) else max(at, state.now)


def _run_forced(chosen: list[Task], request: RunRequest, results: dict[str, Result]) -> Attempt:
    """Run each job to the end of its pass, in slices if there are several. With `on_held`, wait for throttles."""
    began, waiting, last = time.monotonic(), deque((job, 0.0) for job in chosen), None
    asked_at = clock.now()
    while waiting:
        job, not_before = waiting.popleft()
        time.sleep(max(not_before - time.monotonic(), 0.0))
        before, left = results.get(job.name), _time_left(request, began)
        if last and _cancelled(job, before, whole_task=len(chosen) > 1):
            results[job.name] = continued(before, Result(Status.PARTIAL, Reason.CANCELLED))
            continue
        if before and (left <= 0 or (before.reason is Reason.BUDGET and not jobs.read(job.name).progress.open)):
            continue  # The time is up, or another run has finished the pass meanwhile.
        if last and jobs.read(job.name).paused_at > asked_at:
            results[job.name] = continued(before, runner.skipped(Wait.PAUSED))
            continue
        budget = _slice(job, left) if len(chosen) > 1 else request.budget and max(left, 0.0)
        last = _run_job(job, replace(request, budget=budget), results)
        if last.result.reason is Reason.THROTTLED and request.on_held:
            request.on_held(job.name, last.state.throttle_reason or "" if last.state else "")
            waiting.append((job, time.monotonic() + admission.RECHECK_THROTTLE / 3))
        elif last.result.reason is Reason.BUDGET and len(chosen) > 1 and budget is not None:
            waiting.append((job, 0.0))
    return Attempt(combined(results), last and last.state)


def _cancelled(job: Task, before: Result | None, *, whole_task: bool) -> bool:
    """Whether the job, or with `whole_task` its task, was cancelled during this forced run.

    A job's last ending counts only once it has a result from this run, since it could be from an older cancel.
    """
    names = [job.name] if before else []
    if whole_task:
        names.append(job.task_name)
    return any(state.last_reason == Reason.CANCELLED for state in jobs.read_named(names).values())


def _run_job(job: Task, request: RunRequest, results: dict[str, Result]) -> Attempt:
    if job.once and not request.repeats:
        state = jobs.read(job.name)
        # A run that is under way may finish the backfill just before this one takes the lock.
        if state.running or backfills.would_repeat(job, state):
            request = replace(request, mode=RunMode.IF_DUE)
    # A job stays in line during a forced run, so that a later turn finds out if this process dies.
    taken = turns.take_named(job.name, job.lease) if request.mode.forced and job.is_job else None
    try:
        done = runner.attempt(job, request)
    finally:
        if taken:
            turns.put_back(job.name, taken, _ready_at(job, None))
    return _collect(results, job, done)


def _collect(results: dict[str, Result], job: Task, done: Attempt) -> Attempt:
    """Add the attempt's result to those of the job's earlier slices."""
    results[job.name] = continued(results.get(job.name), done.result)
    return done


def _slice(task: Task, left: float) -> float | None:
    """Return the budget for one turn. Work that cannot resume gets none, unless the caller's own time is limited."""
    sliced = task.is_batch and not issubclass(task.body, Feed) and validate.limits(task.body, task.limits).resume
    return max(min(left, task.budget), 0.0) if sliced or left < math.inf else None


def _time_left(request: RunRequest, began: float) -> float:
    return math.inf if request.budget is None else began + request.budget - time.monotonic()
