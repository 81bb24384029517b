"""Records which alerts each channel has taken or refused, and which channels are failing."""

from collections.abc import Collection

from django.db.models import Exists, OuterRef, QuerySet

from maintenance.models import Alert, ChannelFailure, Delivery
from maintenance.store import charsets, clock, database, outbox

SENT, REFUSED, DISMISSED = (Delivery.Status[name].value for name in ("SENT", "REFUSED", "DISMISSED"))


def rows() -> QuerySet[Delivery]:
    return database.rows(Delivery)


def waiting_for(channel: str) -> QuerySet[Alert]:
    """The alerts that this channel has yet to take, oldest first. They include those that it has refused."""
    return outbox.undelivered().exclude(_is_finished_with(channel)).order_by("id")


def refused_by(channel: str) -> QuerySet[Delivery]:
    return rows().filter(channel=channel, status=REFUSED, alert__in=outbox.undelivered())


def record_sent(alerts: Collection[Alert], channel: str) -> None:
    rows().filter(alert__in=alerts, channel=channel).update(status=SENT)
    sent = [Delivery(alert_id=alert.pk, channel=channel, status=SENT) for alert in alerts]
    rows().bulk_create(sent, ignore_conflicts=True)


def record_refusal(alert: Alert, channel: str, refusals: int, retry_at: float) -> None:
    """An existing row keeps its status, because a person may have dismissed the alert during the call."""
    values = {"refusals": refusals, "retry_at": retry_at}
    if not rows().filter(alert=alert, channel=channel).update(**values):
        rows().create(alert_id=alert.pk, channel=channel, status=REFUSED, **values)


def close_finished(channels: Collection[str]) -> None:
    """Close each alert that none of these channels is still waiting for."""
    outbox.undelivered().filter(*map(_is_finished_with, channels)).update(delivered=clock.now())


def failures() -> QuerySet[ChannelFailure]:
    return database.rows(ChannelFailure)


def save_failure(failure: ChannelFailure) -> None:
    charsets.save(failure, "error")


def _is_finished_with(channel: str) -> Exists:
    return Exists(rows().filter(alert=OuterRef("pk"), channel=channel, status__in=[SENT, DISMISSED]))
