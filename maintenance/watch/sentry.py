"""With `"SENTRY": True`, sends failed runs, quarantined items and the check-ins of cron tasks to the site's Sentry."""

import re
from typing import Any

from django.dispatch import receiver

from maintenance import conf, signals, text
from maintenance.declare import registry
from maintenance.rules.health import GRACE
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner
from maintenance.run.record import NOT_RECORDED
from maintenance.store import copies, history, jobs, key_values, ledger
from maintenance.store.key_values import Kind

_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_FLUSH_SECONDS = 2


@receiver(signals.run_started)
def _run_started(name: str, **kwargs: Any) -> None:
    if conf.get().SENTRY and (task := registry.get(name)).cron and (slot := jobs.read(name).slot):
        _check_in(task, slot, "in_progress")


@receiver(history.run_ended)
def _run_ended(task: Task, owner: RunOwner, outcome: Outcome, **kwargs: Any) -> None:
    """Unlike run_finished, this also tells of a run that hangs for good or whose process is dead."""
    if not conf.get().SENTRY:
        return
    result = outcome.result
    if result.reason is Reason.ABANDONED and copies.current():
        return  # The run was under way in production when the data was copied.
    failed = result.status is Status.FAILED
    if failed:
        tags = {"task": task.name, "reason": result.reason.value, "trigger": owner.trigger}
        _capture(outcome.exception, result.error, outcome.traceback, tags)
    if task.cron and owner.slot and (failed or outcome.served):
        _check_in(task, owner.slot, "error" if failed else "ok")


@receiver(signals.run_finished)
def _run_finished(name: str, trigger: str, result: Result, exception: BaseException | None, **kwargs: Any) -> None:
    """For a run whose end did not reach the database, so that run_ended was never sent."""
    if conf.get().SENTRY and result.status is Status.FAILED and f" {NOT_RECORDED}: " in result.error:
        _capture(exception, result.error, "", {"task": name, "reason": result.reason.value, "trigger": trigger})


@receiver(signals.item_failed)
def _item_failed(name: str, key: str, exception: BaseException, quarantined: bool, **kwargs: Any) -> None:
    if conf.get().SENTRY and quarantined:
        # An error of an earlier run has no frames of its own, but the ledger has kept them.
        entry = None if exception.__traceback__ else ledger.entries(name).filter(key=key).first()
        message, traceback = (entry.error, entry.traceback) if entry else (text.describe(exception), "")
        _capture(exception, message, traceback, {"task": name, "reason": "quarantined", "item": text.line(key, 200)})


def _capture(error: BaseException | None, message: str, traceback: str, tags: dict[str, str]) -> None:
    import sentry_sdk

    if error and error.__traceback__:
        sentry_sdk.capture_exception(error, tags=tags)
    else:
        frames = [
            {"filename": path, "abs_path": path, "lineno": int(line), "function": function}
            for path, line, function in _FRAME.findall(traceback)
        ]
        value = {"type": tags["reason"], "value": message, **({"stacktrace": {"frames": frames}} if frames else {})}
        fingerprint = ["maintenance", tags["task"], tags["reason"]]
        sentry_sdk.capture_event(
            {"level": "error", "exception": {"values": [value]}}, tags=tags, fingerprint=fingerprint
        )
    sentry_sdk.flush(_FLUSH_SECONDS)  # a worker may exit without running the SDK's exit hook


def _check_in(task: Task, slot: float, status: str) -> None:
    """A slot's first run opens its check-in, and its first failure or its completion closes it."""
    import sentry_sdk
    from sentry_sdk.crons import capture_checkin

    if copies.current():
        return  # A copy's check-in would hide a slot that production has missed.
    known = key_values.get(Kind.CHECK_IN, task=task.name)
    if known and known.value[0] == slot and (known.value[1] != "in_progress" or status == "in_progress"):
        return
    key_values.put(Kind.CHECK_IN, [slot, status], task=task.name)
    capture_checkin(
        monitor_slug=_slug(task.name),
        check_in_id=text.digest(f"{task.name} {slot}")[:32],
        status=status,
        monitor_config={
            "schedule": {"type": "crontab", "value": str(task.cron).lower().replace("@midnight", "@daily")},
            "timezone": task.timezone,
            "checkin_margin": int(GRACE / 60),  # the same as for `overdue`
            "max_runtime": 24 * 60,  # a pass can take many runs, and a hung one is reported by its timeout
        },
    )
    if status != "in_progress":
        sentry_sdk.flush(_FLUSH_SECONDS)


def _slug(name: str) -> str:
    """Sentry takes 50 of a-z, 0-9, _ and -. A name that would lose more than its dots gets a hash, to stay unique."""
    slug = re.sub(r"[^a-z0-9_]", "-", name.lower())
    return (
        slug
        if re.fullmatch(r"[a-z0-9_.]{1,50}", name)
        else f"{slug[:41].strip('-')}-{text.digest(name)[:8]}".strip("-")
    )
