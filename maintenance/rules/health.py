"""The one place that decides whether a task or job is well, and if not, why and what to do."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import admission, brake, expect, missed_slots, window
from maintenance.rules.brake import HeldBy
from maintenance.rules.options import MOST_ISOLATED, Task
from maintenance.rules.result import Reason
from maintenance.rules.state import PutOffBy, State
from maintenance.rules.words import span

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
    no_worker: str = ""  # why a task that needs a cluster has none
    stale: str = ""  # which process runs old code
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
    problems: Mapping[Health, str]  # all that hold, worst first, each with its explanation


def judge(task: Task, state: State, context: HealthContext) -> Verdict:
    found = {}
    if task.enabled and not state.left_at:
        found = {
            Health.STUCK: _stuck(task, state),
            Health.FAILING: _failing(task, state),
            Health.NEEDS_APPROVAL: needs_approval(task, state),
            Health.OVERDUE: _throttled(task, state) or _put_off(state) or _late(task, state, context),
            Health.NO_OUTPUT: _no_output(task, state),
            Health.QUARANTINED: _quarantined(task, state) if state.quarantined or state.released else "",
            Health.BEHIND: _growing(task, state) or _missing_slots(task, state),
            Health.STALE_CODE: context.stale,
        }
    # The wait for approval, or the site's own problem `copy`, already says why nothing gets done.
    if state.waits_for_approval or context.held_on_copy(state):
        found |= dict.fromkeys((Health.OVERDUE, Health.NO_OUTPUT, Health.BEHIND), "")
    problems = {health: why for health, why in found.items() if why}
    return verdict_of(problems, done=task.once and state.done, has_run=state.runs > 0)


def verdict_of(problems: Mapping[Health, str], *, done: bool, has_run: bool) -> Verdict:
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


def _stuck(task: Task, state: State) -> str:
    if not state.hung and not (state.running and state.beat_hung):
        return ""
    at_an_item = state.last_reason == Reason.TIMEOUT and state.progress.probe.suspect
    if task.is_batch and not state.beat_hung and (state.retry_at or state.quarantined or at_an_item):
        message = _(
            "An item hung past the timeout of %(span)s. The rest go on. See the failed items and the traceback."
        )
        return message % {"span": span(task.timeout or 0)}
    if task.is_batch and not (state.beat_hung or state.last_reason == Reason.TIMEOUT or state.progress.probe.deaths):
        return ""  # The item has since succeeded or been dismissed.
    message = _(
        "A run hung past its timeout of %(span)s. Its traceback shows where. Restart the process that holds it."
    )
    return message % {"span": span(task.timeout or 0)}


def needs_approval(task: Task, state: State) -> str:
    if not (state.waits_for_approval and (hold := state.brake.hold)):
        return ""
    if hold.by is HeldBy.AT_MOST:
        advice = _("`maintenance approve %(name)s` lets it go on, and `maintenance cancel %(name)s` ends it.")
    else:
        advice = _("If that is intended, run `maintenance approve %(name)s`. If not, correct the task.")
    return " ".join([*brake.explained(hold), advice % {"name": task.task_name}])


def _failing(task: Task, state: State) -> str:
    # A pass that was stopped at at_most is reported as needing approval, and must not raise a second alert.
    if not state.consecutive_failures or (state.brake.hold and state.last_reason == Reason.EXPECTATION):
        return ""
    needs_person = state.failure_is_final or not admission.will_run_again(task, state)
    if state.consecutive_failures < (task.alert_after or (1 if needs_person else DEFAULT_ALERT_AFTER)):
        return ""
    message = ngettext(
        "The last run failed: %(error)s. Fix the cause, then run it to clear this.",
        "%(n)d runs in a row have failed, the last with: %(error)s. Fix the cause, then run it to clear this.",
        state.consecutive_failures,
    )
    return message % {"n": state.consecutive_failures, "error": state.last_error.rstrip(".")}


def _waited(task: Task, state: State, since: float) -> float:
    """The seconds since then in which the task could have worked. A pause or a closed window stops the clock."""
    return window.seconds_open(task.window, task.timezone, max(since, state.pause_changed_at), state.now)


def _throttled_for(task: Task, state: State) -> float:
    return _waited(task, state, state.throttled_since) if state.throttled_since and not state.paused else 0.0


def _throttled(task: Task, state: State) -> str:
    if (seconds := _throttled_for(task, state)) < LONGEST_HOLD:
        return ""
    message = _("A throttle has allowed it no progress for %(span)s: %(why)s")
    return message % {"span": span(seconds), "why": state.throttle_reason}


def _put_off(state: State) -> str:
    if state.put_off_by == PutOffBy.VISITORS and state.put_off_for >= GRACE and state.retry_at is not None:
        message = _(
            "An item has been put off for %(span)s, because other transactions keep locking or changing its rows. "
            "It is listed among the failed items. Find out what holds those rows."
        )
    elif state.put_off_by == PutOffBy.TASK and state.put_off_for >= LONGEST_HOLD:
        message = _("For %(span)s, every run has raised StopBatch before it did any work. Find out why it stops.")
    else:
        return ""
    return message % {"span": span(state.put_off_for)}


def _late(task: Task, state: State, context: HealthContext) -> str:
    only_by_chance = task.probability and not (task.at_least_every or task.cron or task.once or context.no_worker)
    if only_by_chance or state.running or state.now - context.last_turn_at < GRACE:
        return ""
    may_start_at = admission.decide(replace(task, window=None), state).at
    since = max(admission.waiting_since(state, may_start_at), context.last_turn_at)
    if math.isinf(since) or (seconds := _waited(task, state, since)) < GRACE:
        return ""
    details = {"span": span(seconds), "why": context.no_worker}
    if context.no_worker:
        message = _("Due for %(span)s, and waiting for a cluster: %(why)s")
    elif since > context.last_trigger_seen_at:
        return ""
    elif state.waits_for_process:
        message = f"{_('Due for %(span)s, and waiting for its turn.')} {limits_of_a_host()}"
    else:
        message = _(
            "Due for %(span)s with no progress. Check that requests reach the middleware, or that a worker runs."
        )
    return message % details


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


def _no_output(task: Task, state: State) -> str:
    length = _output_window(task, state)
    if not (length and task.expect) or state.now < _watched_since(state) + length:
        return ""
    if state.now < _enough_output_until(task, state, length):
        return ""
    total = int(sum(count for at, count in state.tallies.output if at + length > state.now))
    message = _(
        "It produced %(total)d in the last %(span)s, and at least %(least)d is expected. Check its source of work."
    )
    return message % {"total": total, "span": span(length), "least": task.expect.at_least}


def _quarantined(task: Task, state: State) -> str:
    if state.quarantined:
        message = ngettext(
            "%(n)d item is quarantined. Fix it, then retry it in the admin or with `maintenance retry %(name)s`.",
            "%(n)d items are quarantined. Fix them, then retry them in the admin or with `maintenance retry %(name)s`.",
            state.quarantined,
        )
        return message % {"n": state.quarantined, "name": task.name}
    message = ngettext(
        "%(n)d item was let out of quarantine and has yet to succeed. If it cannot, dismiss it in the admin.",
        "%(n)d items were let out of quarantine and have yet to succeed. If they cannot, dismiss them in the admin.",
        state.released,
    )
    return message % {"n": state.released}


def _growing(task: Task, state: State) -> str:
    if not (state.backlog and state.backlog.keeps_growing):
        return ""
    message = _(
        "Work arrives faster than it is done, and about %(n)s items are waiting. Give it a longer budget, a shorter "
        "cooldown or a higher max_items, or move it to a worker with heavy=True."
    )
    return message % {"n": f"{state.backlog.latest.items:,}"}


def _missing_slots(task: Task, state: State) -> str:
    if not (missed_slots.are_too_many(state.missed_slots) and (task.cron or task.at_least_every)):
        return ""
    if task.is_job and not state.process_wanted_at:
        return _(
            "It keeps missing its schedule, because the task cannot get through all of its jobs in time. Run the task "
            "less often, give it a longer budget, or move it to a worker with heavy=True."
        )
    cause = _("It keeps missing its schedule while it waits for its turn.")
    return f"{cause} {limits_of_a_host()} {_('Run those tasks less often, or make them shorter.')}"


def limits_of_a_host() -> str:
    message = _("A host runs at most %(limit)d isolated tasks at once, and has only so many threads for other tasks.")
    return message % {"limit": MOST_ISOLATED}
