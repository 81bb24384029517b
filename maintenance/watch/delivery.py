"""Sends each waiting alert to each channel at least once. A channel that fails holds up no other."""

from collections.abc import Callable, Collection

from django.conf import settings

from maintenance import conf, text
from maintenance.models import Alert, ChannelFailure
from maintenance.process import log
from maintenance.store import deliveries, outbox
from maintenance.watch import calls, http
from maintenance.watch.calls import LOG as LOG
from maintenance.watch.calls import MAIL as MAIL
from maintenance.watch.calls import WEBHOOK
from maintenance.watch.channel_queue import ChannelQueue, with_one_more_failure

PING = "PING_URL"  # The ping's failures are stored under this name, beside those of the channels.


def channels() -> list[str]:
    """The dotted paths of the channels that the settings list."""
    given = conf.get()
    return list(dict.fromkeys([*given.ALERT_CHANNELS, *([WEBHOOK] if given.WEBHOOK_URL else [])]))


def why_unused(channel: str) -> str:
    """Why a built-in channel has nowhere to send to, or "" if it has."""
    if channel == MAIL and not settings.ADMINS:
        return "ADMINS is empty"
    return "WEBHOOK_URL is not set" if channel == WEBHOOK and not conf.get().WEBHOOK_URL else ""


def usable_channels() -> list[str]:
    return [channel for channel in channels() if not why_unused(channel)]


def watched() -> list[str]:
    """The names of all that can fail: the usable channels and the ping."""
    return [*usable_channels(), *([PING] if conf.get().PING_URL else [])]


def deliver(*, forced: bool, check_in: Callable[[], None], from_id: int = 0) -> int:
    """Send the waiting alerts from that id on. Returns the number of deliveries."""
    if not outbox.undelivered().exists():
        return 0
    failures, delivered = deliveries.failures().in_bulk(), 0
    queues = {path: ChannelQueue(path, failures.get(path), forced, from_id) for path in usable_channels()}
    for path, sent, error in calls.send({path: queue.messages for path, queue in queues.items()}):
        if error is None:
            queues[path].record_success(sent)
            delivered += len(sent)
        else:
            queues[path].record_failure(sent, error)
        check_in()
    deliveries.close_finished(usable_channels())
    return delivered


def ping(failure: ChannelFailure | None) -> None:
    """Call PING_URL. `failure` is what is stored of the calls that have failed so far."""
    try:
        http.ping(conf.get().PING_URL)
    except http.DeliveryError as error:
        log.info("PING_URL was not reached: %s", text.describe(error))
        deliveries.save_failure(with_one_more_failure(PING, failure, error))
    else:
        if failure:
            deliveries.failures().filter(channel=PING).delete()


def end_back_off(working: Collection[str]) -> None:
    """These channels have just taken a test alert, so all that waits for them is due now."""
    for channel in working:
        failure = deliveries.failures().filter(channel=channel)
        if deliveries.refused_by(channel).update(retry_at=0):
            failure.update(retry_at=0, times_down=0, takes_new_alerts=True)
        else:
            failure.delete()


def dismiss_refused() -> list[tuple[str, Alert]]:
    """Stop offering each channel the alerts that it has refused. Other channels still get them."""
    dismissed = []
    for path in usable_channels():
        for refusal in deliveries.refused_by(path).select_related("alert").order_by("alert_id"):
            if deliveries.refused_by(path).filter(pk=refusal.pk).update(status=deliveries.DISMISSED):
                dismissed.append((path, refusal.alert))
        # To give up on alerts mends nothing, so a channel that takes no others goes on failing.
        deliveries.failures().filter(channel=path, takes_new_alerts=True).delete()
    if dismissed:
        deliveries.close_finished(usable_channels())
    return dismissed
