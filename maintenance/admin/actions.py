"""What a person can do to a task or a job. Each action goes through the same operation as the command."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.contrib.messages import SUCCESS, WARNING
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from maintenance import conf, operations
from maintenance.admin import context, run_now
from maintenance.declare.batch import Feed
from maintenance.jobs import steering
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.store import controls, jobs
from maintenance.watch.task_report import TaskReport

Message = tuple[int, str]
NOTHING_TO_APPROVE = gettext_lazy("Nothing is waiting for approval.")


@dataclass(frozen=True)
class Answer:
    """Who pressed the button, and what they had been asked."""

    by: str
    shown: str | None = None  # What Action.shown returned for the question. None if there was no question.
    anyway: bool = False  # They chose "Run anyway".


@dataclass(frozen=True)
class Action:
    label: Any
    permission: str
    perform: Callable[[Task, Answer], Message]
    offered: Callable[[TaskReport], object]
    warnings: Callable[[TaskReport], list[str]] = lambda each: []  # If there are any, the action asks first.
    yes: Any = ""  # The label of the button that confirms.
    shown: Callable[[TaskReport], str] = lambda each: ""  # Identifies the run or pass that the warnings are about.
    must_ask_again: Callable[[TaskReport, str], bool] = lambda each, shown: False

    def warning(self, each: TaskReport) -> str:
        return " ".join(self.warnings(each))


def _approve(task: Task, answer: Answer) -> Message:
    if not (approved := operations.approve(task, answer.shown)):
        raise operations.Refused(NOTHING_TO_APPROVE)
    message = _("It was approved.")
    if task.has_jobs:
        message = ngettext("%(n)d job was approved.", "%(n)d jobs were approved.", len(approved)) % {"n": len(approved)}
    if not task.enabled or all(state.paused for state in approved):
        return WARNING, f"{message} {_('Nothing runs while the task is paused or switched off.')}"
    if operations.wake(task):
        return SUCCESS, f"{message} {_('The work goes on in the background. Reload to see how it went.')}"
    return SUCCESS, f"{message} {_('The work goes on with the next run.')}"


def _pause(task: Task, answer: Answer) -> Message:
    before = jobs.read(task.name)
    if not controls.set_paused(task.name, True):
        return WARNING, _("It was already paused.")
    if task.name == WATCHDOG:
        return WARNING, _("It was paused. No alerts are sent, about any task, until you resume it.")
    parts = [_("It was paused. Until you resume it, it does not run by itself and its problems raise no alerts.")]
    if before.forced:
        parts.append(_("The run that someone had requested will not happen."))
    if before.running or task.has_jobs:
        if task.is_batch:
            parts.append(_("A run that is under way finishes the items that it is working on, and then stops."))
        else:
            parts.append(_("A run that is under way may go on to its end."))
    return SUCCESS, " ".join(parts)


def _pause_warnings(each: TaskReport) -> list[str]:
    if each.task.name != WATCHDOG or each.state.paused:
        return []
    found = [
        _("Alerts will stop. This is the task that sends them, so nobody will be told if any other task fails."),
        _("It also clears out old runs and alerts, which will pile up until you resume it."),
    ]
    if conf.get().PING_URL:
        found.append(_("The outside monitor at PING_URL will hear nothing, and may report that the site is down."))
    return found


def _can_pause(each: TaskReport) -> bool:
    """A paused task can be paused again, which stops a run that someone has requested since."""
    state = each.state
    return not state.own_pause or state.running or state.forced or state.jobs_at is not None


def _resume(task: Task, answer: Answer) -> Message:
    if not controls.set_paused(task.name, False):
        if jobs.read(task.name).paused:
            return WARNING, _("This job was not paused, but its task is. Use “Resume” on the task's page.")
        return WARNING, _("It was not paused, so nothing has changed.")
    if not task.enabled:
        return WARNING, _("It was resumed, but it is switched off in the site's code or settings, so it will not run.")
    if jobs.read(task.name).paused:
        return WARNING, _("The job was resumed, but its task is paused too. Use “Resume” on the task's page.")
    return SUCCESS, _("It was resumed.")


def _unlock(task: Task, answer: Answer) -> Message:
    shown = answer.shown
    if operations.unlock(task, None if shown is None else int(shown) if shown.isdecimal() else -1):
        return SUCCESS, _("It was unlocked. That run is recorded as failed, and another may start.")
    return WARNING, _("It was not running, so there was nothing to unlock.")


def _unlock_warnings(each: TaskReport) -> list[str]:
    if not each.state.owner:
        return [_("It is not running now, so there is nothing to unlock.")]
    return [
        each.activity,
        _("Unlocking gives up on that run. It is recorded as failed, and another run may start at once."),
        _("Its process is not stopped. If that process is still alive, the two runs can do the same work twice."),
        _("If the process has died, you can simply wait, because the task then unlocks itself."),
    ]


def _pass(each: TaskReport) -> str:
    return _pass_of(each.task, each.state)


def _pass_of(task: Task, state: State) -> str:
    """The result changes when another pass opens, or for a task with jobs, when another round opens."""
    return repr(state.served_at if task.has_jobs else state.progress.started if state.progress.open else None)


def _same_pass(task: Task, shown: str | None) -> float | None:
    """Return when the open pass began. Refuse if it is not the pass that the person was asked about."""
    state = jobs.read(task.name)
    if shown not in (None, _pass_of(task, state)):
        raise operations.Refused(_("The work that you were asked about has ended or restarted, so nothing was done."))
    return state.progress.started if shown and state.progress.open else None


def _rewind(task: Task, answer: Answer) -> Message:
    _same_pass(task, answer.shown)
    if operations.rewind(task):
        return SUCCESS, _("It was rewound. Its next run starts from the first item.")
    return WARNING, _("It had no unfinished work, so its next run starts from the first item anyway.")


def _can_rewind(each: TaskReport) -> bool:
    task, state = each.task, each.state
    return task.is_batch and state.progress.open and not (state.running or issubclass(task.body, Feed))


def _rewind_warnings(each: TaskReport) -> list[str]:
    warning = _(
        "It would forget how far it has got, and start again from the first item. Items that it has already done "
        "would be done a second time, if the task still selects them."
    )
    return [*filter(None, [context.done_so_far(each), warning])]


def _cancel(task: Task, answer: Answer) -> Message:
    if not operations.cancel(task, _same_pass(task, answer.shown)):
        return WARNING, _("There was nothing to cancel.")
    if steering.keeps_its_place(task):
        return SUCCESS, _("It was paused, and keeps its place. Resume it to go on from there.")
    if task.form:
        return SUCCESS, _("It was cancelled, and will not run again unless someone starts it.")
    return SUCCESS, _("It was cancelled. It will run again when it is next due.")


def _can_cancel(each: TaskReport) -> object:
    # A failed form job is offered Cancel from its first failure, and while paused, because its error may advise that.
    state = each.state
    failed = state.consecutive_failures or each.all_problems or (each.task.has_jobs and state.last_status == "failed")
    return each.outlook or state.forced or state.throttled_since or (each.task.form and failed)


def _cancel_warnings(each: TaskReport) -> list[str]:
    found = [context.done_so_far(each)]
    if steering.keeps_its_place(each.task):
        found.append(_("It would be paused, and keep its place. It is not done until it is resumed and has finished."))
    else:
        found.append(
            _(
                "Its unfinished work would be dropped, along with any run that someone has requested. What it has "
                "done stays done, and its failed items are kept."
            )
        )
        if each.task.form:
            found.append(_("It would no longer count as failing, and would not run again unless someone starts it."))
        else:
            found.append(_("It would still run when it is next due. To prevent that, pause it instead."))
    if each.task.has_jobs:
        found.append(_("This applies to all of its jobs. To cancel only some, select them on the task's page."))
    return [*filter(None, found)]


ACTIONS = {
    "run": Action(
        label=gettext_lazy("Run now"),
        permission="run_task",
        perform=lambda task, answer: run_now.request(task, answer.by, past_throttle=answer.anyway),
        offered=run_now.is_offered,
        warnings=run_now.warnings,
        yes=gettext_lazy("Yes, run it"),
        shown=run_now.shown,
        must_ask_again=run_now.has_new_concern,
    ),
    "run_anyway": Action(
        label=gettext_lazy("Run anyway"),
        permission="run_task",
        perform=lambda task, answer: run_now.request(task, answer.by, past_throttle=True),
        offered=lambda each: run_now.is_throttled(each) and run_now.is_offered(each),
        warnings=run_now.warnings_past_throttle,
        yes=gettext_lazy("Yes, run it anyway"),
        shown=run_now.shown,
        must_ask_again=run_now.has_new_concern,
    ),
    "approve": Action(
        label=gettext_lazy("Approve"),
        permission="approve_task",
        perform=_approve,
        offered=lambda each: False,  # Its button is beside the preview, and not in the row with the others.
        warnings=lambda each: [_("The work below would go ahead, and that cannot be undone.")],
        yes=gettext_lazy("Yes, approve it"),
    ),
    "pause": Action(
        label=gettext_lazy("Pause"),
        permission="pause_task",
        perform=_pause,
        offered=_can_pause,
        warnings=_pause_warnings,
        yes=gettext_lazy("Yes, pause it and stop alerts"),
    ),
    "resume": Action(
        label=gettext_lazy("Resume"),
        permission="pause_task",
        perform=_resume,
        offered=lambda each: each.state.own_pause,
    ),
    "unlock": Action(
        label=gettext_lazy("Unlock"),
        permission="unlock_task",
        perform=_unlock,
        offered=lambda each: each.state.owner and not each.task.has_jobs,
        warnings=_unlock_warnings,
        yes=gettext_lazy("Yes, unlock it"),
        shown=lambda each: str(each.state.fence),
    ),
    "rewind": Action(
        label=gettext_lazy("Rewind"),
        permission="rewind_task",
        perform=_rewind,
        offered=_can_rewind,
        warnings=_rewind_warnings,
        yes=gettext_lazy("Yes, rewind it"),
        shown=_pass,
    ),
    "cancel": Action(
        label=gettext_lazy("Cancel"),
        permission="rewind_task",
        perform=_cancel,
        offered=_can_cancel,
        warnings=_cancel_warnings,
        yes=gettext_lazy("Yes, cancel it"),
        shown=_pass,
    ),
}
