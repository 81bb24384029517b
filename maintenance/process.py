"""What belongs to this process, and must not be inherited through a fork."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextvars import Context
from random import Random
from typing import Generic, TypeVar

T = TypeVar("T")

log = logging.getLogger("maintenance")


class PerProcess(Generic[T]):
    """A value made once in each process. It is keyed by process id, because uWSGI runs no fork hooks."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self._values: dict[int, T] = {}

    def get(self) -> T:
        pid = os.getpid()
        if pid not in self._values:
            return self._values.setdefault(pid, self._make())
        return self._values[pid]

    def peek(self) -> T | None:
        return self._values.get(os.getpid())

    def reset(self) -> None:
        self._values.clear()


random = PerProcess(Random)
shutdown = PerProcess(threading.Event)
started = PerProcess(time.time)


def after_fork(hook: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=hook)


started.get()
after_fork(started.get)


def start_thread(target: Callable[[], object], name: str) -> threading.Thread:
    """Start a daemon thread that inherits no context variables from the code that starts it.

    That code is often serving a visitor. Sentry's SDK copies the current request and user to each new thread, and
    would attach them to every event that the thread ever sends.
    """
    thread = Context().run(threading.Thread, target=target, name=name, daemon=True)
    Context().run(thread.start)
    return thread


def label() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def has_green_threads() -> bool:
    gevent = sys.modules.get("gevent.monkey")
    return bool(gevent and gevent.is_module_patched("threading"))
