"""Says what a task is doing or why it waits, when it runs next, and what a person can do about a wait."""

import math
from typing import NamedTuple

from django.utils.translation import gettext as _

from maintenance.rules import admission, commands, diagnoses, gaps, words
from maintenance.rules.admission import RunMode, Trigger, Wait
from maintenance.rules.health import HealthContext
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import RunOwner, State
from maintenance.rules.words import joined, relative, sentence, span

_SOON = 90.0  # A request or a worker usually looks for due tasks within this many seconds.


class Activity(NamedTuple):
    """Each part is made of whole sentences, and makes sense without the others."""

    now: str  # It is empty if the task only waits for its next run.
    next_run: str
    advice: str = ""

    def __str__(self) -> str:
        return joined(self.now, self.next_run)


def held_on_copy() -> str:
    return _("This site is a copy of production, where tasks run only when someone starts them by hand.")


def describe(task: Task, state: State, context: HealthContext) -> str:
    return str(of(task, state, context))


def of(task: Task, state: State, context: HealthContext, *, web_off: bool = False) -> Activity:
    if (count := sum(each.running for each in state.workers)) > 1:
        return Activity(_("Running on %(n)d workers, which share the items between them.") % {"n": count}, "")
    if state.running and state.owner:
        return _running(task, state, state.owner)
    if context.held_on_copy(state):
        return Activity(_("It is also paused.") if state.paused else "", held_on_copy())
    if state.lapsed:
        died = _("The process of its last run died or froze, so that run will be recorded as failed.")
        return Activity(died, _("A new run can take over."))
    waiting = _switched_off(task, state) or _waiting(task, state, context, web_off=web_off)
    if state.forced:
        return waiting._replace(now=joined(_("Someone has asked for a run."), waiting.now))
    if task.when and state.last_reason == Reason.CONDITION and not (admission.is_off(task, state) or state.left_at):
        skipped = _("It runs only if a condition in its code is met. At the last check, %(when)s, it was not.")
        return waiting._replace(now=joined(skipped % {"when": relative(state.last_run, state.now)}, waiting.now))
    return waiting


def is_silent(task: Task, state: State) -> bool:
    """Whether the run has missed a heartbeat, which comes every third of a lease."""
    return state.running and state.held_until - state.now < task.lease / 2


def _running(task: Task, state: State, owner: RunOwner) -> Activity:
    who = {"host": owner.host, "pid": owner.pid, "span": span(state.now - owner.started)}
    if not is_silent(task, state):
        return Activity(_("Running on %(host)s (process %(pid)d), for %(span)s so far.") % who, "")
    who["seen"] = relative(min(state.held_until - task.lease, state.now), state.now)
    silent = _(
        "Its run on %(host)s (process %(pid)d) has stopped responding, and may have been killed. The last sign of "
        "life was %(seen)s."
    )
    unlocks = _("If it stays silent, the task unlocks itself in %(span)s. It then runs whenever it is next due.")
    return Activity(silent % who, unlocks % {"span": span(math.ceil(state.held_until - state.now))})


def _by_hand_only() -> str:
    return _("It runs only when a person or the site's own code starts it.")


def _switched_off(task: Task, state: State) -> Activity | None:
    wait = admission.decide(task, state).wait if admission.is_off(task, state) else None
    if wait is Wait.DISABLED:
        why = _("It is switched off by enabled=False, in its code or in the setting MAINTENANCE['TASKS'].")
        return Activity(why, _("It runs only when someone starts it by hand."))
    if wait is Wait.PAUSED:
        if state.own_pause:
            why = _("Someone paused it %(when)s.") % {"when": relative(state.pause_changed_at, state.now)}
        else:
            why = _("Someone paused the task that it belongs to.")
        resume = commands.step("resume", task.name if state.own_pause else task.task_name)
        advice = _("To let it run again, %(resume)s.") % {"resume": resume}
        return Activity(why, _("It will not run until it is resumed."), advice)
    if state.left_at:
        why = _("Its task no longer lists this job, usually because what the job worked on was deleted.")
        return Activity(why, _("It will not run unless it is listed again. Its record is kept for a while."))
    return None


def _waiting(task: Task, state: State, context: HealthContext, *, web_off: bool) -> Activity:
    now, mode = state.now, RunMode.WON if task.probability and not web_off else RunMode.IF_DUE
    wait, start_at = admission.decide(task, state, mode, Trigger.REQUEST)
    by_chance = _by_chance(task, state) if mode is RunMode.WON else ""
    if state.waits_for_approval and not state.forced:
        return Activity(_("It has stopped to wait for a person."), _("It continues once someone approves."))
    if wait is Wait.WINDOW:
        opens = _("Its allowed hours begin again %(when)s.")
        opens %= {"when": relative(admission.decide(task, state, mode).at, now)}
        return Activity(_("It may run only at certain hours, and is waiting for them."), opens)
    if state.throttled_since:
        held = _("It has been held back for the last %(span)s, to limit load. The latest reason: %(why)s")
        held %= {"span": span(now - state.throttled_since), "why": sentence(state.throttle_reason or "")}
        return Activity(held, _("It continues by itself once that reason is gone."))
    if task.once and state.done and not task.has_jobs and wait:
        return finished()
    if state.consecutive_failures and not (state.forced or task.has_jobs or admission.will_run_again(task, state)):
        return Activity("", joined(_("It will not be tried again automatically."), _by_hand_only()))
    # After a forced run of a task that was not due, the end of the back-off starts nothing.
    wanted = mode is RunMode.WON or admission.due_at(task, state) <= state.backoff_until
    if wait is Wait.BACKOFF and wanted and not math.isinf(start_at):
        failed = state.last_status == "failed"
        why = _("It is waiting after a failure.") if failed else _("Its last run put the work off until later.")
        return Activity(why, _("It can try again %(when)s.") % {"when": relative(start_at, now)})
    if no_worker := context.no_worker:
        return Activity(no_worker.what, _("It cannot run until a worker is available."), no_worker.advice)
    if wait is Wait.QUEUED or (state.queued and not wait):
        return Activity(_("It is in the queue."), _("It starts as soon as a worker is free."))
    if wait is Wait.COOLDOWN:
        until = max(state.cooldown_until, state.ready_at or 0.0) if task.has_jobs else state.cooldown_until
        again = _("It can run again in %(span)s.") % {"span": span(math.ceil(until - now))}
        return Activity(_("It is taking its usual break between runs."), joined(again, by_chance))
    return _scheduled(task, state, context, by_chance, web_off=web_off)


def finished() -> Activity:
    again = _("It will not run again unless someone starts it by hand.")
    return Activity(_("It is a one-off task, and has finished its work."), again)


def _scheduled(task: Task, state: State, context: HealthContext, by_chance: str, *, web_off: bool) -> Activity:
    """The activity of a task that nothing holds back."""
    now, start_at = state.now, admission.decide(task, state).at
    upcoming = "" if math.isinf(start_at) else _("Its next run is due %(when)s.") % {"when": relative(start_at, now)}
    if web_off and (task.probability or upcoming):
        off = _('Visits to the site start no tasks, because the setting MODE is "off".')
        if not upcoming:
            return Activity("", joined(off, _by_hand_only()))
        other_ways = _("It is started by a queue worker, or by %(command)s.")
        other_ways %= {"command": commands.quoted("run", "--due")}
        return Activity("", joined(_("It is due now.") if start_at <= now else upcoming, off, other_ways))
    if start_at <= now:
        return _due(task, state, context, now - admission.waiting_since(state, start_at))
    if by_chance:
        at_latest = _("Its next run is due %(when)s at the latest.") % {"when": relative(start_at, now)}
        return Activity("", joined(by_chance, at_latest if upcoming else ""))
    if task.is_job and (task.cron or task.at_least_every):
        return Activity("", upcoming or _("It runs when its task is next due."))
    return Activity("", upcoming or _by_hand_only())


def _by_chance(task: Task, state: State) -> str:
    details = {"share": words.share_of_requests(task)}
    if gap := gaps.usual(task, state):
        rate = _("Runs on about %(share)s, lately %(every)s.") % (details | {"every": words.every(gap)})
    else:
        rate = _("Runs on about %(share)s. It has had too few runs lately to tell how often that is.") % details
    turns = _("It takes turns with other tasks, so chance does not start it within %(span)s of its last run.")
    return joined(rate, turns % {"span": span(task.chance_gap)}) if task.chance_gap else rate


def _due(task: Task, state: State, context: HealthContext, waited: float) -> Activity:
    if state.waits_for_process:
        return Activity(diagnoses.no_room_on_host().what, _("It is due, and starts when its turn comes."))
    if task.is_job and state.now - context.last_turn_at < _SOON:
        return Activity("", _("It is due, and starts when its turn comes among the task's jobs."))
    if min(waited, state.now - context.last_turn_at) < _SOON or context.site_is_busy:
        return Activity("", _("It is due, and starts with the next visit to the site or on a queue worker."))
    unstarted = _("It has been due for the last %(span)s, but no visit or queue worker has come to start it.")
    return Activity("", unstarted % {"span": span(waited)}, diagnoses.how_to_get_started(task))
