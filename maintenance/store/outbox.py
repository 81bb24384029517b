"""Stores alerts until they are delivered, including those from run.observe() and run.notify()."""

from functools import partial

from django.db import Error, transaction
from django.db.models import QuerySet

from maintenance import signals, text
from maintenance.models import Alert, Run
from maintenance.process import log
from maintenance.rules.options import Task
from maintenance.store import charsets, clock, database, key_values, turns
from maintenance.store.key_values import Kind

_QUIET_FOR = 86400.0


def alerts() -> QuerySet[Alert]:
    return database.rows(Alert)


def add(task: str, kind: str, message: str) -> int:
    """Returns the new alert's id."""
    alert = Alert(task=task, kind=kind, text=text.block(message, 2000), raised=clock.now())
    if kind in ("failing", "stuck"):
        failed = database.rows(Run).filter(turns.with_jobs(task), status="failed")
        alert.run_id = failed.order_by("-pk").values_list("pk", flat=True).first()
    charsets.save(alert, "text")
    transaction.on_commit(partial(signals.alert_raised.send_robust, Alert, alert=alert), using=database.alias())
    return alert.pk


def observe(task: str, key: str, state: str) -> None:
    """Alert if `state`, which is JSON, has changed. Only its hash and its start are stored, so it may be large."""
    known = key_values.get(Kind.OBSERVED, key, task)
    new = {"hash": text.digest(state), "shown": text.line(state, 400)}
    if known and known.value["hash"] != new["hash"]:
        add(task, "changed", f"{text.line(key, 400)} changed from {known.value['shown']} to {new['shown']}.")
    key_values.put(Kind.OBSERVED, new, key, task)


def notify(task: str, key: str, message: str) -> None:
    if not key_values.get(Kind.NOTIFIED, key, task):
        add(task, "notice", message)
    key_values.put(Kind.NOTIFIED, True, key, task)


def notify_daily(task: Task, what: str, *details: str) -> None:
    """Raise a notice that starts with `what`, at most once a day for a task and all of its jobs."""
    job = f"Its job was {task.name}." if task.is_job else ""
    message = " ".join(filter(None, [what, job, *details]))
    recent = alerts().filter(task=task.task_name, kind="notice", raised__gt=clock.now() - _QUIET_FOR)
    try:
        if not recent.filter(text__startswith=what).exists():
            with database.writing():
                add(task.task_name, "notice", message)
    except Error as error:
        log.error("%s: %s This alert could not be stored: %s", task.name, message, text.describe(error))


def undelivered() -> QuerySet[Alert]:
    return alerts().filter(delivered__isnull=True)
