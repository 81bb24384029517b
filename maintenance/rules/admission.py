"""When a task is due, and when it may start."""

import math
from enum import StrEnum

from maintenance.rules import calendar
from maintenance.rules.options import Options
from maintenance.rules.result import Reason
from maintenance.rules.state import State


class Cause(StrEnum):
    FORCED = "forced"
    NUDGE = "nudge"
    PASS = "pass"
    RETRY = "retry"
    CRON = "cron"
    INTERVAL = "interval"


def causes(task: Options, state: State) -> dict[Cause, float]:
    """Everything that makes the task due, each with its time, which may lie ahead."""
    found: dict[Cause, float] = {}
    if state.forced:
        found[Cause.FORCED] = min(state.forced_at, state.now)
    if state.nudges > state.nudges_served:
        found[Cause.NUDGE] = min(state.nudged_at, state.now)
    if task.is_batch and state.place.open:
        found[Cause.PASS] = min(state.place.started, state.now)
    if task.is_batch and state.retry_at is not None:
        found[Cause.RETRY] = state.retry_at
    if task.cron:
        settled = state.calendar_at or state.first_seen
        found[Cause.CRON] = state.slot or calendar.next_slot(task.cron, task.timezone, settled)
    if task.at_least_every:
        found[Cause.INTERVAL] = (state.served_at or state.first_seen) + task.at_least_every
    return found


def due_at(task: Options, state: State) -> float:
    return min(causes(task, state).values(), default=math.inf)


def waits_until(task: Options, state: State) -> float:
    """The end of the back-off. It binds only code that has itself failed, so a fix runs at once."""
    binds = state.tallies.versions.get(task.version, {}).get("waits")
    return state.wait_until if binds else 0.0


def win_at(task: Options, state: State) -> float:
    """From when a win of the dice may start the task."""
    return math.inf if state.paused else max(state.rest_until, waits_until(task, state))


def start_at(task: Options, state: State, *, worker: bool = False) -> float:
    """From when an automatic trigger starts the task without a win."""
    found = causes(task, state)
    if Cause.FORCED in found:
        return found[Cause.FORCED]
    if state.paused:
        return math.inf
    next_slice = worker and state.last_reason == Reason.BUDGET
    starts = [math.inf]
    for cause, at in found.items():
        first_for_slot = cause is Cause.CRON and state.slot is None and Cause.PASS not in found
        first_for_interval = cause is Cause.INTERVAL and (state.last_run or 0.0) < at
        rested = 0.0 if next_slice or first_for_slot or first_for_interval else state.rest_until
        starts.append(max(at, rested, waits_until(task, state)))
    return min(starts)


def may_start(task: Options, state: State, *, won: bool = False, worker: bool = False) -> bool:
    if state.running:
        return False
    return start_at(task, state, worker=worker) <= state.now or (won and win_at(task, state) <= state.now)


def only_retries(task: Options, state: State) -> bool:
    """Whether nothing but an item's retry is due. That alone must not open a pass over every row."""
    return [cause for cause, at in causes(task, state).items() if at <= state.now] == [Cause.RETRY]


def owed_slot(task: Options, state: State) -> float | None:
    """The cron slot that a run starting now serves: the same one until it succeeds."""
    if not task.cron:
        return None
    if state.slot or (task.is_batch and state.place.open):
        return state.slot
    return calendar.latest_slot(task.cron, task.timezone, state.calendar_at or state.first_seen, state.now)
