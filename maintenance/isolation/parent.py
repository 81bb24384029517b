"""Starts an isolated run and hears how it ends, in the web worker, queue's worker or command that wants the run."""

import math
import os
import pickle
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from multiprocessing import Pipe
from typing import IO, Any, NoReturn

from django.db import connections

from maintenance import process, text
from maintenance.isolation import automatic, host, slots
from maintenance.isolation.child import Order, RunHere
from maintenance.isolation.slots import NoSlot
from maintenance.isolation.tree import how_it_ended
from maintenance.process import log
from maintenance.rules import admission
from maintenance.rules.admission import Trigger
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.state import State
from maintenance.run.endings import Attempt, RunFailed, reason_for
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.pace import SharedPace
from maintenance.run.request import RunRequest
from maintenance.store import controls, database, jobs, process_waits

ELSEWHERE = Attempt(Result(Status.SKIPPED, Reason.LOCKED))
_POLL = 0.2

# For each file of tasks, the code and release that the last child loaded. After a deploy they are newer than ours.
_versions: process.PerProcess[dict[str, dict[str, Any]]] = process.PerProcess(dict)


def as_child_sees(task: Task) -> Task:
    """Return the task with the version of its code that the last child loaded.

    A back-off applies to one version. If this process judged by an older one, it would start children in vain.
    """
    return replace(task, **_versions.get().get(task.file, {}))


def attempt(task: Task, request: RunRequest, run_here: RunHere, ended: Callable[[Attempt], None]) -> Attempt:
    """Have a child call `run_here`. A web request does not wait: to it, the task is now running elsewhere."""
    try:
        with ExitStack() as stack:
            slot = None
            if host.INSIDE not in os.environ:  # A nested run takes no slot, as it could wait for ever.
                if not (slot := _wait_for_slot(task, request)):
                    return ELSEWHERE
                stack.enter_context(slot)
            if request.moved_at:
                automatic.launched(task)
            launch = _Launch(task, request, run_here, slot)
    except (OSError, RunFailed) as error:
        return _record_no_start(task, request, run_here, str(error))
    if request.trigger is Trigger.REQUEST:
        launch.finish_in_background(ended)
        return ELSEWHERE
    ended(done := launch.wait())
    return done


def _wait_for_slot(task: Task, request: RunRequest) -> IO[bytes] | None:
    """A person waits until it is their turn. A request or a worker leaves the task due, for a later trigger."""
    longest_wait = {Trigger.REQUEST: 0.0, Trigger.SCHEDULE: (request.budget or 0.0) / 4}.get(request.trigger, math.inf)
    give_up_at = time.monotonic() + longest_wait
    state = jobs.read(task.name)
    # A slot that the task already holds belongs to a process that is still loading, and will claim this very run.
    take = partial(slots.take, task, process_waits.since(state), unless_it_has_one=not longest_wait)
    slot = take()
    if slot is NoSlot.MUST_WAIT and not request.mode.forced:
        _record_wait(task, state)
    try:
        while slot is NoSlot.MUST_WAIT and time.monotonic() < give_up_at:
            time.sleep(_POLL)
            slot = take()
    except BaseException:
        slots.leave_line(task)
        raise
    if slot is NoSlot.MUST_WAIT and task.is_job:
        process_waits.keep_turn(state)
    return None if isinstance(slot, NoSlot) else slot


def _record_wait(task: Task, state: State) -> None:
    with database.unless_busy():
        process_waits.begin(state)
        if not admission.decide(task, state).starts:
            # Only a win of the dice asked for this run. Storing the win keeps the task due until its turn comes.
            controls.record_win(state)


class _Launch:
    def __init__(self, task: Task, request: RunRequest, run_here: RunHere, slot: IO[bytes] | None) -> None:
        if not host.settings_module():
            raise RunFailed(host.NO_SETTINGS)
        self._task, self._request, self._run_here = task, request, run_here
        self._done: Attempt | None = None
        self._error = ""
        self._claimed = False
        order = pickle.dumps(_order(task, request, run_here))
        self._reports, write_end = Pipe(duplex=False)
        with write_end:
            pipe, held = write_end.fileno(), slot.fileno() if slot else None
            self._process = subprocess.Popen(
                host.command_line("maintenance", "run", task.name, pipe=pipe, slot=held),
                stdin=subprocess.PIPE,
                pass_fds=[each for each in (pipe, held) if each is not None],
                env={**os.environ, host.INSIDE: "1"},
                start_new_session=True,  # The signals that a server sends to its workers must not reach it.
            )
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(order)

    def wait(self) -> Attempt:
        interrupts: tuple[type[BaseException], ...] = (_Terminated, *self._request.interrupts)
        try:
            with _terminate_later():
                try:
                    self._listen()
                except interrupts as interrupt:
                    timed_out = reason_for(interrupt, self._request.interrupts) is Reason.TIMEOUT
                    self._process.send_signal(signal.SIGALRM if timed_out else signal.SIGTERM)
                    self._listen()
                    raise
        except BaseException:
            if self._process.poll() is None:
                self.finish_in_background(lambda done: None)
            raise
        return self._outcome()

    def finish_in_background(self, ended: Callable[[Attempt], None]) -> None:
        def finish() -> None:
            try:
                self._listen()
                ended(self._outcome())
            except Exception as error:
                log.warning("%s: the end of its process was not recorded: %s", self._task.name, text.describe(error))
            finally:
                connections.close_all()

        process.start_thread(finish, "maintenance-isolated")

    def _listen(self) -> None:
        with suppress(EOFError):
            while not self._reports.closed and self._reports.poll(None):  # Under gevent, only poll() gives way.
                match self._reports.recv():
                    case "call", name, arguments:
                        getattr(self._request, name)(*arguments)
                    case "version", version:
                        _versions.get()[self._task.file] = version
                    case ("claimed",):
                        self._claimed = True
                    case "error", message:
                        self._error = message
                    case "done", done:
                        self._done = done
        self._reports.close()
        self._process.wait()

    def _outcome(self) -> Attempt:
        cause = self._error or f"It {how_it_ended(self._process.returncode)}."
        # Neither a supervisor that is killed in mid-run nor a restart of the site shows that no process can start.
        if self._request.moved_at and (self._claimed or self._process.returncode == -signal.SIGTERM):
            return self._done or ELSEWHERE
        return self._done or _record_no_start(self._task, self._request, self._run_here, cause)


def _order(task: Task, request: RunRequest, run_here: RunHere) -> Order:
    """Make the request fit for pickling. Its callbacks stay in this process, and the child calls them by message."""
    callbacks = [name for name, value in vars(request).items() if name.startswith("on_") and value]
    # The child shares the database with visitors, but not the GIL.
    pace = SharedPace() if isinstance(request.pace, SharedPace) else request.pace
    local: dict[str, Any] = dict.fromkeys(callbacks)
    return Order(task.name, replace(request, pace=pace, interrupts={}, **local), callbacks, run_here, host.site_key())


def _record_no_start(task: Task, request: RunRequest, run_here: RunHere, cause: str) -> Attempt:
    """Record a process that could not start as a failed run, so that the task backs off and alerts as usual.

    A task that isolated itself does not fail. It moves back to the web process.
    """
    if request.moved_at:
        automatic.failed_to_start(task, cause, request.mode)
        return ELSEWHERE
    message = f"Its process failed. {cause}"

    class Failing(Heartbeat):
        def check_in(self, *, finishing: bool = False) -> None:
            raise RunFailed(message)

    done = run_here(task, request, Failing)
    # A supervisor that was killed in mid-run has left its lock to lapse.
    held = done.result.status is Status.SKIPPED
    return Attempt(Result(Status.FAILED, Reason.ABANDONED, error=text.line(message))) if held else done


class _Terminated(BaseException):
    """SIGTERM, in a process that has no handler for it."""


@contextmanager
def _terminate_later() -> Iterator[None]:
    """Where SIGTERM would end this process on the spot, let it stop the child first."""

    def interrupt(*_: object) -> NoReturn:
        raise _Terminated

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except _Terminated:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)
        raise SystemExit(128 + signal.SIGTERM) from None  # A container's first process ignores the signal.
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
