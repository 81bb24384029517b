"""What a web process does off the request: refresh its hints, and run or queue a task."""

from django.db import Error

from maintenance import conf, process, runner, text
from maintenance.declare import registry
from maintenance.declare.registry import Task
from maintenance.process import log
from maintenance.rules import admission
from maintenance.rules.options import WATCHDOG
from maintenance.rules.result import Reason
from maintenance.run.pace import Pace
from maintenance.run.request import RunRequest, Trigger
from maintenance.store import clock, controls, database, jobs
from maintenance.triggers import cluster
from maintenance.watch import report, staleness
from maintenance.web import schedule
from maintenance.web.schedule import CachedSchedule

_troubles: process.PerProcess[set[str]] = process.PerProcess(set)


def look() -> dict[str, CachedSchedule]:
    """Fresh hints for all tasks, from one query."""
    tasks = registry.tasks()
    try:
        known = jobs.read_all(create=tasks)
        staleness.check_self()
    except BaseException as error:
        _complain("", error)
        return dict.fromkeys(tasks, schedule.asleep(clock.now()))
    _troubles.get().discard("")
    return {name: schedule.of(task, known[name]) for name, task in tasks.items()}


def knock(task: Task, hint: CachedSchedule, pace: Pace, *, won: bool) -> CachedSchedule:
    """Run the task here, or queue it. Returns the new hint for it."""
    try:
        hint = _knock(task, hint, pace, won)
    except BaseException as error:
        _complain(task.name, error)
        return schedule.asleep(clock.now())
    _troubles.get().discard(task.name)
    return hint


def _knock(task: Task, hint: CachedSchedule, pace: Pace, won: bool) -> CachedSchedule:
    if report.needs_worker(task) or conf.mode() == "queue":
        state = runner.localise(task, runner.reap(task, jobs.read(task.name)))
        if not admission.may_start(task, state, won=won):
            return schedule.of(task, state)
        if not admission.may_start(task, state) or (won and admission.only_retries(task, state)):
            controls.record_win(state)
        # With no cluster, the watchdog stays here: someone has to say that the cluster has stopped.
        if cluster.offer(task, state) or task.name != WATCHDOG:
            return schedule.asleep(clock.now())
    result, after = runner.attempt(task, RunRequest(trigger=Trigger.REQUEST, won=won, budget=task.budget, pace=pace))
    if after is None or result.reason is Reason.LOCKED:
        return schedule.held(clock.now(), hint)
    if result.reason is Reason.BUDGET:
        cluster.offer(task, after)
    if won and result.reason is Reason.NOT_DUE:
        return schedule.beaten(clock.now(), hint, schedule.of(task, after))
    return schedule.of(task, after)


def _complain(subject: str, error: BaseException) -> None:
    """Once for each spell of trouble, and not at all while the site waits for `migrate`."""
    if subject in _troubles.get():
        return
    _troubles.get().add(subject)
    try:
        waiting = isinstance(error, Error) and not database.in_transaction() and not database.is_migrated()
    except Error:
        waiting = False
    write = log.debug if waiting else log.warning
    write("%s cannot run for now: %s", subject or "Maintenance", text.describe(error))
