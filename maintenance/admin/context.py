"""What the task pages show, gathered for their templates."""

import math
import re
from dataclasses import fields, replace
from typing import Any

from django.db.models import QuerySet
from django.template.defaultfilters import floatformat
from django.utils.translation import gettext as _

from maintenance import conf
from maintenance.admin import charts, display, filters, retries
from maintenance.declare import validate
from maintenance.models import FailedItem, Run
from maintenance.rules import activity, admission, words
from maintenance.rules.expect import Expect
from maintenance.rules.options import OPTIONS, WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.rules.time_left import Outlook
from maintenance.rules.window import Window
from maintenance.store import database, history, prune
from maintenance.watch.channel_health import ChannelReport
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import Report
from maintenance.watch.task_report import TaskReport

_DURATIONS = ("cooldown", "at_least_every", "budget", "lease", "timeout", "retry_delay", "quarantine_after")
_NONE_MEANS_NEVER = ("timeout", "max_attempts", "max_consecutive_errors")
_SHOWN = 10
_MOST_SLICES = 1000


def row(state: State, each: TaskReport | None, parent: TaskReport | None = None) -> dict[str, Any]:
    """For a task or a job, in a list or on its own page."""
    found = {
        "state": state,
        "report": each,
        "label": state.key or state.name,
        "badge": display.badge("removed" if not each else "left" if state.left_at else each.health),
        "last_run": display.relative(state.last_run),
        "last_status": _("when was false") if state.last_reason == "condition" else display.label(state.last_status),
        "last_success": display.relative(state.last_success),
        "next_due": display.due(math.inf),
        "day": charts.last_day(state),
    }
    if not each:
        return found
    outlook, next_due = each.outlook, _next_due(each, parent)
    if outlook and outlook.seconds_left is not None and not state.running:
        # The estimate knows only the waits that the pass has had so far.
        wait = next_due - state.now
        outlook = outlook._replace(seconds_left=None if math.isinf(wait) else max(outlook.seconds_left, wait))
    return found | {
        "problem_badge": display.badge(each.worst_problem) if each.worst_problem and not each.unwell else "",
        "why": display.prose(each.all_problems[each.worst_problem]) if each.worst_problem else "",
        "activity": display.prose(each.activity),
        "triggers": words.triggers(each.task),
        "silent": activity.is_silent(each.task, state),
        "next_due": display.due(next_due),
        "jobs": each.census.present if isinstance(each, JobsReport) else None,
        "outlook": outlook,
        "settled": outlook and outlook.done + state.progress.counts.failed,
        "workers": sum(worker.running for worker in state.workers),
        "progress": progress_words(outlook, state.progress.counts.failed),
    }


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


def progress_words(outlook: Outlook | None, failed: int = 0) -> str:
    if not outlook:
        return ""
    numbers = {"done": outlook.done, "total": outlook.total or 0, "failed": failed}
    message = _("This pass: %(done)s of about %(total)s done.") if outlook.total else _("This pass: %(done)s done.")
    message += f" {_('%(failed)s failed.')}" * bool(failed)
    said = message % {name: floatformat(number, "0g") for name, number in numbers.items()}
    if outlook.seconds_left is None:
        return said
    return f"{said} {_('About %(span)s left.') % {'span': words.span(max(outlook.seconds_left, 1))}}"


def services(report: Report) -> list[tuple[str, str, str]]:
    """Redis, each cluster, the watchdog and each channel that fails: a name, a badge and a note."""
    redis = {True: "up", False: "down", None: "unconfigured"}[report.redis]
    found = [("Redis", redis, "" if report.redis else _("The database holds the locks"))]
    for cluster in report.clusters:
        alive = "busy" if cluster.busy else "up"
        absent = "unconfigured" if not cluster.configured else "down" if cluster.swept_at else "unseen"
        swept = _("Swept %(when)s") % {"when": words.relative(cluster.swept_at, report.now)} if cluster.swept_at else ""
        found.append((_("Cluster %(name)s") % {"name": cluster.name}, alive if cluster.live else absent, swept))
    watchdog = report.tasks[WATCHDOG]
    ran = _("Ran %(when)s") % {"when": words.relative(watchdog.state.last_run, report.now)}
    held_up = not watchdog.unwell and any(each.unwell for each in report.channels)
    found.append((_("Watchdog"), "undelivered" if held_up else watchdog.health, ran if watchdog.state.runs else ""))
    if conf.get().MODE == "off":
        found.append((_("Requests"), "off", _('MODE is "off", so they start no task')))
    failing = channels([each for each in report.channels if each.failures], report.now)
    return [(name, display.badge(value), note) for name, value, note in found] + failing


def channels(reports: list[ChannelReport], now: float) -> list[tuple[str, str, str]]:
    """Return a name, a badge and a note for each channel."""
    return [(each.name, display.badge("failing" if each.failures else "ok"), each.details(now)) for each in reports]


def options(task: Task) -> list[tuple[str, str]]:
    """The options in force, under the names by which they are declared."""
    given = {name: getattr(task, name) for name in OPTIONS}
    if task.is_batch:
        given |= vars(validate.limits(task.body, task.limits)) | validate.purge_options(task.body, task.limits)
    return [
        (name, words.span(value) if value and name in _DURATIONS else _plain(value))
        for name, value in given.items()
        if value not in (None, ()) or name in _NONE_MEANS_NEVER
    ]


def runs(name: str) -> dict[str, Any]:
    own = history.runs().filter(filters.of_task(name, Run))
    failed = own.filter(status="failed").order_by("-id")
    causes: dict[tuple[str, str], dict[str, Any]] = {}
    for run in failed.values("pk", "reason", "error", "started")[: prune.MOST_FAILURES]:
        # Errors that differ only in their numbers, such as ids, hashes and counts, have one cause.
        cause = run["reason"], re.sub(r"\w*\d[\w-]*", "0", run["error"])
        if cause not in causes:
            causes[cause] = {**run, "when": display.relative(run["started"]), "count": 0}
        causes[cause]["count"] += 1
    return {
        "recent": [
            (run, display.relative(run.started), display.badge(run.status), words.span(run.duration))
            for run in own.exclude(filters.SLICE).order_by("-id")[:_SHOWN]
        ],
        "slices": own.filter(filters.SLICE).order_by().values("pk")[:_MOST_SLICES].count(),
        "most_slices": _MOST_SLICES,
        "causes": sorted(causes.values(), key=lambda cause: -cause["count"])[:_SHOWN],
    }


def items(name: str) -> dict[str, Any]:
    latest = list(_entries(name).order_by("-last_failed")[:_SHOWN])
    return {"count": _entries(name).count(), "latest": list(zip(latest, retries.next_tries(latest), strict=True))}


def last_traceback(name: str, *, of_runs: bool, of_items: bool) -> dict[str, str] | None:
    """A run's or an item's, whichever is newer."""
    found: list[tuple[float, str]] = []
    if of_runs:
        failed = history.runs().filter(filters.of_task(name, Run), status="failed").exclude(traceback="")
        found += failed.order_by("-id").values_list("started", "traceback")[:1]
    if of_items:
        found += _entries(name).order_by("-last_failed").values_list("last_failed", "traceback")[:1]
    moment, text = max(found, default=(0.0, ""))
    return {"when": display.relative(moment), "text": display.code(text)} if text else None


def _entries(name: str) -> QuerySet[FailedItem]:
    return database.rows(FailedItem).filter(filters.of_task(name, FailedItem))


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
