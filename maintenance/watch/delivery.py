"""Empties the outbox: at least once, with each channel on its own, and in order but for alerts that are refused."""

import smtplib
import socket
from collections.abc import Callable
from copy import deepcopy
from typing import Any

from django.conf import settings

from maintenance import conf, process, text
from maintenance.models import Alert
from maintenance.process import log
from maintenance.rules import waits
from maintenance.store import clock, key_values, outbox
from maintenance.store.key_values import Kind
from maintenance.watch import calls, chat, http

LOG, MAIL, WEBHOOK = (f"maintenance.channels.{name}" for name in ("log", "mail", "webhook"))
PING = "PING_URL"  # its failures are kept beside those of the channels
_PER_RUN = 500
_DIGEST_ALERTS = 100
_DIGEST_CHARACTERS = 30_000  # Slack cuts a message at 40,000
_FAILURES_IN_A_ROW = 25  # after these, the rest waits for the next run
_FAILED_RETRIES = 5  # in one run, of alerts that were refused before
_MAIL_DOWN = (
    ConnectionRefusedError,
    TimeoutError,
    socket.gaierror,
    smtplib.SMTPConnectError,
    smtplib.SMTPAuthenticationError,
)

# What is stored of a channel that fails: since, failures, error, retry_at and down (the tries in a row that
# found it down), and refused, which has the failures and the next try of each alert that it would not take, by id.
Failure = dict[str, Any]


def channels() -> list[str]:
    given = conf.get()
    return list(dict.fromkeys([*given.ALERT_CHANNELS, *([WEBHOOK] if given.WEBHOOK_URL else [])]))


def watched() -> list[str]:
    return [*channels(), *([PING] if conf.get().PING_URL else [])]


def why_unused(channel: str) -> str:
    """Why a built-in channel has nowhere to send to."""
    if channel == MAIL and not settings.ADMINS:
        return "ADMINS is empty"
    return "WEBHOOK_URL is not set" if channel == WEBHOOK and not conf.get().WEBHOOK_URL else ""


def ping(failing: dict[str, Failure]) -> None:
    try:
        http.ping(conf.get().PING_URL)
    except http.DeliveryError as error:
        log.info("PING_URL was not reached: %s", text.describe(error))
        key_values.put(Kind.CHANNELS, {**failing, PING: _counted(failing.get(PING, {}), error)})
    else:
        if PING in failing:
            key_values.put(Kind.CHANNELS, {path: failure for path, failure in failing.items() if path != PING})


def deliver(failing: dict[str, Failure], *, forced: bool, check_in: Callable[[], None], from_id: int = 0) -> int:
    """Send the waiting alerts from that id on, and bring `failing` up to date. Returns the number of deliveries."""
    if not failing.keys() - {PING} and not outbox.undelivered().exists():
        return 0
    before, delivered = deepcopy(failing), 0
    rounds = {path: _Round(path, failing.pop(path, {}), forced, from_id) for path in channels()}
    for path, sent, error in calls.send({path: each.messages for path, each in rounds.items()}):
        if error is None:
            rounds[path].taken(sent)
            delivered += len(sent)
        else:
            rounds[path].failed(sent, error)
        check_in()
    failing |= {path: each.failure for path, each in rounds.items() if each.failure and each.waiting}
    if failing != before:
        key_values.put(Kind.CHANNELS, failing)
    outbox.close_delivered(channels())
    return delivered


def dismiss_refused() -> list[tuple[str, Alert]]:
    """Stop offering a channel the alerts that it has refused. Other channels still get them."""
    stored = key_values.get(Kind.CHANNELS)
    failing: dict[str, Failure] = stored.value if stored else {}
    dismissed = []
    for path in channels():
        refused = failing.get(path, {}).pop("refused", {})
        ids = [pk for pk in outbox.waiting_for(path) if str(pk) in refused]
        alerts = sorted(outbox.alerts().in_bulk(ids).values(), key=lambda alert: alert.pk)
        outbox.mark_sent(alerts, f"(dismissed) {path}")
        dismissed += [(path, alert) for alert in alerts]
        if not outbox.waiting_for(path):
            failing.pop(path, None)
    if dismissed:
        key_values.put(Kind.CHANNELS, failing)
        outbox.close_delivered(channels())
    return dismissed


class _Round:
    """What one run sends to one channel."""

    def __init__(self, path: str, failure: Failure, forced: bool, from_id: int) -> None:
        self.path, self.failure = path, failure
        self._in_a_row = self._failed_retries = 0
        ids, now = outbox.waiting_for(path, from_id), clock.now()
        self.waiting = set(ids)
        self._refused = {pk: entry for pk, entry in failure.get("refused", {}).items() if int(pk) in self.waiting}
        self._new = set([pk for pk in ids if str(pk) not in self._refused][:_PER_RUN])
        # Those that have waited longest for their retry, so that each gets its turn.
        again = sorted(self._refused, key=lambda pk: self._refused[pk][1])[:_PER_RUN]
        self._due = {int(pk) for pk in again if forced or self._refused[pk][1] <= now}
        ready = (self._new or self._due) and (forced or failure.get("retry_at", 0) <= now)
        # Refused alerts go first even before their time: if the channel was only down, all then arrive in order.
        chosen = outbox.alerts().filter(pk__in=[*self._new, *map(int, again)]).order_by("id") if ready else ()
        self.messages = self._pack(list(chosen), _DIGEST_CHARACTERS)
        if failure:
            failure["refused"] = self._refused

    def taken(self, sent: list[Alert]) -> None:
        outbox.mark_sent(sent, self.path)
        self._in_a_row = 0
        for alert in sent:
            self.waiting.discard(alert.pk)
            self._refused.pop(str(alert.pk), None)
        self.failure = {**self.failure, "retry_at": 0, "down": 0} if self._refused else {}

    def failed(self, sent: list[Alert], error: BaseException) -> None:
        self._in_a_row += 1
        if _is_down(self.path, error):
            down = self.failure.get("down", 0) + 1  # refusals are left out, or one alert would delay all others
            self._note(error)
            asked_for = min(getattr(error, "retry_after", 0), 3600)
            self.failure |= {"down": down, "retry_at": max(_next_try(down), clock.now() + asked_for)}
            self.messages.clear()
        elif len(sent) > 1:  # too long, or one of them is at fault
            too_long = getattr(error, "status", 0) in http.TOO_LONG
            parts, half = self._pack(sent, chat.SMALLEST_LIMIT) if too_long else [sent], len(sent) // 2
            self.messages[:0] = parts if len(parts) > 1 else [sent[:half], sent[half:]]
        else:
            self._set_aside(sent[0], error)
        if self._in_a_row >= _FAILURES_IN_A_ROW:
            self.messages.clear()

    def _set_aside(self, alert: Alert, error: BaseException) -> None:
        failures = self._refused.get(str(alert.pk), [0])[0] + 1
        self._refused[str(alert.pk)] = [failures, _next_try(failures)]
        self._note(error)
        self._failed_retries += failures > 1
        wanted = self._new | (self._due if self._failed_retries < _FAILED_RETRIES else set())
        self.messages[:] = [message for message in self.messages if message[0].pk in wanted]

    def _note(self, error: BaseException) -> None:
        if not self.failure:
            log.warning("The alert channel %s failed, and will be retried: %s", self.path, text.describe(error))
        self.failure = {**_counted(self.failure, error), "refused": self._refused}

    def _pack(self, alerts: list[Alert], characters: int) -> list[list[Alert]]:
        """Digests of at most this size once escaped. An alert that was refused before goes alone."""
        most = _DIGEST_ALERTS if self.path in (LOG, MAIL, WEBHOOK) else 1
        messages: list[list[Alert]] = []
        room = 0
        for alert in alerts:
            size = chat.size(chat.line(alert)) + 1 if self.path == WEBHOOK else len(alert.text) + len(alert.task)
            alone = alert.pk not in self._new
            if alone or size >= room or len(messages[-1]) == most:
                messages.append([])
                room = 0 if alone else characters
            messages[-1].append(alert)
            room -= size
        return messages


def _is_down(path: str, error: BaseException) -> bool:
    """Whether the error shows that no message can get through. Any other may be about this message alone."""
    return error.down if isinstance(error, http.DeliveryError) else path == MAIL and isinstance(error, _MAIL_DOWN)


def _counted(failure: Failure, error: BaseException) -> Failure:
    count, since = failure.get("failures", 0) + 1, failure.get("since", clock.now())
    return {"since": since, "failures": count, "error": text.describe(error), "retry_at": 0}


def _next_try(failures: int) -> float:
    return clock.now() + waits.back_off(failures, process.random.get().random())
