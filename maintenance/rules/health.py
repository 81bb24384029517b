"""Whether a task is well, and if not, why and what to do."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import admission, expect, window
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import State
from maintenance.rules.words import span

GRACE = 600.0
LONGEST_HOLD = 3600.0


class Health(StrEnum):
    """Problems come first, in the order in which they take precedence."""

    STUCK = "stuck"
    FAILING = "failing"
    OVERDUE = "overdue"
    NO_OUTPUT = "no_output"
    QUARANTINED = "quarantined"
    STALE_CODE = "stale_code"
    DISABLED = "disabled"
    PAUSED = "paused"
    NEW = "new"
    DONE = "done"
    OK = "ok"


@dataclass(frozen=True, kw_only=True)
class HealthContext:
    """What bears on a task's health besides its own state."""

    chance_at: float = 0.0  # the last time, at least GRACE ago, when some trigger was alive
    no_worker: str = ""  # why a task that needs a cluster has none
    stale: str = ""  # a process that runs old code
    retrying: int = 0  # items that were let out of quarantine and have yet to succeed
    served_at: float = 0.0  # for a task with jobs: when their line last moved
    copy_noticed_at: float | None = None  # on a copy of production: a request from before this came with the data

    def held_on_copy(self, state: State) -> bool:
        return self.copy_noticed_at is not None and not admission.requested_since(state, self.copy_noticed_at)


def problems(task: Task, state: State, around: HealthContext) -> dict[Health, str]:
    """Every problem that holds, in order of precedence, each with its sentence."""
    if not task.enabled:
        return {}
    held = around.held_on_copy(state)  # The site problem `copy` already says why nothing gets done.
    found = {
        Health.STUCK: _stuck(task, state),
        Health.FAILING: _failing(task, state),
        Health.OVERDUE: "" if held else _overdue(task, state, around),
        Health.NO_OUTPUT: "" if held else _no_output(task, state),
        Health.QUARANTINED: _quarantined(task, state) or _retrying(around.retrying),
        Health.STALE_CODE: around.stale,
    }
    return {health: why for health, why in found.items() if why}


def verdict(task: Task, state: State) -> str:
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
        return ""  # the item has since succeeded or been dismissed
    message = _(
        "A run hung past its timeout of %(span)s. Its traceback shows where. Restart the process that holds it."
    )
    return message % {"span": span(task.timeout or 0)}


def _failing(task: Task, state: State) -> str:
    if state.failures_in_a_row < task.alert_after:
        return ""
    message = ngettext(
        "The last run failed: %(error)s. Fix the cause, then run it to clear this.",
        "%(n)d runs in a row have failed, the last with: %(error)s. Fix the cause, then run it to clear this.",
        state.failures_in_a_row,
    )
    return message % {"n": state.failures_in_a_row, "error": state.last_error.rstrip(".")}


def _overdue(task: Task, state: State, around: HealthContext) -> str:
    def waited(since: float) -> float:
        """The clock stands still while the window is closed."""
        return window.seconds_open(task.window, task.timezone, since, state.now)

    if state.held_since and not state.paused and waited(max(state.held_since, state.resumed_at)) >= LONGEST_HOLD:
        message = _("A throttle has allowed it no progress for %(span)s: %(why)s")
        return message % {"span": span(state.now - state.held_since), "why": state.held_why}
    only_dice = task.probability and not (task.at_least_every or task.cron or task.once or around.no_worker)
    since = max(admission.decide(replace(task, window=None), state).at, state.last_end, state.resumed_at)
    since = max(since, around.served_at)  # to wait in a line that moves is not to be late
    if only_dice or state.running or math.isinf(since) or waited(since) < GRACE:
        return ""
    late = {"span": span(state.now - since), "why": around.no_worker}
    if around.no_worker:
        return _("Due for %(span)s, and waiting for a cluster: %(why)s") % late
    if since > around.chance_at:
        return ""
    return (
        _("Due for %(span)s with no progress. Check that requests reach the middleware, or that a worker runs.") % late
    )


def _no_output(task: Task, state: State) -> str:
    length = expect.window(task.expect)
    # A window counts only if it was watched throughout: not paused, and with `within` already declared.
    watched_since = max(state.first_seen, state.resumed_at, state.tallies.unwatched_until)
    if not task.expect or not length or (task.once and state.done) or state.now - watched_since < length:
        return ""
    total = int(sum(count for at, count in state.tallies.output if at > state.now - length))
    if total >= (task.expect.at_least or 0):
        return ""
    message = _(
        "It produced %(total)d in the last %(span)s, and at least %(least)d is expected. Check its source of work."
    )
    return message % {"total": total, "span": span(length), "least": task.expect.at_least}


def _quarantined(task: Task, state: State) -> str:
    if not state.quarantined:
        return ""
    message = ngettext(
        "%(n)d item is quarantined. Fix it, then retry it in the admin or with `maintenance retry %(name)s`.",
        "%(n)d items are quarantined. Fix them, then retry them in the admin or with `maintenance retry %(name)s`.",
        state.quarantined,
    )
    return message % {"n": state.quarantined, "name": task.name}


def _retrying(count: int) -> str:
    message = ngettext(
        "%(n)d item was let out of quarantine and has yet to succeed. If it cannot, dismiss it in the admin.",
        "%(n)d items were let out of quarantine and have yet to succeed. If they cannot, dismiss them in the admin.",
        count,
    )
    return message % {"n": count} if count else ""
