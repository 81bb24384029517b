"""Stores each job's health, so that a task with thousands of jobs is summed up without reading them all.

rules/health.py decides, and nothing here does. A stored verdict is current for as long as nothing has been written
to the job, its task's options are the same, and its time has not run out. Readers judge the other jobs themselves,
and the watchdog stores those again.
"""

import math
from collections.abc import Callable
from typing import Any

from maintenance import text
from maintenance.models import TaskState
from maintenance.rules import health, setbacks
from maintenance.rules.health import HealthContext
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import clock, database, jobs

_PAGE = 200


def columns(job: Task, state: State) -> dict[str, Any]:
    """The values to store for a job that no run holds."""
    verdict = health.judge(job, state, HealthContext(last_turn_at=state.now))
    judge_at = health.judge_again_at(job, state)
    return {
        "health": verdict.health.value,
        "problems": " ".join(verdict.problems),
        "setback": str(setbacks.of(job, state) or ""),
        "pass_open": state.progress.open,
        "items_quarantined": state.quarantined,
        "judge_at": None if math.isinf(judge_at) else judge_at,
        "judged_options": _options(job),
        "judged_revision": state.revision + state.control_revision,
    }


def is_current(task: Task, now: float) -> jobs.Condition:
    """Picks the task's jobs whose stored verdict still holds. A claim raises the revision, so no running job's does."""
    sql = (
        "(s.judged_revision = s.revision + c.revision + p.revision AND s.judged_options = %s"
        " AND (s.judge_at IS NULL OR s.judge_at > %s))"
    )
    return jobs.Condition(sql, [_options(task), now])


def renew(task: Task, between_pages: Callable[[], object] = bool) -> None:
    """Judge the task's jobs whose verdicts have expired, and store the answers."""
    expired = ~is_current(task, clock.now()) & ~jobs.CLAIMED
    names = jobs.names(jobs.of_task(task.name) & expired)
    for start in range(0, len(names), _PAGE):
        between_pages()
        states = [each for each in jobs.read_named(names[start : start + _PAGE]).values() if each.lease_until is None]
        with database.unless_busy():
            _store({(each.name, each.revision): columns(task.as_job(each.id), each) for each in states})


def _store(verdicts: dict[tuple[str, int], dict[str, Any]]) -> None:
    """The revision is not raised, and a job that a run has claimed meanwhile is left alone, so no run is disturbed."""
    if verdicts:
        assignments = ", ".join(f"{column} = %s" for column in next(iter(verdicts.values())))
        sql = f"UPDATE {TaskState._meta.db_table} SET {assignments} WHERE name = %s AND revision = %s"
        with database.writing(), database.connection().cursor() as cursor:
            cursor.executemany(sql, [[*values.values(), *row] for row, values in sorted(verdicts.items())])


def _options(task: Task) -> str:
    return text.digest(health.options_judged(task))[:16]
