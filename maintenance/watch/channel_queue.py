"""What one run of the watchdog sends to one channel, and what it does when a message fails.

A channel is down when no message can get through. It is left alone for a while, and its alerts keep their order.
Any other error is a refusal, which may be about one alert. That alert is retried by itself, and later ones pass it.
"""

from maintenance import process, text
from maintenance.models import Alert, ChannelFailure
from maintenance.process import log
from maintenance.rules import waits
from maintenance.store import clock, deliveries, outbox
from maintenance.watch import calls, chat, http

_ALERTS_PER_RUN = 500
_DIGEST_ALERTS = 100
_DIGEST_CHARACTERS = 30_000  # Slack cuts a message at 40,000.
_MOST_FAILURES_IN_A_ROW = 25  # After so many, the remaining alerts wait for the next run.
_MOST_FAILED_RETRIES = 5  # In one run, of alerts that were refused before.
_LONGEST_RETRY_AFTER = 3600.0


class ChannelQueue:
    """`messages` holds what is left to send. The sender takes from its front, so it is always changed in place."""

    def __init__(self, path: str, failure: ChannelFailure | None, forced: bool, from_id: int) -> None:
        self._path, self._failure = path, failure
        self._failures_in_a_row = self._failed_retries = 0
        now = clock.now()
        refused = list(deliveries.refused_by(path).filter(alert_id__gte=from_id).order_by("retry_at"))
        self._refusals = {each.alert_id: each.refusals for each in refused}
        never_refused = deliveries.waiting_for(path).exclude(deliveries__in=deliveries.refused_by(path))
        self._new = set(never_refused.filter(id__gte=from_id).values_list("id", flat=True)[:_ALERTS_PER_RUN])
        retries = refused[:_ALERTS_PER_RUN]
        self._due = {each.alert_id for each in retries if forced or each.retry_at <= now}
        self.messages: list[list[Alert]] = []
        if (self._new or self._due) and (forced or not failure or failure.retry_at <= now):
            # Refused alerts go along even before their time. If the channel was only down, all then arrive in order.
            chosen = outbox.alerts().filter(pk__in=[*self._new, *(each.alert_id for each in retries)])
            self.messages = self._pack(list(chosen.order_by("id")), _DIGEST_CHARACTERS)

    def record_success(self, sent: list[Alert]) -> None:
        deliveries.record_sent(sent, self._path)
        self._failures_in_a_row = 0
        for alert in sent:
            self._refusals.pop(alert.pk, None)
        if self._failure and self._refusals:
            self._failure.retry_at, self._failure.times_down, self._failure.takes_new_alerts = 0, 0, True
            deliveries.save_failure(self._failure)
        elif self._failure:
            deliveries.failures().filter(channel=self._path).delete()
            self._failure = None

    def record_failure(self, sent: list[Alert], error: BaseException) -> None:
        self._failures_in_a_row += 1
        if _is_down(error):
            self._back_off(error)
        elif len(sent) > 1:
            self._split(sent, error)
        else:
            self._set_aside(sent[0], error)
        if self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            self.messages.clear()

    def _back_off(self, error: BaseException) -> None:
        failure = self._count(error)
        failure.times_down += 1
        asked_for = min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, http.DeliveryError) else 0
        failure.retry_at = max(_next_try(failure.times_down), clock.now() + asked_for)
        failure.takes_new_alerts = False
        deliveries.save_failure(failure)
        self.messages.clear()

    def _split(self, digest: list[Alert], error: BaseException) -> None:
        """A refused digest is too long, or has an alert that the channel will not take. Send it in parts."""
        too_long = isinstance(error, http.DeliveryError) and error.status in http.TOO_LONG
        parts, half = self._pack(digest, chat.SMALLEST_LIMIT) if too_long else [digest], len(digest) // 2
        self.messages[:0] = parts if len(parts) > 1 else [digest[:half], digest[half:]]

    def _set_aside(self, alert: Alert, error: BaseException) -> None:
        refusals = self._refusals[alert.pk] = self._refusals.get(alert.pk, 0) + 1
        failure = self._count(error)
        failure.retry_at, failure.times_down = 0, 0
        if refusals == 1:
            failure.takes_new_alerts = False
        else:
            self._failed_retries += 1
        deliveries.save_failure(failure)
        deliveries.record_refusal(alert, self._path, refusals, _next_try(refusals))
        wanted = self._new | (self._due if self._failed_retries < _MOST_FAILED_RETRIES else set())
        self.messages[:] = [message for message in self.messages if message[0].pk in wanted]

    def _count(self, error: BaseException) -> ChannelFailure:
        if not self._failure:
            log.warning("The alert channel %s failed, and will be retried: %s", self._path, text.describe(error))
        self._failure = with_one_more_failure(self._path, self._failure, error)
        return self._failure

    def _pack(self, alerts: list[Alert], characters: int) -> list[list[Alert]]:
        """Group alerts into digests of at most this size once escaped. An alert that was refused before goes alone."""
        most = _DIGEST_ALERTS if self._path in (calls.LOG, calls.MAIL, calls.WEBHOOK) else 1
        messages: list[list[Alert]] = []
        room = 0
        for alert in alerts:
            size = chat.size(chat.line(alert)) + 1 if self._path == calls.WEBHOOK else len(alert.text) + len(alert.task)
            alone = alert.pk not in self._new
            if alone or size >= room or len(messages[-1]) == most:
                messages.append([])
                room = 0 if alone else characters
            messages[-1].append(alert)
            room -= size
        return messages


def with_one_more_failure(channel: str, failure: ChannelFailure | None, error: BaseException) -> ChannelFailure:
    """Count the error in the channel's row, or in a new one. The caller saves the row."""
    failure = failure or ChannelFailure(channel=channel, since=clock.now())
    failure.failures += 1
    failure.error = text.describe(error)
    return failure


def _is_down(error: BaseException) -> bool:
    if isinstance(error, http.DeliveryError):
        return error.down
    # Libraries raise their own errors for a timeout. That of smtplib is SMTPServerDisconnected.
    cause: BaseException | None = error
    seen = set()
    while cause and id(cause) not in seen and not isinstance(cause, TimeoutError):
        seen.add(id(cause))
        cause = cause.__cause__ or cause.__context__
    return isinstance(cause, TimeoutError)


def _next_try(failures: int) -> float:
    return clock.now() + waits.back_off(failures, process.random.get().random())
