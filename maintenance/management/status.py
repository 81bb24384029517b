"""The verb `status`."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from maintenance.jobs import names, removed_totals
from maintenance.management.terminal import Exit, Terminal, iso, usage
from maintenance.rules import admission, commands, labels, words
from maintenance.rules.options import WATCHDOG
from maintenance.rules.setbacks import Setback
from maintenance.rules.state import State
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
    removed = [each.state for each in removed_totals.with_totals(snapshot.removed)]
    _table(terminal, "TASK", list(snapshot.tasks.values()), removed=removed)
    notes = [problem.why for problem in snapshot.site_problems]
    notes += _notes(list(snapshot.tasks.values()))
    gone = "{}: The site's code no longer has this task. If it is gone for good, {} to delete its record."
    notes += [gone.format(state.name, commands.step("forget", state.name)) for state in removed]
    if list(snapshot.tasks) == [WATCHDOG]:
        notes.append("This site declares no task. Tasks go in the maintenance_tasks.py of an app in INSTALLED_APPS.")
    for line in ["", *notes] if notes else []:
        terminal.say(line)
    return Exit.FINE


def _table(
    terminal: Terminal, first: str, reports: list[TaskReport], indent: str = "", removed: Sequence[State] = ()
) -> None:
    header = (first, "HEALTH", "LAST RUN", "RESULT", "LAST SUCCESS", "RUNS", "FAILED RUNS", "PROCESSED")
    rows = []
    listed = [(each.state, each.shown, _failed_jobs(each)) for each in reports]
    for state, shown, failed_jobs in [*listed, *((state, "removed", "") for state in removed)]:
        result, started = failed_jobs or labels.ending(state.last_status, "", state.last_items_failed), state.last_run
        if state.running:
            result, started = "Running", state.owner.started if state.owner else started
        last_run, last_success = (words.relative(at, state.now) for at in (started, state.last_success))
        totals = (state.runs, state.failures, state.processed)
        rows.append((state.name, labels.of(shown), last_run, result or "-", last_success, *totals))
    terminal.table(header, rows, indent)


def _failed_jobs(each: TaskReport) -> str:
    """The result of the job that ended last would read as that of the whole task, and hide the others' failures."""
    if not isinstance(each, JobsReport):
        return ""
    failed = each.census.count(lambda group: group.setback is Setback.LAST_RUN_FAILED)
    return f"{failed:,} of {each.census.present:,} job{'s' * (each.census.present != 1)} failed" if failed else ""


def _notes(reports: list[TaskReport]) -> list[str]:
    """What the table cannot say: what is wrong and what to do about it, and how far unfinished work has got."""
    notes = [
        f"{each.task.name}: {each.why}"
        for each in reports
        if each.troubles or each.is_unresponsive or (each.no_worker and not each.task.is_job)
    ]
    return notes + [f"{each.task.name}: {_how_far(each)}" for each in reports if each.outlook]


def _how_far(each: TaskReport, failed: int = 0) -> str:
    if (outlook := each.outlook) is None:
        return ""
    if not each.state.running:
        outlook = outlook.after_wait(admission.decide(each.task, each.state).at - each.state.now)
    done, total, seconds = outlook
    parts = [f"{done}{f' of about {total}' * (total is not None)} items done", f"{failed} failed" * bool(failed)]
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

    terminal.say(f"{task.name}: {labels.of(each.shown)}")
    ending = _failed_jobs(each) or labels.ending(state.last_status, state.last_reason, state.last_items_failed)
    answers = {
        "Health": each.is_it_well,
        "Now": [each.doing_now],
        "Next run": [each.runs_next],
        "What to do": each.what_to_do(),
    }
    facts = {
        "Schedule": [words.triggers(task)],
        "Last run": [ago(state.last_run) + (f": {ending}" if state.runs else "")],
        "Last success": [ago(state.last_success)],
        "Last error": [state.last_error],
        "Totals": [f"{state.runs} run{'s' * (state.runs != 1)}, {state.failures} failed, {state.processed} processed"],
        "Progress": [_how_far(each, counts.failed)],
        "Code version": [f"{task.code} (a hash of the task's file)" + f", release {task.release}" * bool(task.release)],
    }
    for section in (answers, facts):
        terminal.say()
        for label, values in section.items():
            for number, value in enumerate(filter(None, values)):
                terminal.say(f"  {'' if number else label:<13} {value}")
    jobs = _jobs(terminal, each) if isinstance(each, JobsReport) else [_summary(each)]  # A plain task lists itself.
    if runs:
        terminal.heading("Recent runs (those with nothing to do are not listed)")
        rows, any_protected = [], any(run.blocked for run in runs)
        for run in runs:
            started = (ago(run.started), run.started_by or labels.of(run.trigger), f"{run.host}:{run.pid}")
            result = labels.ending(run.status, run.reason, run.items_failed)
            amounts = (run.processed, run.blocked) if any_protected else (run.processed,)
            rows.append((run.task, *started, result, words.span(run.duration), *amounts, run.error))
        columns = ("PROCESSED", "PROTECTED ROWS KEPT") if any_protected else ("PROCESSED",)
        by_job(("STARTED", "STARTED BY", "HOST:PROCESS", "RESULT", "TOOK", *columns, "ERROR"), rows)
    if runs and runs[0].output:
        terminal.heading("Last output")
        for line in runs[0].output.splitlines()[-_LINES_SHOWN:]:
            terminal.say(f"  {line}")
    if items:
        terminal.heading(f"Failed items ({len(items)} of {entries.count()})")
        listed = [(it.task, it.key, it.attempts, _next_try(it.retry_at, state.now), it.error) for it in items]
        by_job(("KEY", "ATTEMPTS", "NEXT TRY", "ERROR"), listed)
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


def _next_try(retry_at: float | None, now: float) -> str:
    if retry_at is None:
        return "only when asked (quarantined)"
    return words.relative(retry_at, now) if retry_at > now else "with the next run"


def _jobs(terminal: Terminal, each: JobsReport) -> list[dict[str, Any]]:
    known = each.census
    worst = each.jobs(known[: _JOBS_IN_JSON if terminal.as_json else _JOBS_SHOWN])
    if worst:
        left = f", including {len(known) - known.present:,} no longer listed" * (len(known) > known.present)
        terminal.heading(f"Jobs, worst first ({len(worst)} of {len(known)}){left}")
        _table(terminal, "JOB", worst, "  ")
    notes = [f"  {note}" for note in _notes(worst)]
    for line in ["", *notes] if notes else []:
        terminal.say(line)
    return [_summary(job) for job in worst]


def _fields(row: object, names: str) -> dict[str, Any]:
    return {name: getattr(row, name) for name in names.split()}
