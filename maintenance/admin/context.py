"""What the task pages show, gathered for their templates."""

import math
import re
from dataclasses import fields, replace
from typing import Any

from django.template.defaultfilters import floatformat
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from maintenance import conf
from maintenance.admin import charts, display
from maintenance.declare import validate
from maintenance.rules import activity, admission, words
from maintenance.rules.expect import Expect
from maintenance.rules.options import OPTIONS, WATCHDOG, Task
from maintenance.rules.result import Reason, Status
from maintenance.rules.state import State
from maintenance.rules.time_left import Outlook
from maintenance.rules.window import Window
from maintenance.watch.channel_health import ChannelReport
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report
from maintenance.watch.task_report import TaskReport

_DURATIONS = ("cooldown", "at_least_every", "budget", "lease", "timeout", "retry_delay", "quarantine_after")
_NONE_MEANS_NEVER = ("timeout", "max_attempts", "max_consecutive_errors")


def row(state: State, each: TaskReport | None, parent: TaskReport | None = None) -> dict[str, Any]:
    """Return what is shown of a task or a job, in a list or on its own page."""
    found = {
        "state": state,
        "report": each,
        "label": state.key or state.name,
        "badge": display.badge(each.shown if each else "removed"),
        "last_run": display.relative(state.last_run),
        "last_status": _last_status(state),
        "last_went_wrong": state.last_status == Status.FAILED or state.last_items_failed,
        "last_success": display.relative(state.last_success),
        "next_due": display.due(math.inf),
        "day": charts.last_day(state),
    }
    if not each:
        return found
    outlook, next_due = each.outlook, _next_due(each, parent)
    if outlook and not state.running:
        outlook = outlook.after_wait(next_due - state.now)
    trouble, gap = each.worst_problem or each.setback, each.usual_gap
    why = each.all_problems[each.worst_problem] if each.worst_problem else each.is_it_well[0] if trouble else ""
    if trouble and isinstance(each, JobsReport) and not found["last_went_wrong"]:
        found["last_status"] = ""  # One job's success would read as the success of the whole task.
    return found | {
        "trouble": trouble,
        # A pause is shown in place of the health, so what is wrong then needs a badge of its own.
        "trouble_badge": display.badge(trouble) if trouble and trouble != each.shown else "",
        "why": display.prose(why),
        "triggers": words.triggers(each.task),
        "silent": activity.is_silent(each.task, state),
        "next_due": words.every(gap) if gap and state.now + gap < next_due else display.due(next_due),
        "jobs": each.census.present if isinstance(each, JobsReport) else None,
        "outlook": outlook,
        "settled": outlook and outlook.done + state.progress.counts.failed,
        "progress": progress_words(outlook, state.progress.counts.failed),
    }


def list_row(state: State, each: TaskReport | None, parent: TaskReport | None = None) -> dict[str, Any]:
    return row(state, each, parent) | {"activity": display.prose(each.activity) if each else ""}


def workers(each: TaskReport) -> list[dict[str, Any]]:
    """Return the host and the progress of each worker that shares the task's pass."""
    return [
        {
            "owner": worker.owner,
            "since": display.relative(worker.owner.started),
            "counts": worker.progress.counts,
            "responds": worker.running and not activity.is_silent(each.task, worker),
        }
        for worker in each.state.workers
        if worker.owner
    ]


def _last_status(state: State) -> str:
    if state.last_items_failed and state.last_status != Status.FAILED:
        message = ngettext("%(n)s item failed", "%(n)s items failed", state.last_items_failed)
        return message % {"n": floatformat(state.last_items_failed, "0g")}
    return display.label(Status.SKIPPED if state.last_reason == Reason.CONDITION else state.last_status)


def _next_due(each: TaskReport, parent: TaskReport | None) -> float:
    """A job is also due when its task next makes all of them so."""
    task, state = each.task, each.state
    if each.on_copy:
        return math.inf
    at = math.inf if state.running else admission.decide(task, state).at
    if not parent or task.once or state.running or state.left_at or admission.is_off(task, state):
        return at
    next_round = admission.decide(replace(parent.task, opens_round=True), parent.state).at
    return min(at, max(next_round, state.backoff_until))


def done_so_far(each: TaskReport) -> str:
    return progress_words(each.outlook and each.outlook._replace(seconds_left=None))


def progress_words(outlook: Outlook | None, failed: int = 0) -> str:
    if not outlook:
        return ""
    numbers = {"done": outlook.done, "total": outlook.total or 0, "failed": failed}
    message = _("%(done)s of about %(total)s items done.") if outlook.total else _("Items done so far: %(done)s.")
    message += f" {_('%(failed)s failed.')}" * bool(failed)
    said = message % {name: floatformat(number, "0g") for name, number in numbers.items()}
    if outlook.seconds_left is None:
        return said
    return f"{said} {_('About %(span)s left.') % {'span': words.span(max(outlook.seconds_left, 1))}}"


def services(report: Report) -> list[tuple[str, str, str]]:
    """Return a name, a badge and a note for Redis, each cluster, the watchdog and each channel that fails."""
    found = [("Redis", "up", "")]
    if report.redis is None:
        found = [("Redis", "unconfigured", _("That is fine: tasks do not need it."))]
    elif not report.redis:
        found = [("Redis", "down", _("Tasks go on running without it."))]
    for cluster in report.clusters:
        alive = "busy" if cluster.busy else "up"
        absent = "unconfigured" if not cluster.configured else "down" if cluster.swept_at else "unseen"
        seen = _("Last seen %(when)s.") % {"when": words.relative(cluster.swept_at, report.now)}
        name = _("Queue workers (%(name)s)") % {"name": cluster.name}
        found.append((name, alive if cluster.live else absent, seen if cluster.swept_at else ""))
    found.append((_("Alerts"), *_alerts(report)))
    if conf.get().MODE == "off":
        found.append((_("Runs from site traffic"), "off", _('The setting MODE is "off", so visits start no task.')))
    failing = channels([each for each in report.channels if each.failures], report.now)
    return [(name, display.badge(value), note) for name, value, note in found] + failing


def _alerts(report: Report) -> tuple[str, str]:
    """Say whether people would be told of a problem. That takes the watchdog, and channels that work."""
    watchdog = report.tasks[WATCHDOG]
    if admission.is_off(watchdog.task, watchdog.state):
        return "off", _("No alerts are sent while %(name)s is paused or disabled.") % {"name": WATCHDOG}
    if not watchdog.unwell and any(each.unwell for each in report.channels):
        return "undelivered", _("A channel that sends alerts is failing, so you may not be told of problems.")
    if not watchdog.state.runs:
        return "waiting", _("Tasks have not been checked for problems yet.")
    checked = words.relative(watchdog.state.last_run, report.now)
    return watchdog.shown, _("Tasks were last checked for problems %(when)s.") % {"when": checked}


def channels(reports: list[ChannelReport], now: float) -> list[tuple[str, str, str]]:
    """Return a name, a badge and a note for each channel."""
    return [
        (each.name, display.badge("failing" if each.failures else "ok"), display.prose(each.details(now)))
        for each in reports
    ]


def options(task: Task) -> list[tuple[str, str]]:
    """Return the options in force, under the names by which they are declared."""
    given = {name: getattr(task, name) for name in OPTIONS}
    if task.is_batch:
        given |= vars(validate.limits(task.body, task.limits)) | validate.purge_options(task.body, task.limits)
    return [
        (name, words.span(value) if value and name in _DURATIONS else _plain(value))
        for name, value in given.items()
        if value not in (None, ()) or name in _NONE_MEANS_NEVER
    ]


def _plain(value: Any) -> str:
    if isinstance(value, Expect):
        given = ((field.name, getattr(value, field.name)) for field in fields(value))
        return ", ".join(f"{name}={_plain(each)}" for name, each in given if each is not None)
    if isinstance(value, tuple):
        return ", ".join(map(_plain, value))
    if isinstance(value, re.Pattern | Window):
        return value.text if isinstance(value, Window) else str(value.pattern)
    # A callable goes by its name: the repr of a partial would show its arguments.
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
