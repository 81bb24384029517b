"""With `"SENTRY": True`, sends failed runs, quarantined items and the check-ins of cron tasks to the site's Sentry.

A cron task has one monitor, and each of its slots is one check-in. For a task with jobs, that check-in is an error
as soon as one job fails, and is ok only when every job has served the slot.
"""

import re
from contextvars import Context
from typing import Any

from django.dispatch import receiver

from maintenance import conf, signals, text
from maintenance.declare import registry
from maintenance.rules.health import GRACE
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner
from maintenance.run import record
from maintenance.store import copies, history, jobs, key_values, ledger
from maintenance.store.jobs import Condition
from maintenance.store.key_values import Kind

_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+), in (.+)$', re.MULTILINE)
_FLUSH_SECONDS = 2
_IN_PROGRESS, _OK, _ERROR = "in_progress", "ok", "error"


@receiver(signals.run_started)
def _run_started(name: str, **kwargs: Any) -> None:
    if conf.get().SENTRY and (task := registry.get(name)).cron and not task.is_job and (slot := jobs.read(name).slot):
        _check_in(task, slot, _IN_PROGRESS)


@receiver([history.run_ended, record.end_not_recorded])
def _report_failure(task: Task, owner: RunOwner, outcome: Outcome, **kwargs: Any) -> None:
    """Unlike run_finished, these signals also tell of a run that hangs for good or whose process is dead."""
    result = outcome.result
    if not conf.get().SENTRY or result.status is not Status.FAILED:
        return
    if result.reason is Reason.ABANDONED and copies.current():
        return  # The run was under way in production when the data was copied.
    tags = {"task": task.name, "reason": result.reason.value, "trigger": owner.trigger}
    _capture(outcome.exception, result.error, outcome.traceback, tags)


@receiver(history.run_ended)
def _update_check_in(task: Task, owner: RunOwner, outcome: Outcome, **kwargs: Any) -> None:
    if not (conf.get().SENTRY and task.cron):
        return
    failed = outcome.result.status is Status.FAILED
    if task.is_job:
        _job_ended(task, owner.slot, failed=failed)
    elif owner.slot and failed:
        _check_in(task, owner.slot, _ERROR)
    elif owner.slot and outcome.served and task.has_jobs:
        _round_opened(task, owner.slot)
    elif owner.slot and outcome.served:
        _check_in(task, owner.slot, _OK)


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
        event: Any = {"level": "error", "exception": {"values": [value]}}
        fingerprint = ["maintenance", tags["task"], tags["reason"]]
        # Whoever finds a dead run reports it, and that may be a view. An empty context leaves its request out.
        Context().run(sentry_sdk.capture_event, event, tags=tags, fingerprint=fingerprint)
    sentry_sdk.flush(_FLUSH_SECONDS)  # A worker may exit without running the SDK's exit hook.


def _round_opened(task: Task, slot: float) -> None:
    """Open the check-in of a new round, after closing that of a round which is still unfinished."""
    last_slot, last_status = _last_check_in(task)
    if last_status == _IN_PROGRESS and last_slot < slot:
        in_that_round = Condition("s.first_seen < %s", [slot])
        _check_in(task, last_slot, _ERROR if _any_job(_owing(task, last_slot) & in_that_round) else _OK)
    _check_in(task, slot, _IN_PROGRESS)
    if not _any_job(_owing(task, slot)):
        _check_in(task, slot, _OK)


def _job_ended(job: Task, job_slot: float | None, *, failed: bool) -> None:
    """A job that is still working on an earlier slot counts towards the task's latest check-in."""
    slot, status = _last_check_in(job)
    if failed and job_slot:
        _check_in(job, max(slot, job_slot), _ERROR)
    elif status == _IN_PROGRESS:
        # An index finds the jobs that are in line, so only the last jobs of a round have to look at all the others.
        in_line = Condition("c.parent = %s AND c.ready_at IS NOT NULL", [job.task_name])
        if not (_any_job(_owing(job, slot) & in_line) or _any_job(_owing(job, slot))):
            _check_in(job, slot, _OK)


def _owing(task: Task, slot: float) -> Condition:
    """Match the task's jobs that have yet to serve the slot, except those that have left or have their own pause."""
    owes = Condition("c.left_at IS NULL AND NOT c.paused AND COALESCE(s.slots_served_until, 0) < %s", [slot])
    return jobs.of_task(task.task_name) & owes


def _any_job(where: Condition) -> bool:
    return bool(jobs.select(Condition("1"), where, "LIMIT 1"))


def _last_check_in(task: Task) -> tuple[float, str]:
    stored = key_values.get(Kind.CHECK_IN, task=task.task_name)
    return (stored.value[0], stored.value[1]) if stored else (0.0, "")


def _check_in(task: Task, slot: float, status: str) -> None:
    """Open or close the slot's check-in. Each is opened once, and the first status that closes it stands."""
    import sentry_sdk
    from sentry_sdk.crons import capture_checkin

    if copies.current():
        return  # A copy's check-in would hide a slot that production has missed.
    last_slot, last_status = _last_check_in(task)
    if last_slot == slot and (last_status != _IN_PROGRESS or status == _IN_PROGRESS):
        return
    key_values.put(Kind.CHECK_IN, [slot, status], task=task.task_name)
    capture_checkin(
        monitor_slug=_slug(task.task_name),
        check_in_id=_check_in_id(task.task_name, slot),
        status=status,
        monitor_config={
            "schedule": {"type": "crontab", "value": str(task.cron).lower().replace("@midnight", "@daily")},
            "timezone": task.timezone,
            "checkin_margin": int(GRACE / 60),  # The health `overdue` allows the same delay.
            "max_runtime": 24 * 60,  # A pass can take many runs, and a hung run is reported by its timeout.
        },
    )
    if status != _IN_PROGRESS:
        sentry_sdk.flush(_FLUSH_SECONDS)


def _check_in_id(name: str, slot: float) -> str:
    """Return an id that all of the site's processes agree on, since one may close what another has opened.

    Sentry looks a check-in up by its id alone, so the id must differ between projects and between environments.
    """
    import sentry_sdk

    options = sentry_sdk.get_client().options
    project = str(options.get("dsn")).rpartition("@")[2]  # One project can have several keys.
    return text.digest(f"{project} {options.get('environment')} {name} {slot}")[:32]


def _slug(name: str) -> str:
    """Sentry takes 50 of a-z, 0-9, _ and -. A name that would lose more than its dots gets a hash, to stay unique."""
    slug = re.sub(r"[^a-z0-9_]", "-", name.lower())
    if re.fullmatch(r"[a-z0-9_.]{1,50}", name):
        return slug
    return f"{slug[:41].strip('-')}-{text.digest(name)[:8]}".strip("-")
