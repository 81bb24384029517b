"""What a person can do to a task or a job. Each goes through the same operation as the command."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib.messages import SUCCESS, WARNING
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from maintenance import operations, queues
from maintenance.admin import context, previews
from maintenance.declare.batch import Feed
from maintenance.jobs import steering
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import controls, jobs, stopped_backfills
from maintenance.watch.task_report import TaskReport

Message = tuple[int, str]
CANNOT_BE_UNDONE = gettext_lazy("A purge deletes data, and that cannot be undone.")


@dataclass(frozen=True)
class Action:
    label: Any
    permission: str
    perform: Callable[[Task, str | None], Message]  # given what `shown` was when the person was asked
    offered: Callable[[TaskReport], object]
    warning: Callable[[TaskReport], str] = lambda each: ""  # an action that has one asks first
    shown: Callable[[TaskReport], str] = lambda each: ""  # names the run or pass that the warning is about


def requested(task: Task, *, picked_up: bool) -> Message:
    if picked_up:
        return SUCCESS, _("The run was requested, and starts in the background. Reload to see how it went.")
    message = _(
        "The run was requested, but nothing is there to pick it up: no live cluster, and this web process will not "
        "run it. Start %(start)s, or use “manage.py maintenance run %(name)s”."
    )
    start = re.sub("`(.*?)`", r"“\1”", queues.get().start_command(task.cluster))
    return WARNING, message % {"name": task.name, "start": start}


def _run(task: Task, shown: str | None) -> Message:
    if task.form and not task.is_job:
        raise operations.Refused(_("“%(name)s” runs only with values. Start it from its form.") % {"name": task.name})
    stopped_backfills.restart(task.name)
    follows = jobs.read(task.name).running
    level, message = requested(task, picked_up=operations.request_run(task))
    return level, _("Another run was requested, to follow this one.") if follows and level == SUCCESS else message


def _run_warning(each: TaskReport) -> str:
    again = _("It is already running. A second run would follow this one, and could do all of the work again.")
    if each.state.running:
        return f"{again} {each.activity}"
    if steering.would_repeat(each.task):
        return _("It has finished. Running it again handles every row again.")
    return str(CANNOT_BE_UNDONE) if previews.is_purge(each.task) and _can_run(each) else ""


def _can_run(each: TaskReport) -> bool:
    return not (each.state.left_at or (each.task.form and not each.task.is_job))


def _approve(task: Task, shown: str | None) -> Message:
    if not (approved := operations.approve(task, shown)):
        raise operations.Refused(_("Nothing is waiting for approval."))
    message = ngettext("The pass was approved.", "The passes of %(n)d jobs were approved.", len(approved))
    message %= {"n": len(approved)}
    if not task.enabled or all(state.paused for state in approved):
        return WARNING, f"{message} {_('Nothing runs while the task is paused or disabled.')}"
    if operations.wake(task):
        return SUCCESS, f"{message} {_('The work goes on in the background. Reload to see how it went.')}"
    return SUCCESS, f"{message} {_('The work goes on with the next run.')}"


def _pause(task: Task, shown: str | None) -> Message:
    before = jobs.read(task.name)
    if not controls.set_paused(task.name, True):
        return WARNING, _("The task was already paused.")
    parts = [_("The task was paused.")]
    if before.forced:
        parts.append(_("The run that was requested is withdrawn."))
    if before.running or task.has_jobs:
        by_item = _("A run under way stops after the item or page in hand.")
        parts.append(by_item if task.is_batch else _("A run under way goes on until its next check_in() or its end."))
    return SUCCESS, " ".join(parts)


def _resume(task: Task, shown: str | None) -> Message:
    if not controls.set_paused(task.name, False):
        return WARNING, _("The task was not paused.")
    if not task.enabled:
        return WARNING, _("The task was resumed, but it has enabled=False, so it still does not run by itself.")
    if jobs.read(task.name).paused:
        return WARNING, _("The job was resumed, but it waits until its task is resumed too.")
    return SUCCESS, _("The task was resumed.")


def _unlock(task: Task, shown: str | None) -> Message:
    if operations.unlock(task, None if shown is None else int(shown) if shown.isdecimal() else -1):
        return SUCCESS, _("The task was unlocked.")
    return WARNING, _("No run held the task.")


def _unlock_warning(each: TaskReport) -> str:
    warning = _(
        "That run is recorded as failed, and another may start at once. Its process is not killed, so work outside "
        "a transaction can overlap with the next run. A dead run's lock expires by itself."
    )
    return f"{each.activity} {warning}" if each.state.owner else _("No run holds the task now.")


def _pass(each: TaskReport) -> str:
    return _pass_of(each.task, each.state)


def _pass_of(task: Task, state: State) -> str:
    """Changes when another pass opens, or for a task with jobs, another round."""
    return repr(state.served_at if task.has_jobs else state.progress.started if state.progress.open else None)


def _same_pass(task: Task, shown: str | None) -> float | None:
    """Refuses any but the pass that was shown, and gives its start."""
    state = jobs.read(task.name)
    if shown not in (None, _pass_of(task, state)):
        raise operations.Refused(_("That pass has ended, or another has begun, so nothing was done."))
    return state.progress.started if shown and state.progress.open else None


def _rewind(task: Task, shown: str | None) -> Message:
    _same_pass(task, shown)
    if operations.rewind(task):
        return SUCCESS, _("The pass restarts from the top.")
    return WARNING, _("No pass was open, so the next one starts from the top.")


def _can_rewind(each: TaskReport) -> bool:
    task, state = each.task, each.state
    return task.is_batch and state.progress.open and not (state.running or issubclass(task.body, Feed))


def _rewind_warning(each: TaskReport) -> str:
    return _("The pass restarts from the top. Items that it has done are processed again if they still match.")


def _cancel(task: Task, shown: str | None) -> Message:
    if operations.cancel(task, _same_pass(task, shown)):
        if steering.keeps_its_place(task):
            return SUCCESS, _("It was paused, and keeps its place. Resume it to go on from there.")
        return SUCCESS, _("It was cancelled. The next trigger starts afresh.")
    return WARNING, _("There was nothing to cancel.")


def _can_cancel(each: TaskReport) -> object:
    return each.outlook or each.state.forced or each.state.throttled_since or (each.task.form and each.problems)


def _cancel_warning(each: TaskReport) -> str:
    warning = _(
        "An open pass ends where it is, and a requested run is withdrawn. What is done stays done, and failed items "
        "are kept. The next trigger starts afresh: to prevent that, pause the task."
    )
    if steering.keeps_its_place(each.task):
        warning = _("The backfill is paused, and keeps its place. It is not done until it is resumed and has finished.")
    jobs_too = _("This holds for all of its jobs.") if each.task.has_jobs else ""
    return f"{context.progress_words(each.outlook)} {warning} {jobs_too}".strip()


ACTIONS = {
    "run": Action(
        gettext_lazy("Run now"),
        "run_task",
        _run,
        _can_run,
        _run_warning,
    ),
    "approve": Action(
        gettext_lazy("Approve"),
        "approve_task",
        _approve,
        lambda each: False,  # Its button is beside the preview, and not in the row with the others.
        lambda each: _("The pass goes ahead, and what it does cannot be undone."),
    ),
    "pause": Action(
        gettext_lazy("Pause"),
        "pause_task",
        _pause,
        lambda each: (
            not each.state.own_pause or each.state.running or each.state.forced or each.state.jobs_at is not None
        ),
    ),
    "resume": Action(gettext_lazy("Resume"), "pause_task", _resume, lambda each: each.state.own_pause),
    "unlock": Action(
        gettext_lazy("Unlock"),
        "unlock_task",
        _unlock,
        lambda each: each.state.owner and not each.task.has_jobs,
        _unlock_warning,
        lambda each: str(each.state.fence),
    ),
    "rewind": Action(gettext_lazy("Rewind"), "rewind_task", _rewind, _can_rewind, _rewind_warning, _pass),
    "cancel": Action(gettext_lazy("Cancel"), "rewind_task", _cancel, _can_cancel, _cancel_warning, _pass),
}
