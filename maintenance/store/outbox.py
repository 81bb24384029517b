"""Alerts that wait for delivery, and the two tools with which a task raises its own."""

from collections.abc import Collection, Sequence
from functools import partial

from django.db import transaction
from django.db.models import F, QuerySet, TextField, Value
from django.db.models.functions import Concat

from maintenance import signals, text
from maintenance.models import Alert, FailedItem, Run
from maintenance.store import charsets, clock, database, key_values, turns
from maintenance.store.key_values import Kind


def alerts() -> QuerySet[Alert]:
    return database.rows(Alert)


def add(task: str, kind: str, message: str) -> int:
    """Returns the new alert's id."""
    alert = Alert(task=task, kind=kind, text=text.block(message, 2000), raised=clock.now())
    if kind in ("failing", "stuck"):
        failed = database.rows(Run).filter(turns.with_jobs(task), status="failed")
        alert.run_id = failed.order_by("-pk").values_list("pk", flat=True).first()
    elif kind == "quarantined":
        held = database.rows(FailedItem).filter(turns.with_jobs(task), retry_at=None)
        alert.item_id = held.order_by("-last_failed").values_list("pk", flat=True).first()
    charsets.save(alert, "text")
    transaction.on_commit(partial(signals.alert_raised.send_robust, Alert, alert=alert), using=database.alias())
    return alert.pk


def observe(task: str, key: str, state: str) -> None:
    """`state` is JSON. It is compared by hash, so any size takes the same room."""
    known = key_values.get(Kind.OBSERVED, key, task)
    new = {"hash": text.digest(state), "shown": text.line(state, 400)}
    if known and known.value["hash"] != new["hash"]:
        add(task, "changed", f"{text.line(key, 400)} changed from {known.value['shown']} to {new['shown']}.")
    key_values.put(Kind.OBSERVED, new, key, task)


def notify(task: str, key: str, message: str) -> None:
    if not key_values.get(Kind.NOTIFIED, key, task):
        add(task, "notice", message)
    key_values.put(Kind.NOTIFIED, True, key, task)


def undelivered() -> QuerySet[Alert]:
    return alerts().filter(delivered__isnull=True)


def waiting_for(channel: str, from_id: int = 0) -> list[int]:
    waiting = undelivered().filter(id__gte=from_id).exclude(sent_to__contains=f" {channel} ")
    return list(waiting.order_by("id").values_list("id", flat=True))


def mark_sent(sent: Sequence[Alert], channel: str) -> None:
    mark = Concat(F("sent_to"), Value(f" {channel} "), output_field=TextField())
    alerts().filter(id__in=[alert.pk for alert in sent]).update(sent_to=mark)


def close_delivered(channels: Collection[str]) -> None:
    complete = undelivered()
    for channel in channels:
        complete = complete.filter(sent_to__contains=f" {channel} ")
    complete.update(delivered=clock.now())
