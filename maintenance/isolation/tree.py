"""Starts and kills a child together with every process that it starts. Some of these steps work only on Linux."""

import ctypes
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_NICE = 10  # This is not the lowest priority, because a run that holds row locks must still reach its commit.
_LONGEST_KILL = 10.0


def adopt_orphans() -> None:
    """A descendant that loses its parent becomes our child, so that it can be found, killed and reaped."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))


def lead_group(lifeline: int) -> None:
    """Start a process group at low priority, which is killed when the other end of the pipe `lifeline` closes."""
    os.setsid()
    os.nice(max(0, _NICE - os.nice(0)))
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        with suppress(OSError):  # Linux may share the CPU among sessions first, so the session needs the priority too.
            Path("/proc/self/autogroup").write_text(str(_NICE))
        with suppress(OSError):  # If memory runs out, Linux should kill this before a web worker or the database.
            Path("/proc/self/oom_score_adj").write_text("1000")


def reap() -> dict[int, int]:
    """The exit code of each child that has ended, by its id."""
    ended = {}
    with suppress(ChildProcessError):
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = os.waitstatus_to_exitcode(found[1])
    return ended


def has_ended(leader: int) -> bool:
    """Whether every process of the group is gone."""
    reap()
    try:
        os.killpg(leader, 0)
    except OSError:
        return True
    return False


def kill(leader: int) -> None:
    """Kill the process group, then any process that left it. Each becomes our child once its own parent is dead."""
    with suppress(OSError):
        os.killpg(leader, signal.SIGKILL)
    give_up_at = time.monotonic() + _LONGEST_KILL  # A process that waits for a dead disk cannot be killed.
    with suppress(ChildProcessError):
        while time.monotonic() < give_up_at:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                _kill_children()
                time.sleep(0.01)


def _kill_children() -> None:
    for stat in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            if int((stat / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                os.kill(int(stat.name), signal.SIGKILL)


def how_it_ended(code: int) -> str:
    if code >= 0:
        return f"exited with {code}"
    name = next((each.name for each in signal.Signals if each == -code), f"signal {-code}")
    return f"was killed by {name}" + (", as happens when memory runs out" if name == "SIGKILL" else "")
