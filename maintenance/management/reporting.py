"""The verbs that only read: `check`, `verify` and `simulate`."""

from dataclasses import asdict
from random import Random
from typing import Any

from maintenance import conf
from maintenance.management.terminal import Exit, Terminal
from maintenance.rules import health, labels, words
from maintenance.rules.options import WATCHDOG
from maintenance.rules.simulate import forecast
from maintenance.store import jobs
from maintenance.watch import report
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.report import TaskReport


def check(terminal: Terminal, options: dict[str, Any]) -> Exit:
    snapshot = report.build(probe=True, create=True)
    found = [{"name": "", "health": problem.kind, "why": problem.why} for problem in snapshot.site_problems]
    for name, each in snapshot.tasks.items():
        found += [{"name": name, "health": problem, "why": why} for problem, why in each.site_faults.items()][:1]
    terminal.data(found)
    for problem in found:
        terminal.say(f"{labels.alert_title(problem['name'], problem['health'])}. {problem['why']}")
    return Exit.FAILED if found else Exit.FINE


def verify(terminal: Terminal, options: dict[str, Any]) -> Exit:
    rows = []
    for name, each in report.build().tasks.items():
        verdict, why = _verdict(each)
        rows.append({"name": name, "verdict": verdict, "why": why, "has_expect": each.task.expect is not None})
    terminal.data(rows)
    terminal.say("Has each task had a good run with its present code? This is separate from its health.")
    terminal.say()
    terminal.table(("TASK", "VERDICT", "WHY"), [(row["name"], row["verdict"], row["why"]) for row in rows])
    passed = [row for row in rows if row["verdict"] == "passed" and row["name"] != WATCHDOG]
    if bare := [str(row["name"]) for row in passed if not row["has_expect"]]:
        note = "These passed by running without an error. They have no `expect` option to check how much they did"
        terminal.heading(f"{note}: {', '.join(bare)}")
    return Exit.FAILED if any(row["verdict"] == "failed" for row in rows) else Exit.FINE


def _verdict(each: TaskReport) -> tuple[str, str]:
    """A task with jobs has failed if any job has. Otherwise one job's good run shows that the code works."""
    task, states = each.task, [each.state]
    if task.has_jobs:
        own = jobs.read_named([task.name]).values()
        states = [state for state in jobs.read_jobs(task.name) if not state.left_at]
        states += [state for state in own if health.code_verdict(task, state) == "failed"]  # for_each has raised.
    verdicts = [health.code_verdict(task, state) for state in states]
    if failed := [state for state, verdict in zip(states, verdicts, strict=True) if verdict == "failed"]:
        which = f"{len(failed)} of {len(states)} failed. {failed[0].name}: " if failed[0].id.is_job else ""
        cause = "" if failed[0].last_status == "failed" else "At least 10% of its items failed, which is too many. "
        return "failed", which + cause + failed[0].last_error
    if waiting := next((state for state in states if state.waits_for_approval), None):
        return "failed", f"{waiting.name} waits for approval. {health.needs_approval(task, waiting)}"
    if "passed" in verdicts:
        return "passed", ""
    if each.done:
        return "passed", "It is done, so it need not run with this code."
    if any(state.retry_at is not None or state.quarantined for state in states):
        return "pending", f"It has failed items, which must first succeed or be dismissed. {each.activity}"
    return "pending", f"It has not completed a run with its present code. {each.activity}"


def simulate(terminal: Terminal, options: dict[str, Any]) -> Exit:
    snapshot, data, rows = report.build(), [], []
    live = {cluster.name for cluster in snapshot.clusters if cluster.live}
    for name, each in snapshot.tasks.items():
        hours = each.state.tallies.hours.values()
        runs = sum(hour[0] for hour in hours)
        duration = sum(hour[3] for hour in hours) / runs if runs else each.state.last_duration
        duration = each.census.sums.seconds if isinstance(each, JobsReport) else duration  # One round of all jobs.
        rps = 0.0 if each.no_worker or conf.get().MODE == "off" else options["rps"]
        seen = forecast(each.task, rps, duration, snapshot.now, Random(0), cluster=each.task.cluster in live)
        data.append({"name": name, "duration": duration, **asdict(seen)})
        gaps = (words.span(gap) if gap else "-" for gap in (seen.usual_gap, seen.p99_gap))
        measured = words.span(duration) if each.state.runs else "never run"
        often = ("done" if each.done else "once") if each.task.once else f"{seen.runs_per_day:,.1f}"
        rows.append((name, often, *gaps, f"{seen.share_running:.2%}", measured))
    terminal.data(data)
    terminal.table(("TASK", "RUNS A DAY", "USUAL GAP", "99% GAP", "TIME RUNNING", "DURATION"), rows)
    if any(each.task.cluster not in live for each in snapshot.tasks.values()):
        terminal.heading("No queue worker is running, so due work waits for a visit, and heavy tasks do not run.")
    if conf.get().MODE == "off":
        terminal.heading('Visits to the site start no tasks, because the setting MODE is "off".')
    return Exit.FINE
