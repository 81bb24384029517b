"""Empties the outbox: at least once, in order, and with each channel on its own."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from django.conf import settings
from django.db import connections
from django.utils.module_loading import import_string

from maintenance import conf, process, text
from maintenance.models import Alert
from maintenance.process import log
from maintenance.rules import waits
from maintenance.store import clock, database, facts, outbox
from maintenance.store.facts import Kind
from maintenance.watch import http

LOG, MAIL, WEBHOOK = (f"maintenance.channels.{name}" for name in ("log", "mail", "webhook"))
_PER_RUN = 500
_DIGEST_ALERTS = 100
_DIGEST_CHARACTERS = 30_000  # Slack cuts a message at 40,000

_calls: process.PerProcess[dict[str, threading.Thread]] = process.PerProcess(dict)


def channels() -> list[str]:
    given = conf.get()
    return list(dict.fromkeys([*given.ALERT_CHANNELS, *([WEBHOOK] if given.WEBHOOK_URL else [])]))


def why_unused(channel: str) -> str:
    """Why a built-in channel has nowhere to send to."""
    if channel == MAIL and not settings.ADMINS:
        return "ADMINS is empty"
    return "WEBHOOK_URL is not set" if channel == WEBHOOK and not conf.get().WEBHOOK_URL else ""


def ping() -> None:
    try:
        http.call(conf.get().PING_URL)
    except http.DeliveryError as error:
        # The service behind the URL raises the alarm when pings stop.
        log.info("PING_URL was not reached: %s", text.describe(error))


def deliver(*, forced: bool, check_in: Callable[[], None]) -> int:
    """Send what is waiting. Returns how many deliveries were made."""
    if not outbox.undelivered().exists():
        return 0
    known = facts.get(Kind.CHANNELS)
    failing = {path: entry for path, entry in (known.value if known else {}).items() if path in channels()}
    ready = [path for path in channels() if forced or failing.get(path, {}).get("retry_at", 0) <= clock.now()]
    delivered = 0
    for path, sent, error in send({path: outbox.waiting_for(path, _PER_RUN) for path in ready}):
        if error is None:
            outbox.mark_sent(sent, path)
            delivered += len(sent)
            failing.pop(path, None)
        else:
            failures = failing.get(path, {}).get("failures", 0) + 1
            asked_for = min(getattr(error, "retry_after", 0), 3600)
            wait = max(waits.back_off(failures, process.random.get().random()), asked_for)
            failing[path] = {"failures": failures, "retry_at": clock.now() + wait, "error": text.describe(error)}
            if failures == 1:
                log.warning("The alert channel %s failed, and will be retried: %s", path, text.describe(error))
        check_in()
    facts.put(Kind.CHANNELS, failing)
    outbox.close_delivered(channels())
    return delivered


def send(batches: dict[str, list[Alert]]) -> Iterator[tuple[str, list[Alert], BaseException | None]]:
    """Yields each delivery, and each channel's first failure, as it happens."""
    events: queue.SimpleQueue[tuple[str, list[Alert], BaseException | None]] = queue.SimpleQueue()
    waiting = {path: _parcels(path, alerts) for path, alerts in batches.items() if alerts}
    deadlines: dict[str, float] = {}

    def start(path: str) -> None:
        deadlines[path] = time.monotonic() + http.TIMEOUT + 1
        _start_call(path, waiting[path].pop(0), events.put)

    for path in waiting:
        start(path)
    while deadlines:
        first = min(deadlines, key=deadlines.__getitem__)
        try:
            path, sent, error = events.get(timeout=max(deadlines[first] - time.monotonic(), 0))
        except queue.Empty:
            path, sent, error = first, [], TimeoutError(f"no answer in {http.TIMEOUT:g} s")
        in_time = deadlines.pop(path, None) is not None
        if in_time or error is None:
            yield path, sent, error
        if in_time and error is None and waiting[path]:
            start(path)


def _start_call(path: str, alerts: list[Alert], report: Callable[[Any], None]) -> None:
    def call() -> None:
        try:
            import_string(path)(*alerts)
            report((path, alerts, None))
        except BaseException as error:
            report((path, alerts, error))

    def on_thread() -> None:
        call()
        connections.close_all()

    if database.in_transaction():  # a test's, which another thread could not see
        call()
        return
    if earlier := _calls.get().get(path):
        earlier.join(0.2)
        if earlier.is_alive():
            report((path, alerts, TimeoutError("an earlier call has still not returned")))
            return
    _calls.get()[path] = thread = threading.Thread(target=on_thread, name="maintenance-alert", daemon=True)
    thread.start()


def _parcels(path: str, alerts: list[Alert]) -> list[list[Alert]]:
    most = _DIGEST_ALERTS if path in (LOG, MAIL, WEBHOOK) else 1
    parcels: list[list[Alert]] = [[]]
    size = 0
    for alert in alerts:
        size += len(alert.text) + len(alert.task)
        if len(parcels[-1]) == most or size > _DIGEST_CHARACTERS:
            parcels.append([])
            size = len(alert.text)
        parcels[-1].append(alert)
    return parcels
