"""The verbs that only read: `status`, `check`, `verify` and `simulate`."""

from dataclasses import asdict
from functools import partial
from random import Random
from typing import Any

from maintenance import conf
from maintenance.declare import registry
from maintenance.management.terminal import Exit, Terminal, iso
from maintenance.rules import health, words
from maintenance.rules.options import WATCHDOG
from maintenance.rules.simulate import forecast
from maintenance.store import history, ledger
from maintenance.watch import report
from maintenance.watch.report import TaskReport

_RUNS_SHOWN = 10
_ITEMS_SHOWN = 50
_LINES_SHOWN = 20
_RUN_FIELDS = "trigger status reason duration processed items_failed counters error output host pid release code"
_ITEM_FIELDS = "key attempts error payload"


def status(terminal: Terminal, options: dict[str, Any]) -> Exit:
    task = registry.get(options["name"]) if options["name"] else None
    snapshot = report.build()
    if task:
        terminal.data([_one_task(terminal, snapshot.tasks[task.name])])
        return Exit.FINE
    terminal.data([_summary(each) for each in snapshot.tasks.values()])
    header = ("TASK", "HEALTH", "LAST RUN", "RESULT", "LAST SUCCESS", "RUNS", "FAILURES", "PROCESSED")
    rows = []
    for name, each in snapshot.tasks.items():
        state = each.state
        result = "running" if state.running else state.last_status or "-"
        last_run, last_success = (words.relative(at, snapshot.now) for at in (state.last_run, state.last_success))
        rows.append((name, each.health, last_run, result, last_success, state.runs, state.failures, state.processed))
    terminal.table(header, rows)
    notes = [problem.why for problem in snapshot.site_problems]
    notes += [f"{name}: {each.why}" for name, each in snapshot.tasks.items() if each.unwell or each.no_worker]
    if list(snapshot.tasks) == [WATCHDOG]:
        notes.append("This site declares no task. Tasks go in the maintenance_tasks.py of an app in INSTALLED_APPS.")
    for line in ["", *notes] if notes else []:
        terminal.say(line)
    return Exit.FINE


def check(terminal: Terminal, options: dict[str, Any]) -> Exit:
    snapshot = report.build(probe=True, create=True)
    found = [{"name": "", "health": problem.kind, "why": problem.why} for problem in snapshot.site_problems]
    found += [{"name": name, "health": it.health, "why": it.why} for name, it in snapshot.tasks.items() if it.unwell]
    terminal.data(found)
    for problem in found:
        terminal.say(f"{problem['name'] or 'site'}: {problem['health']}. {problem['why']}")
    return Exit.FAILED if found else Exit.FINE


def verify(terminal: Terminal, options: dict[str, Any]) -> Exit:
    rows = []
    for name, each in report.build().tasks.items():
        verdict = health.verdict(each.task, each.state)
        why = {"passed": "", "pending": f"It has not finished with this code yet. {each.activity}"}.get(verdict)
        if why is None:
            cause = "" if each.state.last_status == "failed" else "A tenth or more of its items failed. "
            why = cause + each.state.last_error
        rows.append({"name": name, "verdict": verdict, "why": why, "has_expect": each.task.expect is not None})
    terminal.data(rows)
    terminal.table(("TASK", "VERDICT", "WHY"), [(row["name"], row["verdict"], row["why"]) for row in rows])
    if bare := [str(row["name"]) for row in rows if not row["has_expect"] and row["name"] != WATCHDOG]:
        terminal.heading(f"These have no expect, so they pass even if they produce nothing: {', '.join(bare)}")
    return Exit.FAILED if any(row["verdict"] == "failed" for row in rows) else Exit.FINE


def simulate(terminal: Terminal, options: dict[str, Any]) -> Exit:
    snapshot, data, rows = report.build(), [], []
    live = {cluster.name for cluster in snapshot.clusters if cluster.live}
    for name, each in snapshot.tasks.items():
        hours = each.state.tallies.hours.values()
        runs = sum(hour[0] for hour in hours)
        duration = sum(hour[3] for hour in hours) / runs if runs else each.state.last_duration
        rps = 0.0 if each.no_worker or conf.get().MODE == "off" else options["rps"]
        seen = forecast(each.task, rps, duration, snapshot.now, Random(0), cluster=each.task.cluster in live)
        data.append({"name": name, "duration": duration, **asdict(seen)})
        gaps = (words.span(gap) if gap else "-" for gap in (seen.usual_gap, seen.p99_gap))
        measured = words.span(duration) if each.state.runs else "never run"
        rows.append((name, f"{seen.runs_per_day:,.1f}", *gaps, f"{seen.share_running:.2%}", measured))
    terminal.data(data)
    terminal.table(("TASK", "RUNS A DAY", "USUAL GAP", "99% GAP", "TIME RUNNING", "DURATION"), rows)
    if any(each.task.cluster not in live for each in snapshot.tasks.values()):
        terminal.heading("With no live cluster, due work waits for a request, and heavy tasks do not run.")
    if conf.get().MODE == "off":
        terminal.heading('MODE is "off", so no request runs a task.')
    return Exit.FINE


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
    }


def _one_task(terminal: Terminal, each: TaskReport) -> dict[str, Any]:
    task, state = each.task, each.state
    runs = list(history.runs().filter(task=task.name).order_by("-id")[:_RUNS_SHOWN])
    entries = ledger.entries(task.name)
    items = list(entries.order_by("id")[:_ITEMS_SHOWN])
    ago, counts = partial(words.relative, now=state.now), state.progress.counts

    terminal.say(f"{task.name}: {each.health}")
    for sentence in filter(None, [*each.problems.values(), each.activity, each.advice]):
        terminal.say(f"  {sentence}")
    terminal.say()
    lines = {
        "Triggers": words.triggers(task),
        "Last run": ago(state.last_run) + (f", {state.last_status} ({state.last_reason})" if state.runs else ""),
        "Last success": ago(state.last_success),
        "Last error": state.last_error,
        "Totals": f"{state.runs} run{'s' * (state.runs != 1)}, {state.failures} failed, {state.processed} processed",
        "Open pass": f"{counts.done} done, {counts.failed} failed" if state.progress.open else "",
        "Code": task.version,
    }
    for label, value in lines.items():
        if value:
            terminal.say(f"  {label:<13} {value}")
    if runs:
        terminal.heading("Recent runs (idle ones are only counted)")
        rows = []
        for run in runs:
            result, took = f"{run.status} ({run.reason})", words.span(run.duration)
            rows.append((ago(run.started), run.trigger, result, took, run.processed, run.error))
        terminal.table(("STARTED", "TRIGGER", "RESULT", "TOOK", "PROCESSED", "ERROR"), rows, "  ")
    if runs and runs[0].output:
        terminal.heading("Last output")
        for line in runs[0].output.splitlines()[-_LINES_SHOWN:]:
            terminal.say(f"  {line}")
    if items:
        terminal.heading(f"Failed items ({len(items)} of {entries.count()})")
        listed = [(it.key, it.attempts, ago(it.retry_at) if it.retry_at else "quarantined", it.error) for it in items]
        terminal.table(("KEY", "ATTEMPTS", "RETRY", "ERROR"), listed, "  ")
    return _summary(each) | {
        "activity": each.activity,
        "advice": each.advice,
        "recent_runs": [{"started": iso(run.started), **_fields(run, _RUN_FIELDS)} for run in runs],
        "failed_items": [
            {"quarantined": item.retry_at is None, "retry_at": iso(item.retry_at), **_fields(item, _ITEM_FIELDS)}
            for item in items
        ],
    }


def _fields(row: object, names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names.split()}
