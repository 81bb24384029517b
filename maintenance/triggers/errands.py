"""What a web process does off the request: refresh its hints, and run or queue a task."""

from django.db import Error

from maintenance import conf, process, text
from maintenance.declare import registry
from maintenance.declare.registry import Task
from maintenance.engine import runner
from maintenance.engine.knock import Knock, Trigger
from maintenance.engine.pace import Pace
from maintenance.process import log
from maintenance.rules import due
from maintenance.rules.options import WATCHDOG
from maintenance.rules.result import Reason
from maintenance.store import clock, controls, database, states
from maintenance.triggers import cluster, hints
from maintenance.triggers.hints import Hint
from maintenance.watch import report, staleness

_troubles: process.PerProcess[set[str]] = process.PerProcess(set)


def look() -> dict[str, Hint]:
    """Fresh hints for all tasks, from one query."""
    tasks = registry.tasks()
    try:
        known = states.read_all(create=tasks)
        staleness.check_self()
    except BaseException as error:
        _complain("", error)
        return dict.fromkeys(tasks, hints.asleep(clock.now()))
    _troubles.get().discard("")
    return {name: hints.of(task, known[name]) for name, task in tasks.items()}


def knock(task: Task, hint: Hint, pace: Pace, *, won: bool) -> Hint:
    """Run the task here, or queue it. Returns the new hint for it."""
    try:
        hint = _knock(task, hint, pace, won)
    except BaseException as error:
        _complain(task.name, error)
        return hints.asleep(clock.now())
    _troubles.get().discard(task.name)
    return hint


def _knock(task: Task, hint: Hint, pace: Pace, won: bool) -> Hint:
    if report.needs_worker(task) or conf.mode() == "queue":
        state = runner.localise(task, runner.reap(task, states.read(task.name)))
        if not due.may_start(task, state, won=won):
            return hints.of(task, state)
        if not due.may_start(task, state) or (won and due.only_retries(task, state)):
            controls.record_win(state)
        # With no cluster, the watchdog stays here: someone has to say that the cluster has stopped.
        if cluster.offer(task, state) or task.name != WATCHDOG:
            return hints.asleep(clock.now())
    result, after = runner.attempt(task, Knock(trigger=Trigger.REQUEST, won=won, budget=task.budget, pace=pace))
    if after is None or result.reason is Reason.LOCKED:
        return hints.held(clock.now(), hint)
    if result.reason is Reason.BUDGET:
        cluster.offer(task, after)
    if won and result.reason is Reason.NOT_DUE:
        return hints.beaten(clock.now(), hint, hints.of(task, after))
    return hints.of(task, after)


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
