"""`maintenance run`, which runs tasks in this process or hands them to the queue."""

import math
import shlex
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from tqdm import tqdm

from maintenance import compat, operations, queues, runner
from maintenance.batch.preview import items_left
from maintenance.declare import registry
from maintenance.declare.batch import defines
from maintenance.jobs import names
from maintenance.jobs.approving import approve_in_advance
from maintenance.management import approving, backfills
from maintenance.management.dry_run import dry_run
from maintenance.management.terminal import Exit, Terminal, chosen, usage
from maintenance.rules import admission, commands, labels, values, words
from maintenance.rules.admission import RunMode, Trigger, Wait
from maintenance.rules.job_id import JobId
from maintenance.rules.options import WATCHDOG, Task
from maintenance.rules.result import Reason, Result, Status, continued
from maintenance.run.parameters import CommandLine
from maintenance.run.request import RunRequest
from maintenance.store import controls, copies, jobs, stopped_backfills
from maintenance.triggers import cluster

_SECONDS_BETWEEN_THROTTLE_WARNINGS = 30.0


def run(terminal: Terminal, options: dict[str, Any]) -> Exit:
    named, only_due, dry, params = bool(options["names"]), options["due"], options["dry_run"], _params(options)
    budget = None if options["budget"] is None else values.seconds(options["budget"])  # call_command() skips argparse
    if options["queue"] and budget is not None and not dry:
        raise usage("--budget does not apply with --queue: the queue's own timeout limits each run.")
    find = names.get if dry else names.find if only_due else partial(names.to_run, params=params)
    mode = RunMode.IF_DUE if only_due else RunMode.FORCED if named else RunMode.FORCED_UNLESS_PAUSED
    if options["queue"] and named and not dry:
        _require_queue(chosen(options, "--all or --due", names.get))  # Check this before `find` stores a job.
    tasks = chosen(options, "--all or --due", find)
    copy = copies.current() if dry else copies.announce()
    asked = _tasks_to_run(tasks, mode, reap=not (dry or copy))
    held = {task.name for task, mode in asked if copy and _is_held(task, mode, copy)}
    # `run --due` in a crontab stays quiet on a copy, or cron would send this warning every minute.
    if copy and held and (terminal.chatty or not only_due):
        terminal.warn(words.why_copy(copy.differences))
    if not options["yes"]:
        asked = [(task, backfills.without_repeating(terminal, task, mode, dry=dry)) for task, mode in asked]
    if dry:
        return dry_run(terminal, asked, params, held, yes=options["yes"])
    if options["queue"]:
        asked = [(task, mode) for task, mode in asked if task.name not in held]
        return _queue(terminal, asked, named=named, approves=options["yes"])

    results: dict[str, Result] = {}
    try:
        with _terminate_as_interrupt():
            for task, mode in asked:
                request = RunRequest(Trigger.COMMAND, mode, budget, repeats=options["yes"], approves=options["yes"])
                _run_and_ask(terminal, task, request, results)
    except KeyboardInterrupt:
        terminal.warn("Interrupted. The lock is free, and work on a list of items will continue where it stopped.")
        return Exit.INTERRUPTED
    finally:
        terminal.data([{"name": name, **asdict(result)} for name, result in results.items()])
    if any(result.status is Status.FAILED or result.reason is Reason.NEEDS_APPROVAL for result in results.values()):
        return Exit.FAILED
    # With --due, a task that another process is already running is no reason for an error status.
    locked = not only_due and any(result.reason is Reason.LOCKED for result in results.values())
    return Exit.LOCKED if locked else Exit.FINE


def _is_held(task: Task, mode: RunMode, copy: copies.Copy) -> bool:
    return mode is not RunMode.FORCED and task.name != WATCHDOG and (mode.forced or copy.holds(task))


def _params(options: dict[str, Any]) -> CommandLine | None:
    """Collect the --param options. A name that is given more than once has several values."""
    if bare := next((name for name in options["names"] if "=" in JobId.parse(name).task), None):
        raise usage(f"{bare!r} is not a task's name. To pass a value, write --param {shlex.quote(bare)}.")
    found = CommandLine()
    for pair in options.get("param") or ():
        key, equals, value = pair.partition("=")
        if not (equals and key.strip()):
            raise usage(f"--param {pair!r} must be like --param key=value.")
        found.setdefault(key.strip(), []).append(value)
    if found and (options["due"] or options["all"]):
        raise usage("--param is for a task that you name, so it does not go with --all or --due.")
    return found or None


def _tasks_to_run(tasks: list[Task], mode: RunMode, *, reap: bool) -> list[tuple[Task, RunMode]]:
    """`--all` forces neither a task with a form nor a backfill that has finished. They run if they are due."""
    if mode is RunMode.FORCED:
        return [(task, mode) for task in tasks]
    known = jobs.read_all(create=[task.task_name for task in tasks])
    found: list[tuple[Task, RunMode]] = []
    for task in tasks:
        state = known.get(task.name) or jobs.read(task.name)
        if mode.forced and not (task.form or (task.once and state.finished_at)):
            found.append((task, mode))
        elif not (mode.forced and admission.is_off(task, state)):
            due = admission.decide(task, runner.reap(task, state) if reap else state).starts
            found += [(task, RunMode.IF_DUE)] * due
    return found


def _run_and_ask(terminal: Terminal, task: Task, request: RunRequest, results: dict[str, Result]) -> None:
    """Run the task, and then again each of its passes that was held and that the person approves."""
    waiting = [task]
    while waiting:
        ran = [name for job in waiting for name in _run_one(terminal, job, request, results)]
        held = [name for name in ran if results[name].reason is Reason.NEEDS_APPROVAL]
        waiting = [task.as_job(state.id) for state in approving.ask(terminal, task, held)] if held else []
        if not held and any(results[name].reason is Reason.EXPECTATION for name in ran):
            approving.say_how_to_go_on(terminal, task, operations.waiting_for_approval(task))


def _run_one(terminal: Terminal, task: Task, request: RunRequest, results: dict[str, Result]) -> list[str]:
    """Add the result of the task, or of each of its jobs, to `results`. Return their names."""
    own_results: dict[str, Result] = {}
    last_warnings: dict[str, tuple[str, float]] = {}

    def warn_of_throttle(name: str, why: str) -> None:
        last_reason, warned_at = last_warnings.get(name, ("", -math.inf))
        # A reason may quote a figure that keeps changing, so a new reason alone is not enough for another warning.
        if why != last_reason and time.monotonic() - warned_at >= _SECONDS_BETWEEN_THROTTLE_WARNINGS:
            last_warnings[name] = why, time.monotonic()
            terminal.warn(f"{name}: waiting, because it is held back to limit load. {why}")

    try:
        with _progress(terminal, task) as advance:
            on_held = warn_of_throttle if request.mode.forced else None
            request = replace(request, on_progress=advance, on_result=own_results.__setitem__, on_held=on_held)
            operations.run_here(task, request)
    finally:
        for name, result in own_results.items():
            # The claim is also refused if a pause arrives just before it.
            paused = (
                result.reason is Reason.LOCKED
                and request.mode is RunMode.FORCED_UNLESS_PAUSED
                and jobs.read(name).paused
            )
            if not (task.has_jobs and result.reason is Reason.NOT_DUE):
                results[name] = continued(results.get(name), runner.skipped(Wait.PAUSED) if paused else result)
                _summarise(terminal, name, results[name], not request.mode.forced)
    return [name for name in own_results if name in results]


def _summarise(terminal: Terminal, name: str, result: Result, only_due: bool) -> None:
    line = f"{name}: {labels.ending(result.status, result.reason, result.items_failed)}"
    if result.status is not Status.SKIPPED or result.processed:
        line += f", {result.processed} processed"
    if result.status is Status.FAILED:
        terminal.warn(f"{line}. {result.error}")
    elif result.reason is Reason.LOCKED and not only_due:
        why = "It is running elsewhere, or the database was too busy"
        terminal.warn(f"{line}. {why}. To see which, {commands.step('status', name)}.")
    elif terminal.chatty:
        terminal.say(line)


def _require_queue(tasks: list[Task]) -> None:
    for task in tasks:
        if why := queues.get().why_unusable(task.cluster):
            raise usage(f"{task.name} cannot be queued: {why}")


def _queue(terminal: Terminal, asked: list[tuple[Task, RunMode]], *, named: bool, approves: bool) -> Exit:
    _require_queue([task for task, _ in asked])
    rows = []
    for task, mode in asked:
        if not named and admission.is_off(task, jobs.read(task.name)):
            continue
        if approves:
            approve_in_advance(task)
        if mode.forced:
            stopped_backfills.restart(task.name)
            controls.force(task.name)
        queued = cluster.offer(registry.get(task.task_name), jobs.read(task.task_name))  # One message serves all jobs.
        rows.append({"name": task.name, "queued": queued})
        if not queued:
            waits = f"the request is stored, and waits for a worker of {task.cluster!r}"
            start = queues.get().start_command(task.cluster)
            terminal.warn(f"{task.name}: {waits}. If none is running, start the workers with {start}.")
        elif terminal.chatty:
            terminal.say(f"{task.name}: queued")
    terminal.data(rows)
    return Exit.FINE


@contextmanager
def _progress(terminal: Terminal, task: Task) -> Iterator[Callable[[int], object] | None]:
    if not (terminal.interactive and task.is_batch):
        yield None
        return
    total = None
    with suppress(Exception):  # If counting fails, the run itself will report the error.
        # Counting enters around_run(), which may have side effects that a progress bar does not justify.
        if not (task.has_jobs or defines(task.body, "around_run")):
            total = items_left(task, jobs.read(task.name))
    with tqdm(total=total, desc=task.name, unit=" items", leave=False, file=compat.raw_stream(terminal.stdout)) as bar:
        yield bar.update


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """Let SIGTERM end the run as Ctrl-C does, so that it is recorded and the lock is freed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
