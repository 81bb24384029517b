"""Durations, triggers and what a task is doing, in plain words."""

import math
from collections.abc import Iterable

from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance.rules import admission
from maintenance.rules.admission import Ask, Trigger, Wait
from maintenance.rules.copies import Difference
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import RunOwner, State


def span(seconds: float) -> str:
    seconds = max(seconds, 0.0)
    if seconds < 1:
        return _("%(n)d ms") % {"n": round(seconds * 1000)}
    if seconds < 120:
        return _("%(n)s s") % {"n": f"{seconds:.2g}" if seconds < 10 else round(seconds)}
    if seconds < 7200:
        return _("%(n)d min") % {"n": round(seconds / 60)}
    if seconds < 2 * 86400:
        return _("%(n)d h") % {"n": round(seconds / 3600)}
    return _("%(n)d days") % {"n": round(seconds / 86400)}


def relative(moment: float | None, now: float) -> str:
    if moment is None or math.isinf(moment):
        return _("never")
    if abs(now - moment) < 1:
        return _("just now")
    return (_("%(span)s ago") if moment < now else _("in %(span)s")) % {"span": span(round(abs(now - moment)))}


def triggers(task: Task) -> str:
    parts = []
    if task.probability:
        share = {"share": f"{task.probability * 100:.3g}"}
        parts.append((_("%(share)s%% of matching requests") if task.paths else _("%(share)s%% of requests")) % share)
    if task.at_least_every:
        named = {3600.0: _("at least hourly"), 86400.0: _("at least daily"), 604800.0: _("at least weekly")}
        parts.append(
            named.get(task.at_least_every) or _("at least every %(span)s") % {"span": span(task.at_least_every)}
        )
    if task.cron:
        parts.append(_("cron %(cron)s (%(zone)s)") % {"cron": task.cron, "zone": task.timezone})
    parts = [_("once")] if task.once else parts
    if task.window:
        parts.append(_("within %(windows)s") % {"windows": "; ".join(each.text for each in task.window)})
    parts = parts or [_("only when asked")]
    if task.workers > 1:
        return ", ".join([*parts, _("on up to %(n)d workers") % {"n": task.workers}])
    return ", ".join([*parts, _("on a worker")] if task.heavy else parts)


def why_copy(differences: Iterable[Difference]) -> str:
    sentences = {
        Difference.KEY: _("Its SECRET_KEY is different."),
        Difference.HOSTS: _("Its ALLOWED_HOSTS have no host in common with the original's."),
        Difference.DEBUG: _("It has DEBUG on, and the original had it off."),
    }
    message = _(
        "This site looks like a copy of another, so no task runs by itself. Its data came from another database. "
        "%(differences)s If it is meant to do the original's work, run `manage.py maintenance adopt`."
    )
    return message % {"differences": " ".join(sentences[each] for each in differences)}


def held_on_copy() -> str:
    return _("Held, because this site is a copy. Until the site is adopted, it runs only when forced by name.")


def activity(task: Task, state: State, *, no_worker: str = "", web_off: bool = False, on_copy: bool = False) -> str:
    """Why the task is or isn't running. `no_worker` says why one that needs a cluster has none."""
    if (count := sum(each.running for each in state.workers)) > 1:
        return _("Running on %(n)d workers, which share its pass.") % {"n": count}
    if state.running and state.owner:
        return _holder(task, state, state.owner)
    if on_copy:
        return f"{held_on_copy()} {_('It is also paused.')}" if state.paused else held_on_copy()
    if state.lapsed:
        return _("Its last run died. The next trigger records that and takes over.")
    waiting = _waiting(task, state, no_worker, web_off=web_off)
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


def _waiting(task: Task, state: State, no_worker: str, *, web_off: bool) -> str:
    now, ask = state.now, Ask.WON if task.probability and not web_off else Ask.IF_DUE
    wait = admission.decide(task, state, ask, Trigger.REQUEST).wait
    if wait is Wait.DISABLED:
        return _("Disabled by enabled=False, in its declaration or in MAINTENANCE['TASKS']. It runs only when forced.")
    if wait is Wait.PAUSED:
        return _("Paused. Resume it to let it run.")
    if state.left_at:
        return _("for_each no longer returns it. Its state is kept for a while, in case it comes back.")
    if wait is Wait.WINDOW:
        opens = relative(admission.decide(task, state, ask).at, now)
        return _("Outside its window, which opens %(when)s.") % {"when": opens}
    if state.held_since:
        return _("Held by a throttle for %(span)s: %(why)s") % {
            "span": span(now - state.held_since),
            "why": state.held_why,
        }
    if task.once and state.done and not task.has_jobs and wait:
        return _("Done. Only a forced run starts it again.")
    if wait is Wait.BACKOFF:
        return _backing_off(state)
    if no_worker:
        due = admission.due_at(task, state) <= now
        return (_("Waiting for a cluster: %(why)s") if due else _("It needs a cluster: %(why)s")) % {"why": no_worker}
    if wait is Wait.QUEUED:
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
        waited = now - max(start_at, state.last_end)
        if waited < 90:
            return _("Due. The next request or sweep runs it.")
        return _("Due for %(span)s, but there is no traffic or cluster to run it.") % {"span": span(waited)}
    if task.probability:
        return f"{_('Waiting for traffic: it runs when a request wins its dice.')} {upcoming}".strip()
    if task.is_job and (task.cron or task.at_least_every):
        return upcoming or _("Waiting for its task's next round.")
    return upcoming or _("It runs only when asked.")


def _backing_off(state: State) -> str:
    details = {"n": state.failures_in_a_row, "when": relative(state.backoff_until, state.now)}
    if state.last_status != "failed":
        return _("It chose to wait, and may go on %(when)s.") % details
    message = ngettext(
        "Backing off after %(n)d failure. It may run again %(when)s.",
        "Backing off after %(n)d failures in a row. It may run again %(when)s.",
        state.failures_in_a_row,
    )
    return message % details
