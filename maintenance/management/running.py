"""The verb `run`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any

from tqdm import tqdm

from maintenance import compat, operations, queues, runner, text
from maintenance.batch.preview import Preview, preview
from maintenance.declare.batch import defines
from maintenance.management.terminal import Exit, Terminal, chosen, usage
from maintenance.rules import admission, values
from maintenance.rules.admission import Ask, Trigger, Wait
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.run.request import RunRequest
from maintenance.store import controls, jobs
from maintenance.triggers import cluster

_OBSTACLES: dict[Wait | None, str] = {Wait.DISABLED: "disabled", Wait.PAUSED: "paused", Wait.RUNNING: "locked"}


def run(terminal: Terminal, options: dict[str, Any]) -> Exit:
    named, only_due = bool(options["names"]), options["due"]
    tasks = chosen(options, "--all or --due")
    ask = Ask.IF_DUE if only_due else Ask.FORCED if named else Ask.FORCED_UNLESS_PAUSED
    budget = None if options["budget"] is None else values.seconds(options["budget"])  # call_command() skips argparse
    if only_due:
        known = jobs.read_all(create=[task.name for task in tasks])
        if not options["dry_run"]:
            known = {task.name: runner.reap(task, known[task.name]) for task in tasks}
        tasks = [task for task in tasks if admission.decide(task, known[task.name]).starts]
    if options["dry_run"]:
        return _dry_run(terminal, tasks, ask)
    if options["queue"]:
        if budget is not None:
            raise usage("--budget does not apply with --queue: a worker's slices follow the cluster's timeout.")
        return _queue(terminal, tasks, named=named, force=not only_due)

    results = {}
    try:
        with _terminate_as_interrupt():
            for task in tasks:
                with _progress(terminal, task) as advance:
                    request = RunRequest(Trigger.COMMAND, ask, budget=budget, on_progress=advance)
                    results[task.name] = _run_one(task, request)
                _summarise(terminal, task.name, results[task.name], only_due)
    except KeyboardInterrupt:
        terminal.warn("Interrupted. The lock is free, and a batch will go on from where it stopped.")
        return Exit.INTERRUPTED
    finally:
        terminal.data([{"name": name, **asdict(result)} for name, result in results.items()])
    if any(result.status is Status.FAILED for result in results.values()):
        return Exit.FAILED
    # For a crontab line, a task that someone else is running is being taken care of.
    locked = not only_due and any(result.reason is Reason.LOCKED for result in results.values())
    return Exit.LOCKED if locked else Exit.FINE


def _run_one(task: Task, request: RunRequest) -> Result:
    result = operations.run_here(task, request)
    # The claim is also refused if a pause arrives just before it.
    if result.reason is Reason.LOCKED and request.ask is Ask.FORCED_UNLESS_PAUSED and jobs.read(task.name).paused:
        return Result(Status.SKIPPED, Reason.PAUSED)
    return result


def _summarise(terminal: Terminal, name: str, result: Result, only_due: bool) -> None:
    line = f"{name}: {result.status} ({result.reason})"
    if result.status is not Status.SKIPPED:
        line += f", {result.processed} processed" + (f", {result.items_failed} failed" if result.items_failed else "")
    if result.status is Status.FAILED:
        terminal.warn(f"{line}. {result.error}")
    elif result.reason is Reason.LOCKED and not only_due:
        terminal.warn(f"{line}. Another run holds the lock: see `maintenance status {name}`.")
    elif terminal.chatty:
        terminal.say(line)


def _queue(terminal: Terminal, tasks: list[Task], *, named: bool, force: bool) -> Exit:
    for task in tasks:
        if why := queues.get().why_unusable(task.cluster):
            raise usage(f"{task.name} cannot be queued: {why}")
    rows = []
    for task in tasks:
        if not named and admission.is_off(task, jobs.read(task.name)):
            continue
        if force:
            controls.force(task.name)
        rows.append({"name": task.name, "queued": (queued := cluster.offer(task, jobs.read(task.name)))})
        if not queued:
            waits = f"the request is stored, and waits for the cluster {task.cluster!r}"
            terminal.warn(
                f"{task.name}: {waits}. If that is not running, start {queues.get().start_command(task.cluster)}."
            )
        elif terminal.chatty:
            terminal.say(f"{task.name}: queued")
    terminal.data(rows)
    return Exit.FINE


def _dry_run(terminal: Terminal, tasks: list[Task], ask: Ask) -> Exit:
    rows, code = [], Exit.FINE
    for task in tasks:
        state = jobs.read(task.name)
        obstacle = _OBSTACLES.get(admission.decide(task, state, ask).wait)
        seen, error = Preview(), ""
        try:
            seen = preview(task, state)
        except Exception as raised:
            error, code = text.describe(raised), Exit.FAILED
        rows.append({"name": task.name, "would_run": not obstacle, **asdict(seen), "error": error})
        verdict = f"would be skipped ({obstacle})" if obstacle else f"would fail. {error}" if error else "would run"
        terminal.say(f"{task.name}: {verdict}" + ("" if seen.items is None else f", with {seen.items} items"))
        for line in filter(None, [seen.warning, *seen.plan.splitlines()]):
            terminal.say(f"    {line}")
    if not tasks:
        terminal.say("Nothing is due.")
    terminal.data(rows)
    return code


@contextmanager
def _progress(terminal: Terminal, task: Task) -> Iterator[Callable[[int], object] | None]:
    if not (terminal.interactive and task.is_batch):
        yield None
        return
    total = None
    with suppress(Exception):  # the run itself will report it
        if not defines(task.body, "around_run"):  # a progress bar is no reason to enter it twice
            total = preview(task, jobs.read(task.name)).items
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
