"""Limits how many isolated runs a host has at once, and gives each free slot to the task that has waited longest.

A slot is a locked file. The system unlocks it when the last process that has it open ends, however that process ends.

The line of waiting tasks is one more file, which all of the host's processes share. A web process cannot block while
it waits, so it asks again at a later request. To find out who still waits, a task that has to leave a free slot to
others calls those ahead of it. A task that is called and does not ask again soon is dropped from the line.
"""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import IO, NamedTuple

from maintenance.isolation import host
from maintenance.rules.options import MOST_ISOLATED, Task
from maintenance.store import clock

_SECONDS_TO_ANSWER = 6.0  # A web process rereads its schedule every five seconds, and then asks for what is due.


class NoSlot(Enum):
    MUST_WAIT = auto()
    HAS_ONE = auto()


class _Waiter(NamedTuple):
    since: float
    called_at: float | None = None


def take(task: Task, waiting_since: float, *, unless_it_has_one: bool) -> IO[bytes] | NoSlot:
    """Return a slot, which is held until the file is closed, or else put the task in line.

    A task's jobs share one position in the line, because the task decides which of them goes next.
    """
    with _locked_line() as line, ExitStack() as open_files:
        free, holders = _look_at_slots(open_files)
        if unless_it_has_one and task.name in holders:
            return NoSlot.HAS_ONE
        earlier = line.pop(task.task_name, None)
        since = min(waiting_since, earlier.since) if earlier else waiting_since
        ahead = {name: waiter for name, waiter in line.items() if (waiter.since, name) < (since, task.task_name)}
        if len(ahead) < len(free):
            Path(free[0].name).write_bytes(task.name.encode())
            return open(os.dup(free[0].fileno()), "ab")
        if free:
            line.update({name: _Waiter(each.since, each.called_at or clock.now()) for name, each in ahead.items()})
        line[task.task_name] = _Waiter(since)
        return NoSlot.MUST_WAIT


def leave_line(task: Task) -> None:
    with _locked_line() as line:
        line.pop(task.task_name, None)


def _look_at_slots(open_files: ExitStack) -> tuple[list[IO[bytes]], set[str]]:
    """Lock and return the free slots, together with the names of the tasks and jobs that hold the others."""
    import fcntl

    free: list[IO[bytes]] = []
    holders = set()
    for number in range(MOST_ISOLATED):
        path = _folder() / f"{host.site_key()}-{number}"
        file = open_files.enter_context(path.open("ab"))
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            free.append(file)
        except BlockingIOError:
            holders.add(path.read_bytes().decode(errors="replace"))
    return free, holders


@contextmanager
def _locked_line() -> Iterator[dict[str, _Waiter]]:
    """Yield the waiting tasks by name, and save any change.

    Only one process is in this block at a time. Otherwise it could mistake another's look at a slot for a run.
    """
    import fcntl

    with (_folder() / host.site_key()).open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        try:
            stored = {name: _Waiter(*fields) for name, fields in json.load(file).items()}
        except ValueError:  # The file is new, or its last writer was killed. Each waiting task will join again.
            stored = {}
        line = {name: waiter for name, waiter in stored.items() if not _has_gone(waiter)}
        yield line
        if line != stored:
            file.truncate(0)
            json.dump(line, file)


def _has_gone(waiter: _Waiter) -> bool:
    return waiter.called_at is not None and abs(clock.now() - waiter.called_at) > _SECONDS_TO_ANSWER


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"maintenance-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user. Remove it, or set TMPDIR.")
    return folder
