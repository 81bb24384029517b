"""What a cancel does to a job's state, and to the record of a run that was in progress."""

from dataclasses import replace
from typing import Any

from maintenance.rules import sharing
from maintenance.rules.options import Task
from maintenance.rules.progress import Counts, CrashProbe, Cursor
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import State

ENDED = {"last_status": Status.PARTIAL.value, "last_reason": Reason.CANCELLED.value}


def changes(task: Task, state: State, *, keeps_cursor: bool) -> dict[str, Any]:
    """Return the columns to change, which are none if there is nothing to cancel.

    Whatever made the work due is marked as served. Otherwise the work would start again at once.
    """
    found: dict[str, Any] = {}
    running = state.owner if task.is_batch and not task.has_jobs else None
    if state.forced:
        found["force_served"] = state.forced_at
    if state.nudges > state.nudges_served:
        found["nudges_served"] = state.nudges
    if task.is_job and (state.round_slot or 0.0) > (state.slots_served_until or 0.0):
        found |= {"slot": None, "slots_served_until": state.round_slot}
    # Cancelling dismisses a form job's failure, which nothing retries, and answers a pass that waits for approval.
    if (task.form and state.consecutive_failures) or state.brake.hold:
        found |= {"consecutive_failures": 0, "failure_is_final": False, "backoff_until": 0.0}
    if state.progress.open or running or state.throttled_since or state.brake.hold:
        old = state.progress
        counts, cursor = Counts(last_size=old.counts.last_size), old.cursor if keeps_cursor else Cursor()
        found |= ENDED | {"progress": old.closed()._replace(counts=counts, cursor=cursor, probe=CrashProbe())}
        found |= {"backlog": None, "put_off_for": 0.0, "brake": state.brake.closed(0, state.now)}
        found |= {
            "slot": None,
            "slots_served_until": state.now,
            "served_at": state.now,
            "throttled_since": None,
            "throttle_reason": None,
        }
    if state.split:
        found |= {} if state.split.cancelled else sharing.cancelled(state.split)
    elif running and not running.cancelled:
        found["owner"] = replace(running, cancelled=True)
    return found


def result(of_run: Result, ended: State) -> Result:
    """A cancelled run finds out when its next commit is refused. That is no failure."""
    return _cancelled(of_run) if ended.last_reason == Reason.CANCELLED else of_run


def outcome(of_run: Outcome, state: State) -> Outcome:
    """Return the outcome to record. After a cancel the run's own progress is dropped, so its pass stays closed."""
    cancelled = state.split.cancelled if state.split else state.owner and state.owner.cancelled
    if not cancelled or of_run.result.status is Status.SUCCEEDED:
        return of_run
    if of_run.result.reason is Reason.LOCK_LOST or of_run.result.status is Status.PARTIAL:
        of_run = replace(of_run, result=_cancelled(of_run.result), traceback="", exception=None)
    return replace(of_run, progress=None, brake=None, served=False)


def _cancelled(of_run: Result) -> Result:
    return replace(of_run, status=Status.PARTIAL, reason=Reason.CANCELLED, error="")
