"""Says what a task is doing, or the true reason why it waits."""

import math

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import admission
from maintenance.rules.admission import RunMode, Trigger, Wait
from maintenance.rules.health import HealthContext, limits_of_a_host
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import RunOwner, State
from maintenance.rules.words import relative, span

_SOON = 90.0  # A request or a sweep usually comes within this many seconds.


def held_on_copy() -> str:
    return _("Held, because this site is a copy. Until the site is adopted, it runs only when forced by name.")


def describe(task: Task, state: State, context: HealthContext, *, web_off: bool = False) -> str:
    if (count := sum(each.running for each in state.workers)) > 1:
        return _("Running on %(n)d workers, which share its pass.") % {"n": count}
    if state.running and state.owner:
        return _holder(task, state, state.owner)
    if context.held_on_copy(state):
        return f"{held_on_copy()} {_('It is also paused.')}" if state.paused else held_on_copy()
    if state.lapsed:
        return _("Its last run died. The next trigger records that and takes over.")
    waiting = _waiting(task, state, context, web_off=web_off)
    if state.forced:
        return f"{_('A run was requested.')} {waiting}"
    if task.when and state.last_reason == Reason.CONDITION and not (admission.is_off(task, state) or state.left_at):
        turned_away = _("Its `when` was false %(when)s, so it did nothing.")
        return f"{turned_away % {'when': relative(state.last_run, state.now)}} {waiting}"
    return waiting


def is_silent(task: Task, state: State) -> bool:
    """Whether the holder has missed a heartbeat, which comes every third of a lease."""
    return state.running and state.held_until - state.now < task.lease / 2


def _holder(task: Task, state: State, owner: RunOwner) -> str:
    who = {"host": owner.host, "pid": owner.pid, "span": span(state.now - owner.started)}
    who["beat"] = relative(min(state.held_until - task.lease, state.now), state.now)
    who["lease"] = span(math.ceil(state.held_until - state.now))
    if is_silent(task, state):
        message = _(
            "Held by %(host)s (process %(pid)d), which may have been killed: its last heartbeat was %(beat)s. "
            "Another run can take over when its lease ends, in %(lease)s."
        )
        return message % who
    message = _("Running on %(host)s (process %(pid)d) for %(span)s. Last heartbeat %(beat)s, with %(lease)s of lease.")
    return message % who


def _waiting(task: Task, state: State, context: HealthContext, *, web_off: bool) -> str:
    now, mode = state.now, RunMode.WON if task.probability and not web_off else RunMode.IF_DUE
    wait = admission.decide(task, state, mode, Trigger.REQUEST).wait
    if wait is Wait.DISABLED:
        return _("Disabled by enabled=False, in its declaration or in MAINTENANCE['TASKS']. It runs only when forced.")
    if wait is Wait.PAUSED:
        return _("Paused. Resume it to let it run.") if state.own_pause else _("Paused, because its task is.")
    if state.left_at:
        return _("for_each no longer returns it. Its state is kept for a while, in case it comes back.")
    if state.waits_for_approval and not state.forced:
        return _("Waiting for approval.")
    if wait is Wait.WINDOW:
        opens = relative(admission.decide(task, state, mode).at, now)
        return _("Outside its window, which opens %(when)s.") % {"when": opens}
    if state.throttled_since:
        return _("Held by a throttle for %(span)s: %(why)s") % {
            "span": span(now - state.throttled_since),
            "why": state.throttle_reason,
        }
    if task.once and state.done and not task.has_jobs and wait:
        return _("Done. Only a forced run starts it again.")
    if state.consecutive_failures and not (state.forced or task.has_jobs or admission.will_run_again(task, state)):
        return _("Nothing will retry it. It runs only when asked.")
    if wait is Wait.BACKOFF:
        return _backing_off(state)
    if no_worker := context.no_worker:
        due = admission.due_at(task, state) <= now
        return (_("Waiting for a cluster: %(why)s") if due else _("It needs a cluster: %(why)s")) % {"why": no_worker}
    if wait is Wait.QUEUED or (state.queued and not wait):
        return _("Queued, and waiting for a worker.")
    if wait is Wait.COOLDOWN:
        until = max(state.cooldown_until, state.ready_at or 0.0) if task.has_jobs else state.cooldown_until
        return _("Resting after its last run, for another %(span)s.") % {"span": span(math.ceil(until - now))}
    start_at = admission.decide(task, state).at
    upcoming = "" if math.isinf(start_at) else _("Next due %(when)s.") % {"when": relative(start_at, now)}
    if web_off and (task.probability or upcoming):
        if not upcoming:
            return _('MODE is "off", so no request starts it, and it runs only when asked.')
        off = _('MODE is "off", so only a worker or `maintenance run --due` starts it.')
        return f"{_('Due.') if start_at <= now else upcoming} {off}"
    if start_at <= now:
        return _due(task, state, context, now - admission.waiting_since(state, start_at))
    if task.probability:
        return f"{_('Waiting for traffic: it runs when a request wins its dice.')} {upcoming}".strip()
    if task.is_job and (task.cron or task.at_least_every):
        return upcoming or _("Waiting for its task's next round.")
    return upcoming or _("It runs only when asked.")


def _due(task: Task, state: State, context: HealthContext, waited: float) -> str:
    if state.waits_for_process:
        message = f"{_('Due, and waiting for its turn.')} {limits_of_a_host()}"
    elif task.is_job and state.now - context.last_turn_at < _SOON:
        message = _("Due, and waiting for its turn among the task's jobs.")
    elif min(waited, state.now - context.last_turn_at) < _SOON or context.site_is_busy:
        message = _("Due. The next request or sweep runs it.")
    else:
        message = _("Due for %(span)s, but there is no traffic or cluster to run it.")
    return message % {"span": span(waited)}


def _backing_off(state: State) -> str:
    details = {"n": state.consecutive_failures, "when": relative(state.backoff_until, state.now)}
    if state.last_status != "failed":
        return _("It chose to wait, and may go on %(when)s.") % details
    message = ngettext(
        "Backing off after %(n)d failure. It may run again %(when)s.",
        "Backing off after %(n)d failures in a row. It may run again %(when)s.",
        state.consecutive_failures,
    )
    return message % details
