"""The one place that decides whether a task or job is well. rules/diagnoses.py puts its problems into words."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from maintenance.rules import admission, diagnoses, expect, missed_slots, window
from maintenance.rules.diagnoses import Diagnosis
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import PutOffBy, State

GRACE = 600.0  # how long work may wait before that is a problem
LONGEST_HOLD = 3600.0  # how long the site's own throttle or StopBatch may hold work back
DEFAULT_ALERT_AFTER = 3


class Health(StrEnum):
    """Problems come first, in the order in which they take precedence."""

    STUCK = "stuck"
    FAILING = "failing"
    NEEDS_APPROVAL = "needs_approval"
    OVERDUE = "overdue"
    NO_OUTPUT = "no_output"
    QUARANTINED = "quarantined"
    BEHIND = "behind"
    STALE_CODE = "stale_code"
    DISABLED = "disabled"
    PAUSED = "paused"
    NEW = "new"
    DONE = "done"
    OK = "ok"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def is_problem(self) -> bool:
        return self.rank < Health.DISABLED.rank


_RANKS = {health: rank for rank, health in enumerate(Health)}


@dataclass(frozen=True, kw_only=True)
class HealthContext:
    """What bears on a task's health besides its own state."""

    last_trigger_seen_at: float = 0.0  # the last time, at least GRACE ago, when a request or a worker was there
    no_worker: Diagnosis | None = None  # why a task that needs a cluster has none
    stale: Diagnosis | None = None  # which process runs old code
    last_turn_at: float = 0.0  # when any job of the task last had its turn
    site_is_busy: bool = False  # Requests or workers have started runs just now.
    copy_noticed_at: float | None = None  # On a copy of production, a request from before this came with the data.

    def held_on_copy(self, state: State) -> bool:
        return self.copy_noticed_at is not None and not admission.requested_since(state, self.copy_noticed_at)

    def line_stands_still(self, now: float) -> bool:
        """Whether a job can be overdue merely for waiting. To wait in a line that moves is not to be late."""
        could_have_moved = self.no_worker or self.last_turn_at <= self.last_trigger_seen_at
        return now - self.last_turn_at >= GRACE and bool(could_have_moved)


class Verdict(NamedTuple):
    """A pause or enabled=False is left out of it, so that neither hides a problem. `shown` adds them."""

    health: Health
    problems: Mapping[Health, Diagnosis]  # all that hold, worst first, each with its explanation


def judge(task: Task, state: State, context: HealthContext) -> Verdict:
    found: dict[Health, Diagnosis | None] = {}
    if task.enabled and not state.left_at:
        found = {
            Health.STUCK: _stuck(task, state),
            Health.FAILING: _failing(task, state),
            Health.NEEDS_APPROVAL: needs_approval(task, state),
            Health.OVERDUE: _throttled(task, state) or _put_off(task, state) or _late(task, state, context),
            Health.NO_OUTPUT: _no_output(task, state),
            Health.QUARANTINED: _quarantined(task, state),
            Health.BEHIND: _growing(state) or _missing_slots(task, state),
            Health.STALE_CODE: context.stale,
        }
    # The wait for approval, or the site's own problem `copy`, already says why nothing gets done.
    if state.waits_for_approval or context.held_on_copy(state):
        found |= dict.fromkeys((Health.OVERDUE, Health.NO_OUTPUT, Health.BEHIND))
    problems = {health: why for health, why in found.items() if why}
    return verdict_of(problems, done=task.once and state.done, has_run=state.runs > 0)


def verdict_of(problems: Mapping[Health, Diagnosis], *, done: bool, has_run: bool) -> Verdict:
    ordered = dict(sorted(problems.items(), key=lambda problem: problem[0].rank))
    return Verdict(next(iter(ordered), Health.DONE if done else Health.OK if has_run else Health.NEW), ordered)


def shown(health: Health, *, enabled: bool, paused: bool) -> Health:
    return Health.DISABLED if not enabled else Health.PAUSED if paused else health


def judge_again_at(task: Task, state: State) -> float:
    """The first time at which a job's verdict may change with no write, provided that its line keeps moving."""
    moments = [math.inf]
    if state.throttled_since and (left := LONGEST_HOLD - _throttled_for(task, state)) > 0:
        moments.append(state.now + left)
    if length := _output_window(task, state):
        moments += [_watched_since(state) + length, _enough_output_until(task, state, length)]
    return min(moment for moment in moments if moment > state.now)


def options_judged(task: Task) -> str:
    """The options on which a verdict depends. One that was stored under other options is judged again."""
    expected = task.expect and (task.expect.at_least, expect.window(task.expect))
    triggers = (bool(task.probability), task.cron, task.at_least_every, task.once, bool(task.form))
    return repr((task.enabled, task.is_batch, task.alert_after, task.window, task.timezone, expected, triggers))


def code_verdict(task: Task, state: State) -> str:
    """How the code that this process has loaded has fared: passed, pending or failed."""
    stored = str(state.tallies.versions.get(task.version, {}).get("verdict", "pending"))
    held_back = state.progress.open and state.last_reason == Reason.CONDITION
    unfinished = task.is_batch and (held_back or state.retry_at is not None or state.quarantined)
    return "pending" if stored == "passed" and unfinished else stored


def _stuck(task: Task, state: State) -> Diagnosis | None:
    if not state.hung and not (state.running and state.beat_hung):
        return None
    at_an_item = state.last_reason == Reason.TIMEOUT and state.progress.probe.suspect
    if task.is_batch and not state.beat_hung and (state.retry_at or state.quarantined or at_an_item):
        return diagnoses.hung_item(task)
    if task.is_batch and not (state.beat_hung or state.last_reason == Reason.TIMEOUT or state.progress.probe.deaths):
        return None  # The item has since succeeded or been dismissed.
    return diagnoses.hung_run(task)


def needs_approval(task: Task, state: State) -> Diagnosis | None:
    hold = state.brake.hold
    return diagnoses.waits_for_approval(task, hold) if hold and state.waits_for_approval else None


def _failing(task: Task, state: State) -> Diagnosis | None:
    # A pass that was stopped at at_most is reported as needing approval, and must not raise a second alert.
    if not state.consecutive_failures or (state.brake.hold and state.last_reason == Reason.EXPECTATION):
        return None
    needs_person = state.failure_is_final or not admission.will_run_again(task, state)
    if state.consecutive_failures < (task.alert_after or (1 if needs_person else DEFAULT_ALERT_AFTER)):
        return None
    return diagnoses.failing(task, state)


def _waited(task: Task, state: State, since: float) -> float:
    """The seconds since then in which the task could have worked. A pause or a closed window stops the clock."""
    return window.seconds_open(task.window, task.timezone, max(since, state.pause_changed_at), state.now)


def _throttled_for(task: Task, state: State) -> float:
    return _waited(task, state, state.throttled_since) if state.throttled_since and not state.paused else 0.0


def _throttled(task: Task, state: State) -> Diagnosis | None:
    seconds = _throttled_for(task, state)
    return diagnoses.throttled(state, seconds) if seconds >= LONGEST_HOLD else None


def _put_off(task: Task, state: State) -> Diagnosis | None:
    if state.put_off_by == PutOffBy.VISITORS and state.put_off_for >= GRACE and state.retry_at is not None:
        return diagnoses.rows_in_use(task, state)
    if state.put_off_by == PutOffBy.TASK and state.put_off_for >= LONGEST_HOLD:
        return diagnoses.keeps_stopping(state)
    return None


def _late(task: Task, state: State, context: HealthContext) -> Diagnosis | None:
    only_by_chance = task.probability and not (task.at_least_every or task.cron or task.once or context.no_worker)
    if only_by_chance or state.running or state.now - context.last_turn_at < GRACE:
        return None
    may_start_at = admission.decide(replace(task, window=None), state).at
    since = max(admission.waiting_since(state, may_start_at), context.last_turn_at)
    if math.isinf(since) or (seconds := _waited(task, state, since)) < GRACE:
        return None
    if since > context.last_trigger_seen_at and not context.no_worker:
        return None
    return diagnoses.late(task, state, seconds, context.no_worker)


def _output_window(task: Task, state: State) -> float:
    """The jobs of a form are held to the expectation together, since each set of values may run only once."""
    exempt = (task.once and state.done) or (task.form and task.is_job)
    return 0.0 if exempt else expect.window(task.expect)


def _watched_since(state: State) -> float:
    """A window counts only if the task was not paused in it, and already had `within` declared."""
    return max(state.first_seen, state.pause_changed_at, state.tallies.unwatched_until)


def _enough_output_until(task: Task, state: State, length: float) -> float:
    """The time at which too little of the output so far is still inside the window."""
    missing = float(task.expect.at_least or 0) if task.expect else 0.0
    for at, count in sorted(state.tallies.output, reverse=True) if missing else ():
        if (missing := missing - count) <= 0:
            return at + length
    return 0.0 if missing else math.inf


def _no_output(task: Task, state: State) -> Diagnosis | None:
    length = _output_window(task, state)
    if not (length and task.expect) or state.now < _watched_since(state) + length:
        return None
    if state.now < _enough_output_until(task, state, length):
        return None
    total = int(sum(count for at, count in state.tallies.output if at + length > state.now))
    return diagnoses.too_little_output(total, task.expect.at_least or 0, length)


def _quarantined(task: Task, state: State) -> Diagnosis | None:
    if state.quarantined:
        return diagnoses.quarantined(task, state.quarantined)
    return diagnoses.released(state.released) if state.released else None


def _growing(state: State) -> Diagnosis | None:
    return diagnoses.growing(state.backlog.latest.items) if state.backlog and state.backlog.keeps_growing else None


def _missing_slots(task: Task, state: State) -> Diagnosis | None:
    misses = missed_slots.are_too_many(state.missed_slots) and (task.cron or task.at_least_every)
    return diagnoses.missing_schedule(task, state) if misses else None
