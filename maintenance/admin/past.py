"""What a task's page shows of its past: recent runs, the causes of failures, and failed items."""

import re
from typing import Any

from django.db.models import QuerySet
from django.utils.text import capfirst

from maintenance.admin import display, filters, retries, subjects
from maintenance.models import FailedItem, Run
from maintenance.rules import labels, words
from maintenance.rules.result import Reason
from maintenance.store import database, history, prune

_SHOWN = 10
_MOST_SLICES = 1000


def runs(name: str) -> dict[str, Any]:
    own = history.runs().filter(filters.of_task(name, Run))
    recent = list(own.exclude(filters.SLICE).order_by("-id")[:_SHOWN])
    jobs = _job_labels(name, recent)
    return {
        "recent": [
            (run, jobs.get(run.task), display.relative(run.started), display.outcome(run), words.span(run.duration))
            for run in recent
        ],
        "slices": own.filter(filters.SLICE).order_by().values("pk")[:_MOST_SLICES].count(),
        "most_slices": _MOST_SLICES,
        "causes": _causes(own),
    }


def items(name: str) -> dict[str, Any]:
    latest = list(_entries(name).order_by("-last_failed")[:_SHOWN])
    jobs = _job_labels(name, latest)
    rows = [(item, jobs.get(item.task), when) for item, when in zip(latest, retries.next_tries(latest), strict=True)]
    return {"count": _entries(name).count(), "latest": rows}


def last_traceback(name: str, *, of_runs: bool, of_items: bool) -> dict[str, str] | None:
    """Return the traceback of the last run or item that failed, whichever is newer."""
    found: list[tuple[float, str]] = []
    if of_runs:
        failed = history.runs().filter(filters.of_task(name, Run), status="failed").exclude(traceback="")
        found += failed.order_by("-id").values_list("started", "traceback")[:1]
    if of_items:
        found += _entries(name).order_by("-last_failed").values_list("last_failed", "traceback")[:1]
    moment, text = max(found, default=(0.0, ""))
    return {"when": display.relative(moment), "text": display.code(text)} if text else None


def _causes(own: QuerySet[Run]) -> list[dict[str, Any]]:
    failed = own.filter(status="failed").order_by("-id")
    causes: dict[tuple[str, str], dict[str, Any]] = {}
    for run in failed.values("pk", "reason", "error", "started")[: prune.MOST_FAILURES]:
        # Errors that differ only in their numbers, such as ids, hashes and counts, have one cause.
        cause = run["reason"], re.sub(r"\w*\d[\w-]*", "0", run["error"])
        if cause not in causes:
            reason = "" if run["reason"] == Reason.EXCEPTION else capfirst(labels.reason(run["reason"]))
            causes[cause] = {**run, "reason": reason, "when": display.relative(run["started"]), "count": 0}
        causes[cause]["count"] += 1
    return sorted(causes.values(), key=lambda cause: -cause["count"])[:_SHOWN]


def _job_labels(name: str, rows: list[Any]) -> dict[str, str]:
    """On the page of a task with jobs, each run and item says which job it belongs to."""
    return {job: subject.label for job, subject in subjects.of(row.task for row in rows if row.task != name).items()}


def _entries(name: str) -> QuerySet[FailedItem]:
    return database.rows(FailedItem).filter(filters.of_task(name, FailedItem))
