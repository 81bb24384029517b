"""What a web process needs under gevent, where each thread is a greenlet that runs until it waits for something."""

import atexit
import os
import signal
import sysconfig
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import FrameType

from django.db import DEFAULT_DB_ALIAS, connections

from maintenance import process
from maintenance.rules.options import Task
from maintenance.run.pace import Pace
from maintenance.store import database

_SLICE = 0.005  # Seconds of CPU time. Python lets a real thread keep the GIL for just as long.
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARIES = ("<", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))

_runs: process.PerProcess[dict[int, tuple[Task, Pace]]] = process.PerProcess(dict)  # By the greenlet's id.


def separate_connections() -> None:
    """Give each greenlet database connections of its own, if it has none.

    `gunicorn --preload` loads Django before gevent patches threading, which leaves all greenlets with one connection.
    Django refuses to use a connection that another greenlet has opened, so ours would fail visitors' requests.
    """
    if not process.has_green_threads():
        return
    in_another_greenlet = import_module("greenlet").greenlet(lambda: connections[DEFAULT_DB_ALIAS]).switch
    if connections[DEFAULT_DB_ALIAS] is in_another_greenlet():
        in_use = database.kept()
        type(connections).__init__(connections, connections.settings)
        for each in in_use:
            connections[each.alias] = each


@contextmanager
def taking_turns(task: Task, pace: Pace) -> Iterator[None]:
    """Make a task that has to stay in this process give way to requests, and to the heartbeat that keeps its lease.

    Most tasks get a process of their own instead. For the rest, a timer that counts CPU time sends a signal. Python
    calls the handler on the greenlet that is busy, so the handler can wait on that greenlet's behalf.
    """
    if not process.has_green_threads() or not _handle_timer():
        yield
        return
    _runs.get()[threading.get_ident()] = task, pace
    signal.setitimer(signal.ITIMER_VIRTUAL, _SLICE, _SLICE)
    try:
        yield
    finally:
        del _runs.get()[threading.get_ident()]
        if not _runs.get():
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _handle_timer() -> bool:
    """Install the timer's handler. Returns False if there is no such timer, or if a profiler or the like uses it."""
    try:
        if signal.getsignal(signal.SIGVTALRM) == signal.SIG_DFL:
            signal.signal(signal.SIGVTALRM, _give_way)
            atexit.register(signal.signal, signal.SIGVTALRM, signal.SIG_IGN)  # By default the signal is fatal.
        return signal.getsignal(signal.SIGVTALRM) is _give_way
    except (AttributeError, ValueError):
        return False


def _give_way(number: int, frame: FrameType | None) -> None:
    """Let other greenlets run, unless the task is in a transaction.

    A visitor's query could wait for that transaction's locks in C code, and then no greenlet would ever run again.
    """
    if run := _runs.get().get(threading.get_ident()):
        task, pace = run
        if _is_in_sites_own_code(frame, task) and not database.in_transaction():
            pace.yield_to_requests()


def _is_in_sites_own_code(frame: FrameType | None, task: Task) -> bool:
    """Whether the stack, from our call of the task down to `frame`, is free of any library's code.

    A library may hold a lock that gevent has not patched. A request that wanted it would stop the whole process.
    """
    top = frame
    while frame and not (file := frame.f_code.co_filename).startswith(_PACKAGE):
        if file != task.file and (file.startswith(_LIBRARIES) or "-packages" in file):
            return False
        frame = frame.f_back
    return frame is not top
