"""The process that does the run, and what it tells its supervisor."""

import faulthandler
import mmap
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple, NoReturn

from maintenance import process, text
from maintenance.declare import registry
from maintenance.isolation import entry, host
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.run.endings import Attempt, RunStopped
from maintenance.run.heartbeat import Heartbeat, running
from maintenance.run.request import RunRequest
from maintenance.store.claim import Claim
from maintenance.store.redis_lock import NoLock

RunHere = Callable[[Task, RunRequest, type[Heartbeat]], Attempt]
# The shared memory holds two doubles, the time of the last check-in and `in_body`, and then the digest of an item.
_NUMBER_BYTES, _DIGEST_BYTES = 16, 64
_LONGEST_START = 300.0
# With this signal the supervisor ends a run that it will record itself. The child writes its stacks, and cleans up.
END_RUN = getattr(signal, "SIGVTALRM", signal.SIGTERM)  # Windows lacks the signal, and isolates no run.


class Order(NamedTuple):
    """What the parent asks for."""

    name: str
    request: RunRequest
    callbacks: list[str]  # The names of the request's callbacks, which stay in the parent.
    run_here: RunHere
    site_key: str

    def task(self) -> Task:
        """Return the task as this process has loaded it. A task that isolated itself runs with one worker."""
        task = registry.get(self.name)
        return replace(task, isolate=True, workers=1) if self.request.moved_at else task


class Pulse:
    """Memory that the child writes and the supervisor reads, so that a check-in costs no system call."""

    def __init__(self, descriptor: int) -> None:
        """The memory is that of an open file, so that a child can keep it when it starts Python afresh."""
        self.descriptor = descriptor
        os.ftruncate(descriptor, _NUMBER_BYTES + _DIGEST_BYTES)
        memory = memoryview(mmap.mmap(descriptor, _NUMBER_BYTES + _DIGEST_BYTES))
        self._shared, self._item = memory[:_NUMBER_BYTES].cast("d"), memory[_NUMBER_BYTES:]
        self.beat(in_body=False)

    def allow_silence(self, seconds: float) -> None:
        self._shared[0] = time.monotonic() + seconds

    def beat(self, *, in_body: bool) -> None:
        self._shared[0], self._shared[1] = time.monotonic(), float(in_body)

    @property
    def silent_for(self) -> float:
        return time.monotonic() - self._shared[0]

    @property
    def in_body(self) -> bool:
        """Whether the child is in the task's code, and not starting up or recording the run."""
        return bool(self._shared[1])

    @property
    def item(self) -> str:
        """The digest of the item that a batch is handling, if any."""
        return bytes(self._item).rstrip(b"\0").decode()

    @item.setter
    def item(self, digest: str) -> None:
        self._item[:] = digest.encode().ljust(_DIGEST_BYTES, b"\0")


_supervisor: process.PerProcess[list[Connection]] = process.PerProcess(list)
_sending = threading.Lock()


def is_this_process() -> bool:
    return bool(_supervisor.peek())


def keep_output(printed: str) -> None:
    """Leave what a command has printed with the supervisor, in case this process is killed."""
    _send("printed", printed)


def _send(*message: object) -> None:
    for pipe in _supervisor.get():  # The list is empty in a process that the task has forked.
        with _sending:
            pipe.send(message)


def start_afresh(order: Order, supervisor: Connection, pulse: Pulse, stacks: IO[bytes], lifeline: int) -> NoReturn:
    """Load the site again in this process, and go on in main().

    A fork has none of the threads that the site started while it loaded. Whatever the task handed to one of them,
    such as mail or log records in a queue, would be lost without a word.
    """
    pulse.allow_silence(_LONGEST_START)
    with tempfile.TemporaryFile() as file:
        pickle.dump(order, file)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    pipe, files = supervisor.fileno(), {"pulse": pulse.descriptor, "stacks": stacks.fileno()}
    for descriptor in (pipe, lifeline, *files.values()):
        os.set_inheritable(descriptor, True)
    command = host.command_line("maintenance", "run", order.name, pipe=pipe, role="child", **files)
    os.execv(command[0], command)


def main(pipe: int, pulse: int, stacks: int) -> None:
    order: Order = pickle.loads(sys.stdin.buffer.read())
    for descriptor in (pipe, pulse, stacks):
        os.set_inheritable(descriptor, False)
    with open(stacks, "wb") as file:
        run(order.task(), order, Connection(pipe), Pulse(pulse), file)


def run(task: Task, order: Order, supervisor: Connection, pulse: Pulse, stacks: IO[bytes]) -> None:
    _supervisor.get().append(supervisor)
    # faulthandler writes from C, so it works in a crash and while the GIL is held.
    faulthandler.enable(stacks)
    received: set[int] = set()

    def on_signal(number: int) -> None:
        first = not received
        received.add(number)
        if first:  # The processes that the task has started get their chance to clean up too.
            os.killpg(os.getpid(), signal.SIGTERM)
            for heartbeat in list(running.get().values()):
                heartbeat.coroutine.cancel()

    entry.interrupt_once([signal.SIGINT, signal.SIGTERM, END_RUN], on_signal)
    faulthandler.register(END_RUN, stacks, chain=True)
    signal.siginterrupt(END_RUN, True)  # faulthandler would let a system call go on waiting.

    class Supervised(Heartbeat):
        def __init__(self, claim: Claim, *args: Any, **kwargs: Any) -> None:
            super().__init__(claim, *args, **kwargs)
            pulse.beat(in_body=True)
            _send("claimed", claim.state, claim.owner)

        def check_in(self, *, finishing: bool = False) -> None:
            if END_RUN in received:  # A task that swallows the interrupt must still commit nothing more.
                raise RunStopped(Reason.TIMEOUT)
            super().check_in(finishing=finishing)
            pulse.beat(in_body=True)
            # A handler's call begins with `finishing`. Its item is named now, since a hung process cannot be asked.
            pulse.item = self.item_in_hand() if finishing else ""

        def disarm(self) -> bool:
            pulse.beat(in_body=False)
            late = super().disarm()
            if END_RUN in received:  # The supervisor records this run, however the task's code has ended.
                raise KeyboardInterrupt
            return late

    callbacks: dict[str, Any] = {name: partial(_call_back, name) for name in order.callbacks}
    # The Redis lock and the timeout are left to the supervisor, which no call of the task's can hold up.
    request = replace(order.request, lock=NoLock, interrupts={KeyboardInterrupt: Reason.SHUTDOWN}, **callbacks)
    with suppress(KeyboardInterrupt):  # After SIGINT or SIGTERM, the run records its own end if it can.
        try:
            _send("done", order.run_here(replace(task, timeout=None), request, Supervised))
        except Exception as error:
            _send("error", text.describe(error))


def _call_back(name: str, *arguments: object) -> None:
    _send("call", name, arguments)
