"""Run now: what a person must know before the run is requested, and what they are told afterwards."""

from enum import StrEnum

from django.contrib.messages import SUCCESS, WARNING
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance import operations, queues
from maintenance.admin import previews
from maintenance.jobs import steering
from maintenance.rules import commands, window, words
from maintenance.rules.health import Health
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.store import jobs, stopped_backfills
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.task_report import TaskReport


class Concern(StrEnum):
    """A reason to ask before a run is requested."""

    DELETES = "deletes"
    REPEATS = "repeats"
    RUNNING = "running"
    PAUSED = "paused"
    DISABLED = "disabled"
    COPY = "copy"
    WINDOW = "window"
    CONDITION = "condition"
    APPROVAL = "approval"
    THROTTLED = "throttled"


# A busy task gains and loses these from one second to the next, so they are no reason to ask a second time.
_PASSING = {Concern.RUNNING, Concern.CONDITION, Concern.APPROVAL, Concern.THROTTLED}


def is_offered(each: TaskReport) -> bool:
    return not (each.state.left_at or (each.task.form and not each.task.is_job))


def is_throttled(each: TaskReport) -> bool:
    """The stored mark of a throttle stays until the next run ends, even if that run ignores the throttle."""
    state = each.state
    overridden = state.forced and state.forced_past_throttle
    return bool(each.task.throttle and state.throttled_since) and not (state.running or overridden)


def concerns(each: TaskReport) -> dict[Concern, str]:
    """Return each reason to ask, with the sentences that explain it. An ordinary run has none."""
    task, state = each.task, each.state
    if not is_offered(each):
        return {}
    found = {
        Concern.DELETES: previews.is_purge(task) and _("This task deletes data, and that cannot be undone."),
        Concern.RUNNING: state.running
        and _("It is already running. A second run would follow this one, and could do all of the work again."),
        Concern.REPEATS: not state.running and _repeats(each),
        Concern.PAUSED: _paused(each),
        Concern.DISABLED: not task.enabled
        and _("It is switched off in the site's code or settings. It would run this once, and stay switched off."),
        Concern.COPY: each.on_copy
        and _("This site is a copy of another, but the run would be real: it can send mail or change files."),
        Concern.WINDOW: _outside_window(each),
        Concern.CONDITION: task.when
        and state.last_reason == Reason.CONDITION
        and _("Last time it did nothing, because the task's own condition said not to run. This run skips that check."),
        Concern.APPROVAL: Health.NEEDS_APPROVAL in each.problems
        and _(
            "It is waiting for approval, and running it does not approve it. The run counts the work again, and does "
            "none of it if it still needs approval. To let it go ahead, use “Approve” on its page."
        ),
        Concern.THROTTLED: is_throttled(each) and _throttled(each),
    }
    return {concern: str(sentences) for concern, sentences in found.items() if sentences}


def warnings(each: TaskReport) -> list[str]:
    found = concerns(each)
    if Concern.THROTTLED in found:
        found[Concern.THROTTLED] += " " + _(
            "The run would wait until the throttle allows it, unless you run it anyway."
        )
    return list(found.values())


def warnings_past_throttle(each: TaskReport) -> list[str]:
    ignores = _("This run would ignore the throttle until its work is finished, even if that slows the site down.")
    return [*concerns(each).values(), ignores]


def shown(each: TaskReport) -> str:
    """Name the concerns that the question shows. The result is never empty, so the page always sends it back."""
    return " ".join(concerns(each)) or "none"


def has_new_concern(each: TaskReport, were_shown: str) -> bool:
    return bool(concerns(each).keys() - _PASSING - set(were_shown.split()))


def request(task: Task, by: str, *, past_throttle: bool) -> tuple[int, str]:
    """Request the run, and return a message that says what happens next, with its level."""
    if task.form and not task.is_job:
        raise operations.Refused(_("It needs values from its form, so it was not run. Use “Start” on its page."))
    stopped_backfills.restart(task.name)
    state = jobs.read(task.name)
    if not operations.request_run(task, by, past_throttle=past_throttle):
        return WARNING, _nothing_picks_it_up(task)
    if state.running:
        return SUCCESS, _("Another run was requested, to follow the one that is under way.")
    if task.is_batch and operations.waiting_for_approval(task):
        return WARNING, _("The run was requested, but it still needs approval. Use “Approve” on the task's page.")
    level, parts = SUCCESS, [_("The run was requested, and starts in the background. Reload to see how it went.")]
    if past_throttle and task.throttle:
        parts.append(_("It ignores the throttle."))
    elif state.throttled_since and task.throttle:
        level = WARNING
        parts = [_("The run was requested, but it waits for the throttle. “Run anyway” on the task's page starts it.")]
    elif task.throttle:  # Only a run asks the throttle, so its answer is not known yet.
        parts = [
            _("The run was requested, and starts as soon as the task's throttle allows it."),
            _("If the throttle makes it wait, the task's page says why and offers “Run anyway”."),
        ]
    if state.paused:
        parts.append(_("After this run it stays paused."))
    return level, " ".join(parts)


def _repeats(each: TaskReport) -> str:
    task, state = each.task, each.state
    if steering.would_repeat(task):
        return _("This task is meant to run only once, and it has finished. Running it again handles every row again.")
    if task.form and state.last_complete_pass_at and not (state.progress.open or state.consecutive_failures):
        message = _("It has already run with these values, %(when)s. Running it again repeats that work.")
        return message % {"when": words.relative(state.last_success, state.now)}
    return ""


def _paused(each: TaskReport) -> str:
    if each.state.paused and each.task.once and stopped_backfills.is_stopped(each.task.name):
        return _("Someone cancelled it. Running it undoes that, and it goes on from where it stopped.")
    if each.state.own_pause:
        return _("Someone paused it. It would run this once in spite of that, and then stay paused.")
    if each.state.paused:
        return _("Someone paused the task that this job belongs to. The job would run this once in spite of that.")
    if isinstance(each, JobsReport) and (count := each.census.paused):
        message = ngettext(
            "%(n)d of its jobs is paused. That job would run too, this once, and then stay paused.",
            "%(n)d of its jobs are paused. Those jobs would run too, this once, and then stay paused.",
            count,
        )
        return message % {"n": count}
    return ""


def _outside_window(each: TaskReport) -> str:
    task, now = each.task, each.state.now
    if not task.window or window.next_open(task.window, task.timezone, now) <= now:
        return ""
    message = _("It normally runs only at these times: %(times)s (%(zone)s). This run would start outside them.")
    return message % {"times": "; ".join(part.text for part in task.window), "zone": task.timezone}


def _throttled(each: TaskReport) -> str:
    message = _("Its throttle, a check that delays work at bad moments, is making it wait. The reason given: “%(why)s”")
    return message % {"why": each.state.throttle_reason}


def _nothing_picks_it_up(task: Task) -> str:
    message = _(
        "The run was requested, but nothing is there to pick it up: no queue worker is running, and this web "
        "server will not run it. Start the workers with %(start)s, or run %(command)s."
    )
    # With --due, the command serves the stored request, and so does exactly what was asked for here.
    return message % {
        "command": commands.quoted("run", "--due", task.name),
        "start": queues.get().start_command(task.cluster),
    }
