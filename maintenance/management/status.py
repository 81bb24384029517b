"""The verb `status`."""

from functools import partial
from typing import Any

from maintenance.jobs import names
from maintenance.management.terminal import Exit, Terminal, iso, usage
from maintenance.rules import words
from maintenance.rules.options import WATCHDOG
from maintenance.rules.time_left import Outlook
from maintenance.store import history, ledger
from maintenance.watch import report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import TaskReport

_JOBS_SHOWN, _JOBS_IN_JSON = 20, 1000
_RUNS_SHOWN = 10
_ITEMS_SHOWN = 50
_LINES_SHOWN = 20
_RUN_FIELDS = "trigger status reason duration processed items_failed counters error output host pid release code"
_ITEM_FIELDS = "key attempts error payload"


def status(terminal: Terminal, options: dict[str, Any]) -> Exit:
    task = names.find(options["name"]) if options["name"] else None
    snapshot = report.build()
    if task:
        if not (found := report.find(snapshot, task)):
            raise usage(f"{task.name} has been forgotten.")
        terminal.data([_one_task(terminal, found)])
        return Exit.FINE
    terminal.data([_summary(each) for each in snapshot.tasks.values()])
    _table(terminal, "TASK", list(snapshot.tasks.values()))
    notes = [problem.why for problem in snapshot.site_problems]
    notes += [f"{name}: {each.why}" for name, each in snapshot.tasks.items() if each.all_problems or each.no_worker]
    notes += [f"{name}: {_how_far(each.outlook)}" for name, each in snapshot.tasks.items() if each.outlook]
    if list(snapshot.tasks) == [WATCHDOG]:
        notes.append("This site declares no task. Tasks go in the maintenance_tasks.py of an app in INSTALLED_APPS.")
    for line in ["", *notes] if notes else []:
        terminal.say(line)
    return Exit.FINE


def _table(terminal: Terminal, first: str, reports: list[TaskReport], indent: str = "") -> None:
    header = (first, "HEALTH", "LAST RUN", "RESULT", "LAST SUCCESS", "RUNS", "FAILURES", "PROCESSED")
    rows = []
    for each in reports:
        state = each.state
        result = "running" if state.running else state.last_status or "-"
        last_run, last_success = (words.relative(at, state.now) for at in (state.last_run, state.last_success))
        health = "left" if state.left_at else each.health
        rows.append(
            (each.task.name, health, last_run, result, last_success, state.runs, state.failures, state.processed)
        )
    terminal.table(header, rows, indent)


def _how_far(outlook: Outlook | None, failed: int = 0) -> str:
    if outlook is None:
        return ""
    done, total, seconds = outlook
    parts = [f"{done} done", f"{failed} failed" * bool(failed), f"of about {total}" * (total is not None)]
    return ", ".join(filter(None, [*parts, "" if seconds is None else f"about {words.span(seconds)} left"]))


def _summary(each: TaskReport) -> dict[str, Any]:
    state = each.state
    return {
        "name": state.name,
        "health": each.health,
        "why": each.why,
        **_fields(state, "running runs failures processed quarantined"),
        "last_run": iso(state.last_run),
        "last_success": iso(state.last_success),
        "last_status": state.last_status or None,
        "last_reason": state.last_reason or None,
        "last_error": state.last_error,
        "code": each.task.code,
        "progress": each.outlook and each.outlook._asdict(),
    }


def _one_task(terminal: Terminal, each: TaskReport) -> dict[str, Any]:
    task, state = each.task, each.state
    runs = list(history.of(task.name).order_by("-id")[:_RUNS_SHOWN])
    entries = ledger.entries(task.name, with_jobs=task.has_jobs)
    items = list(entries.order_by("id")[:_ITEMS_SHOWN])
    ago, counts = partial(words.relative, now=state.now), state.progress.counts

    def by_job(header: tuple[str, ...], rows: list[Any]) -> None:
        start = 0 if task.has_jobs else 1
        terminal.table(("JOB", *header)[start:], [row[start:] for row in rows], "  ")

    terminal.say(f"{task.name}: {each.health}")
    for sentence in filter(None, [*each.all_problems.values(), each.activity, each.advice]):
        terminal.say(f"  {sentence}")
    terminal.say()
    lines = {
        "Triggers": words.triggers(task),
        "Last run": ago(state.last_run) + (f", {state.last_status} ({state.last_reason})" if state.runs else ""),
        "Last success": ago(state.last_success),
        "Last error": state.last_error,
        "Totals": f"{state.runs} run{'s' * (state.runs != 1)}, {state.failures} failed, {state.processed} processed",
        "Open pass": _how_far(each.outlook, counts.failed),
        "Code": task.version,
    }
    for label, value in lines.items():
        if value:
            terminal.say(f"  {label:<13} {value}")
    jobs = _jobs(terminal, each) if isinstance(each, JobsReport) else [_summary(each)]  # A plain task lists itself.
    if runs:
        terminal.heading("Recent runs (idle ones are only counted)")
        rows = []
        for run in runs:
            result, took = f"{run.status} ({run.reason})", words.span(run.duration)
            rows.append((run.task, ago(run.started), run.trigger, result, took, run.processed, run.error))
        by_job(("STARTED", "TRIGGER", "RESULT", "TOOK", "PROCESSED", "ERROR"), rows)
    if runs and runs[0].output:
        terminal.heading("Last output")
        for line in runs[0].output.splitlines()[-_LINES_SHOWN:]:
            terminal.say(f"  {line}")
    if items:
        terminal.heading(f"Failed items ({len(items)} of {entries.count()})")
        listed = [
            (it.task, it.key, it.attempts, ago(it.retry_at) if it.retry_at else "quarantined", it.error) for it in items
        ]
        by_job(("KEY", "ATTEMPTS", "RETRY", "ERROR"), listed)
    return _summary(each) | {
        "activity": each.activity,
        "advice": each.advice,
        "jobs": jobs,
        "recent_runs": [{"name": run.task, "started": iso(run.started), **_fields(run, _RUN_FIELDS)} for run in runs],
        "failed_items": [
            {"name": item.task, "quarantined": item.retry_at is None, "retry_at": iso(item.retry_at)}
            | _fields(item, _ITEM_FIELDS)
            for item in items
        ],
    }


def _jobs(terminal: Terminal, each: JobsReport) -> list[dict[str, Any]]:
    known = each.census
    worst = each.jobs(known[: _JOBS_IN_JSON if terminal.as_json else _JOBS_SHOWN])
    if worst:
        terminal.heading(f"Jobs, worst first ({len(worst)} of {len(known)})")
        _table(terminal, "JOB", worst, "  ")
    notes = [f"  {job.task.name}: {job.why}" for job in worst if job.problems]
    notes += [f"  {job.task.name}: {_how_far(job.outlook)}" for job in worst if job.outlook]
    for line in ["", *notes] if notes else []:
        terminal.say(line)
    return [_summary(job) for job in worst]


def _fields(row: object, names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names.split()}
