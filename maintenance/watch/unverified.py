"""Notices new code that has had a day's chances to run, and has still not had a good run."""

from typing import NamedTuple

from maintenance.rules import admission, window
from maintenance.rules.options import WATCHDOG
from maintenance.store import key_values
from maintenance.store.key_values import Kind
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.task_report import TaskReport

UNVERIFIED = "unverified"
_VERIFY_WITHIN = 86400.0


class FirstChance(NamedTuple):
    """When a version of a task's code could first have run."""

    version: str
    at: float


def read() -> dict[str, FirstChance]:
    stored = key_values.get(Kind.FIRST_CHANCES)
    return {name: FirstChance(*chance) for name, chance in stored.value.items()} if stored else {}


def awaits_good_run(report: TaskReport) -> bool:
    task, state = report.task, report.state
    history = state.tallies.versions.get(task.version, {})
    never_wanted = state.last_reason == "condition" and "first_run" not in history
    no_jobs = isinstance(report, JobsReport) and (task.form or not report.census.present)
    return not (history.get("passed") or task.name == WATCHDOG or never_wanted or no_jobs or report.done)


def first_chance(report: TaskReport, known: FirstChance | None, now: float, *, traffic: bool) -> FirstChance | None:
    """Return None if the task's code has had a good run, or has had no chance yet."""
    task, state = report.task, report.state
    if not awaits_good_run(report):
        return None
    if known and known.version == task.version:
        return known
    if first_run := state.tallies.versions.get(task.version, {}).get("first_run"):
        return FirstChance(task.version, first_run)
    wanted = (task.probability and traffic) or admission.due_at(task, state) <= now
    closed = task.window and window.next_open(task.window, task.timezone, now) > now
    return FirstChance(task.version, now) if wanted and not closed and not admission.is_off(task, state) else None


def is_late(report: TaskReport, chance: FirstChance | None, now: float) -> bool:
    return chance is not None and now - max(chance.at, report.state.pause_changed_at) > _VERIFY_WITHIN
