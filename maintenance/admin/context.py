"""What the task pages show, gathered for their templates."""

import math
import re
from dataclasses import fields
from typing import Any

from django.utils.translation import gettext as _

from maintenance.admin import charts, display
from maintenance.declare import validate
from maintenance.rules import admission, words
from maintenance.rules.expect import Expect
from maintenance.rules.health import Health
from maintenance.rules.options import OPTIONS, WATCHDOG, Task
from maintenance.rules.state import State
from maintenance.store import history, ledger, prune
from maintenance.watch.report import Report, TaskReport

_DURATIONS = ("cooldown", "at_least_every", "budget", "lease", "timeout", "retry_delay", "quarantine_after")
_NONE_MEANS_NEVER = ("timeout", "max_attempts", "max_consecutive_errors")
_SHOWN = 10


def rows(report: Report) -> list[dict[str, Any]]:
    """Problems first, worst on top, and tasks whose code is gone last. Makes no query."""
    order = list(Health)
    declared = sorted(report.tasks.values(), key=lambda each: order.index(each.health))
    return [row(each.state, each) for each in declared] + [row(state, None) for state in report.removed]


def row(state: State, each: TaskReport | None) -> dict[str, Any]:
    return {
        "state": state,
        "report": each,
        "badge": display.badge(each.health if each else "removed"),
        "why": display.prose(each.why) if each and (each.unwell or each.no_worker) else "",
        "triggers": words.triggers(each.task) if each else "",
        "last_run": display.relative(state.last_run),
        "last_status": display.label(state.last_status),
        "last_success": display.relative(state.last_success),
        "next_due": display.due(admission.decide(each.task, state).at if each and not state.running else math.inf),
        "day": charts.last_day(state),
    }


def services(report: Report) -> list[tuple[str, str, str]]:
    """Redis, each cluster and the watchdog: a name, a badge and a note."""
    redis = {True: "up", False: "down", None: "unconfigured"}[report.redis]
    found = [("Redis", redis, "" if report.redis else _("The database holds the locks"))]
    for cluster in report.clusters:
        alive = "busy" if cluster.busy else "up"
        absent = "unconfigured" if not cluster.configured else "down" if cluster.stamped else "unseen"
        swept = _("Swept %(when)s") % {"when": words.relative(cluster.stamped, report.now)} if cluster.stamped else ""
        found.append((_("Cluster %(name)s") % {"name": cluster.name}, alive if cluster.live else absent, swept))
    watchdog = report.tasks[WATCHDOG]
    ran = _("Ran %(when)s") % {"when": words.relative(watchdog.state.last_run, report.now)}
    found.append((_("Watchdog"), watchdog.health, ran if watchdog.state.runs else ""))
    return [(name, display.badge(value), note) for name, value, note in found]


def options(task: Task) -> list[tuple[str, str]]:
    """The options in force, under the names by which they are declared."""
    given = {name: getattr(task, name) for name in OPTIONS}
    if task.is_batch:
        given |= vars(validate.limits(task.body, task.limits))
    return [
        (name, words.span(value) if value and name in _DURATIONS else _plain(value))
        for name, value in given.items()
        if value is not None or name in _NONE_MEANS_NEVER
    ]


def runs(name: str) -> dict[str, Any]:
    own = history.runs().filter(task=name)
    failed = own.filter(status="failed").order_by("-started")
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
            for run in own.order_by("-id")[:_SHOWN]
        ],
        "causes": sorted(causes.values(), key=lambda cause: -cause["count"])[:_SHOWN],
    }


def items(name: str) -> dict[str, Any]:
    entries = ledger.entries(name)
    latest = [(item, display.next_retry(item.retry_at)) for item in entries.order_by("-last_failed")[:_SHOWN]]
    return {"count": entries.count(), "latest": latest}


def last_traceback(name: str, *, of_runs: bool, of_items: bool) -> dict[str, str] | None:
    """A run's or an item's, whichever is newer."""
    found: list[tuple[float, str]] = []
    if of_runs:
        failed = history.runs().filter(task=name, status="failed").exclude(traceback="")
        found += failed.order_by("-started").values_list("started", "traceback")[:1]
    if of_items:
        found += ledger.entries(name).order_by("-last_failed").values_list("last_failed", "traceback")[:1]
    moment, text = max(found, default=(0.0, ""))
    return {"when": display.relative(moment), "text": display.code(text)} if text else None


def _plain(value: Any) -> str:
    if isinstance(value, Expect):
        given = ((field.name, getattr(value, field.name)) for field in fields(value))
        return ", ".join(f"{name}={_plain(each)}" for name, each in given if each is not None)
    if isinstance(value, tuple):
        return ", ".join(pattern.pattern for pattern in value)
    # A callable goes by its name: the repr of a partial would show its arguments.
    return getattr(value, "__name__", type(value).__name__) if callable(value) else str(value)
