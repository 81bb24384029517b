"""Calls the alert channels side by side, each on a thread that is given up on if it does not answer."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from django.db import connections
from django.utils.module_loading import import_string

from maintenance import process
from maintenance.models import Alert
from maintenance.store import database
from maintenance.watch import http

LOG, MAIL, WEBHOOK = (f"maintenance.channels.{name}" for name in ("log", "mail", "webhook"))

Answer = tuple[str, list[Alert], BaseException | None]  # The channel, the alerts in the message, and any error.

threads: process.PerProcess[dict[str, threading.Thread]] = process.PerProcess(dict)


def send(messages: Mapping[str, list[list[Alert]]]) -> Iterator[Answer]:
    """Send each channel its messages, one at a time, and yield each answer as it comes.

    After an answer, the caller may change what is left in that channel's list.
    """
    answers: queue.SimpleQueue[Answer] = queue.SimpleQueue()
    deadlines: dict[str, float] = {}

    def start_next(path: str) -> None:
        if messages[path]:
            deadlines[path] = time.monotonic() + http.TIMEOUT + 1
            _start(path, messages[path].pop(0), answers.put)

    for path in messages:
        start_next(path)
    while deadlines:
        first = min(deadlines, key=deadlines.__getitem__)
        try:
            path, sent, error = answers.get(timeout=max(deadlines[first] - time.monotonic(), 0))
        except queue.Empty:
            path, sent, error = first, [], http.DeliveryError(f"no answer in {http.TIMEOUT:g} s", down=True)
        in_time = deadlines.pop(path, None) is not None
        if in_time or error is None:  # A late success still counts, but a late error was already reported as a timeout.
            yield path, sent, error
        if in_time and sent:
            start_next(path)


def _start(path: str, alerts: list[Alert], report: Callable[[Answer], None]) -> None:
    def call() -> None:
        try:
            import_string(path)(*alerts)
            report((path, alerts, None))
        except BaseException as error:
            report((path, alerts, error))

    def on_thread() -> None:
        database.avoid_pools()
        call()
        connections.close_all()

    if database.in_transaction():  # Only a test has a transaction open here, and another thread could not see its rows.
        call()
        return
    if earlier := threads.get().get(path):
        earlier.join(0.2)
        if earlier.is_alive():
            report((path, alerts, http.DeliveryError("an earlier call has still not returned", down=True)))
            return
    threads.get()[path] = process.start_thread(on_thread, "maintenance-alert")
