"""Whether a task may start now, or until when it waits and why. Everything that needs to know asks `decide`."""

import math
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from maintenance.rules import calendar, window
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import State

RECHECK_RUNNING = 1.0
RECHECK_THROTTLE = 3.0
QUEUED_FOR = 180.0  # A message can be lost, so the mark that one is on its way must expire.
_ENDS_WITHIN = 5.0  # A run's end is recorded this soon after its body has returned.
_WAIT_FOR_WORKER = 20.0  # After this long, requests carry on with a light task whose message no worker has taken.
_NEW_SUBJECTS_EVERY = 300.0  # for once=True, which has no other reason to ask for_each again


class Trigger(StrEnum):
    REQUEST = "request"
    SCHEDULE = "schedule"  # a worker
    COMMAND = "command"
    MANUAL = "manual"  # run_now(), or a forced run that was stored for later


class RunMode(Enum):
    """Why a run is asked for."""

    IF_DUE = auto()
    WON = auto()  # a request won the dice, so it need not be due
    FORCED_UNLESS_PAUSED = auto()  # as by `run --all`
    FORCED = auto()

    @property
    def forced(self) -> bool:
        return self in (RunMode.FORCED_UNLESS_PAUSED, RunMode.FORCED)


class Wait(Enum):
    DISABLED = auto()
    PAUSED = auto()
    RUNNING = auto()
    BACKOFF = auto()
    QUEUED = auto()
    COOLDOWN = auto()
    WINDOW = auto()
    THROTTLED = auto()
    NOT_DUE = auto()


class Decision(NamedTuple):
    wait: Wait | None  # None: start
    at: float  # from when it may start, which is in the past if it may now

    @property
    def starts(self) -> bool:
        return self.wait is None


def is_off(task: Task, state: State) -> bool:
    """Whether a person has switched the task off, so that it neither runs by itself nor alerts."""
    return state.paused or not task.enabled


def requested_since(state: State, moment: float) -> bool:
    """Whether a stored request for a forced run stands, and was made at that moment or later."""
    return state.forced and state.forced_at >= moment


def decide(task: Task, state: State, mode: RunMode = RunMode.IF_DUE, trigger: Trigger | None = None) -> Decision:
    now, found = state.now, causes(task, state)
    # Only a person's request for this very task passes. `run --all` leaves a stored one to the triggers that serve it.
    asked_by_name = mode is RunMode.FORCED or (state.forced and not mode.forced)
    if is_off(task, state) and not asked_by_name:
        # Its jobs are off too, and out of line, but for those that a person has asked for since.
        at = math.inf if mode.forced else found.get(Cause.JOBS, math.inf)
        return Decision(None if at <= now else Wait.PAUSED if task.enabled else Wait.DISABLED, at)
    # A back-off binds only code that has itself failed, so a fix runs at once.
    backoff = state.backoff_until if state.tallies.versions.get(task.version, {}).get("waits") else 0.0
    if _approved_at(state) > (state.last_run or 0.0):  # The back-off was the wait for that approval.
        backoff = 0.0
    throttled = state.last_end + RECHECK_THROTTLE if state.throttled_since and not mode.forced else 0.0
    won = mode is RunMode.WON and not (task.once and state.finished_at)
    if forced := mode.forced or state.forced:
        at, backoff = max(found.get(Cause.FORCED, now), throttled), 0.0
    else:
        starts = [_after_cooldown(task, state, cause, found, trigger) for cause in found]
        jobs_rest = state.ready_at if task.has_jobs and trigger is Trigger.REQUEST else None
        at = max(backoff, throttled, jobs_rest or 0.0, min([*starts, _next_win_at(task, state) if won else math.inf]))
    # A request leaves the task to the worker that its message is for.
    queued = state.queued_until if trigger is Trigger.REQUEST and not mode.forced else 0.0
    if queued and not task.heavy:
        # A stopped cluster must not hold a light task up for longer than a dead run would.
        queued -= QUEUED_FOR - min(_WAIT_FOR_WORKER, task.lease)
    if not _may_join(task, state, mode, trigger) if state.split else state.running:
        return Decision(Wait.RUNNING, max(at, queued, now + RECHECK_RUNNING))
    at, closed = max(at, queued), 0.0
    if (
        task.window
        and not forced
        and (opens := window.next_open(task.window, task.timezone, max(at, now))) > max(at, now)
    ):
        # Each job minds the window itself, since one that is forced ignores it.
        at = closed = min(opens, max(at, found.get(Cause.JOBS, math.inf)))
    if at <= now:
        return Decision(None, at)
    holds = {Wait.BACKOFF: backoff, Wait.QUEUED: queued}
    if won or min(found.values(), default=math.inf) <= now:
        rest = max(state.cooldown_until, state.ready_at or 0.0) if task.has_jobs else state.cooldown_until
        holds |= {Wait.WINDOW: closed, Wait.THROTTLED: throttled, Wait.COOLDOWN: rest}
    return Decision(next((wait for wait, until in holds.items() if until > now), Wait.NOT_DUE), at)


def _next_win_at(task: Task, state: State) -> float:
    """A run that was cut off leaves no cooldown, and then the next win need not wait for the shared budget either."""
    return state.cooldown_until and max(state.cooldown_until, state.last_end + task.chance_gap)


def is_catching_up(task: Task, state: State) -> bool:
    """Whether the task's default cooldown should be short, because it has a backlog that it can get rid of.

    A batch whose rows stay in items() has the same long pass every time, so running out of time means nothing there.
    """
    backlog = state.backlog
    work_shrinks = task.is_purge or task.once or bool(backlog and backlog.latest.spans_passes)
    out_of_time = state.progress.open and state.last_reason == Reason.BUDGET
    return (work_shrinks and out_of_time) or bool(backlog and backlog.catching_up)


def _may_join(task: Task, state: State, mode: RunMode, trigger: Trigger | None) -> bool:
    """Whether a split pass has a place for one more worker. A web process takes one only if all are empty."""
    assert state.split
    wanted = mode.forced or (trigger is not Trigger.REQUEST and (state.split.free or not state.progress.open))
    return not state.split.workers or bool(wanted and state.split.places(task.workers))


class Cause(StrEnum):
    FORCED = "forced"
    NUDGE = "nudge"
    PASS = "pass"
    RETRY = "retry"
    CRON = "cron"
    INTERVAL = "interval"
    ONCE = "once"
    JOBS = "jobs"
    APPROVAL = "approval"


def causes(task: Task, state: State) -> dict[Cause, float]:
    """Everything that makes the task due, each with its time, which may lie ahead."""
    found: dict[Cause, float] = {}
    if state.forced:
        found[Cause.FORCED] = min(state.forced_at, state.now)
    if state.left_at:
        return found
    if task.has_jobs:
        if state.jobs_at is not None and not task.opens_round:
            found[Cause.JOBS] = state.jobs_at
    elif task.is_batch:
        if state.progress.open or state.split:
            found[Cause.PASS] = min(state.progress.started, state.now)
        if state.retry_at is not None:
            found[Cause.RETRY] = state.retry_at
        if state.brake.hold and state.approved:
            found[Cause.APPROVAL] = min(state.approved.at, state.now)
    if task.once and not state.finished_at:
        found[Cause.ONCE] = state.first_seen
    elif task.once and task.has_jobs:
        found[Cause.ONCE] = (state.served_at or 0.0) + _NEW_SUBJECTS_EVERY
    elif task.once:
        return found
    if state.nudges > state.nudges_served:
        found[Cause.NUDGE] = min(state.nudged_at, state.now)
    if task.is_job:  # its task keeps the calendar, and hands each slot down
        if slot := state.slot or _handed_down(state):
            found[Cause.CRON] = slot
        return found
    if task.cron:
        owed_after = state.slots_served_until or state.first_seen
        found[Cause.CRON] = state.slot or calendar.next_slot(task.cron, task.timezone, owed_after)
    if task.at_least_every:
        found[Cause.INTERVAL] = _interval_ends(task, state, task.at_least_every)
    return found


def _approved_at(state: State) -> float:
    return state.approved.at if state.approved else 0.0


def _interval_ends(task: Task, state: State, interval: float) -> float:
    served_at = state.served_at or state.first_seen
    if not task.window:
        return served_at + interval
    # A run belongs to the window in which it began. The interval may also have been served with no run, by a cancel.
    by_last_run = abs(state.last_end - served_at) < _ENDS_WITHIN
    started = state.last_run if state.last_run and by_last_run else served_at
    return window.interval_ends(task.window, task.timezone, started, served_at, interval)


def _handed_down(state: State) -> float | None:
    return state.round_slot if state.round_slot and state.round_slot > (state.slots_served_until or 0.0) else None


def will_run_again(task: Task, state: State) -> bool:
    """Whether anything but a person's request will start the task."""
    has_schedule = task.probability or task.cron or task.at_least_every
    return bool(has_schedule or causes(task, state).keys() - {Cause.FORCED, Cause.JOBS})


def waiting_since(state: State, may_start_at: float) -> float:
    """Since when a task that may start has been kept waiting. Time before a resume or an approval does not count."""
    return max(may_start_at, state.first_seen, state.last_end, state.pause_changed_at, _approved_at(state))


def due_at(task: Task, state: State) -> float:
    return min(causes(task, state).values(), default=math.inf)


def _after_cooldown(
    task: Task, state: State, cause: Cause, found: dict[Cause, float], trigger: Trigger | None
) -> float:
    """The cooldown holds back repeats. A new slot or interval, and a worker's next slice, do not wait for it."""
    next_slice = (trigger is Trigger.SCHEDULE or task.is_job) and state.last_reason == Reason.BUDGET
    next_slice = next_slice or cause is Cause.JOBS or (cause is Cause.APPROVAL and (state.last_run or 0) < found[cause])
    new_slot = cause is Cause.CRON and state.slot is None and Cause.PASS not in found
    new_interval = cause is Cause.INTERVAL and (state.last_run or 0.0) < found[cause]
    return found[cause] if next_slice or new_slot or new_interval else max(found[cause], state.cooldown_until)


def only_retries(task: Task, state: State) -> bool:
    """Whether nothing but an item's retry is due. That alone must not open a pass over every row."""
    return [cause for cause, at in causes(task, state).items() if at <= state.now] == [Cause.RETRY]


def owed_slot(task: Task, state: State) -> float | None:
    """The cron slot that a run starting now serves: the same one until it succeeds."""
    if not task.cron:
        return None
    if state.slot or (task.is_batch and state.progress.open) or state.split:
        return state.slot
    if task.is_job:
        return _handed_down(state)
    return calendar.latest_slot(task.cron, task.timezone, state.slots_served_until or state.first_seen, state.now)
