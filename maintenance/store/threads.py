"""Daemon threads that stay a while for another call, since starting one costs more than most of their calls.

ThreadPoolExecutor would not do: an exiting process waits for its threads, and a call here may never return.
"""

import threading
from collections.abc import Callable
from queue import Empty, Queue
from typing import TypeAlias

from maintenance import process

_IDLE_SECONDS = 3.0

_Inbox: TypeAlias = "Queue[Callable[[], object]]"


class Threads:
    """Each call starts at once, on an idle thread or else on a new one."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._idle: process.PerProcess[dict[_Inbox, bool]] = process.PerProcess(dict)

    def start(self, call: Callable[[], object]) -> None:
        try:
            inbox, _ = self._idle.get().popitem()
        except KeyError:
            inbox = Queue()  # not SimpleQueue, which gevent cannot patch once it has been imported
            threading.Thread(target=self._work, args=[inbox], name=self._name, daemon=True).start()
        inbox.put(call)

    def _work(self, inbox: _Inbox) -> None:
        idle = self._idle.get()
        while True:
            try:
                call = inbox.get(timeout=_IDLE_SECONDS)
            except Empty:
                if idle.pop(inbox, False):  # otherwise start() has just taken this thread
                    return
            else:
                call()
                del call
                idle[inbox] = True
