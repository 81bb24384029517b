"""What a web process does off the request: refresh its cached schedule, and run or queue a task."""

from collections.abc import Collection

from django.db import Error

from maintenance import conf, process, runner, text
from maintenance.declare import registry
from maintenance.jobs import rounds
from maintenance.process import log
from maintenance.rules import admission
from maintenance.rules.admission import RunMode, Trigger
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.result import Reason
from maintenance.run.endings import Attempt
from maintenance.run.pace import Pace
from maintenance.run.request import RunRequest
from maintenance.store import clock, controls, copies, database, jobs, process_waits
from maintenance.triggers import cluster
from maintenance.watch import report, staleness
from maintenance.web import schedule
from maintenance.web.schedule import CachedSchedule

_WATCHDOG_WAITS = 120.0
_logged: process.PerProcess[set[str]] = process.PerProcess(set)


def refresh_schedule(waiting_for_thread: Collection[str]) -> dict[str, CachedSchedule]:
    """Read the schedule of every task in one query, and record which due tasks this process has no thread for."""
    tasks = registry.tasks()
    try:
        copy = copies.check()
        known = jobs.read_all(create=tasks)
        held = {name for name, task in tasks.items() if copy and copy.holds(task)}
        for name in tasks.keys() & waiting_for_thread:
            if admission.decide(tasks[name], known[name]).starts:
                with database.unless_busy():
                    process_waits.begin(known[name])
        staleness.check_self()
        cluster.request_sweeps()
    except BaseException as error:
        _log_once("", error)
        return dict.fromkeys(tasks, schedule.until_refresh(clock.now()))
    _logged.get().discard("")
    return {name: schedule.NEVER if name in held else schedule.of(task, known[name]) for name, task in tasks.items()}


def run_or_queue(task: Task, cached: CachedSchedule, pace: Pace, mode: RunMode) -> CachedSchedule:
    """Run the task in this process, or queue it for a worker. Returns what to cache for it from now on."""
    try:
        updated = _leave_to_worker(task, mode) if report.needs_worker(task) or conf.mode() == "queue" else None
        if updated is None:
            done = rounds.attempt(task, RunRequest(Trigger.REQUEST, mode, budget=task.budget, pace=pace))
            updated = _after_attempt(task, cached, mode, done)
    except BaseException as error:
        _log_once(task.name, error)
        return schedule.until_refresh(clock.now())
    _logged.get().discard(task.name)
    return updated


def _leave_to_worker(task: Task, mode: RunMode) -> CachedSchedule | None:
    """Queue the task if it may start. Returns what to cache, or None if it must run in this process after all."""
    if copies.holds(task):
        return schedule.NEVER
    state = runner.reap(task, jobs.read(task.name))
    if not admission.decide(task, state, mode).starts:
        return schedule.of(task, state)
    if mode is RunMode.WON and (not admission.decide(task, state).starts or admission.only_retries(task, state)):
        controls.record_win(state)
    # The watchdog stays here if no worker has run it: someone has to say that the cluster is stopped or stuck.
    neglected = task.name == WATCHDOG and state.now - admission.due_at(task, state) > _WATCHDOG_WAITS
    if not neglected and (cluster.offer(task, state) or task.name != WATCHDOG):
        return schedule.until_refresh(clock.now())
    return None


def _after_attempt(task: Task, cached: CachedSchedule, mode: RunMode, done: Attempt) -> CachedSchedule:
    """Offer any unfinished work to a worker, and return what to cache."""
    result, after = done
    if result.reason is Reason.COPY:
        return schedule.NEVER
    if after is None or result.reason is Reason.LOCKED:
        return cached.after_locked(clock.now())
    if result.reason is Reason.BUDGET:
        cluster.offer(task, after)
    if mode is RunMode.WON and result.reason is Reason.NOT_DUE:
        return cached.after_beaten(clock.now(), schedule.of(task, after))
    return schedule.of(task, after)


def _log_once(subject: str, error: BaseException) -> None:
    """Warn once until the subject works again. A site that has yet to run `migrate` gets only a debug line."""
    if subject in _logged.get():
        return
    _logged.get().add(subject)
    try:
        waiting = isinstance(error, Error) and not database.in_transaction() and not database.is_migrated()
    except Error:
        waiting = False
    write = log.debug if waiting else log.warning
    write("%s cannot run for now: %s", subject or "Maintenance", text.describe(error))
