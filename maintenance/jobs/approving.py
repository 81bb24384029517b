"""Lets the passes that the brake holds go ahead. Given a task with jobs, one approval covers all that wait."""

import math
from contextlib import suppress

from maintenance.batch.preview import items_left, preview
from maintenance.declare import validate
from maintenance.declare.batch import Purge
from maintenance.jobs.refusals import Refused
from maintenance.rules import brake
from maintenance.rules.brake import Approval, HeldBy
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.store import approvals, clock, copies, jobs

_HAS_HOLD = jobs.Condition("s.brake LIKE %s", ['%"hold":{%'])


def waiting_for_approval(task: Task) -> list[State]:
    """Return the state of the task, or of each of its jobs, that waits for approval."""
    chosen = jobs.of_task(task.name) if task.has_jobs else jobs.named([task.name])
    states = jobs.read_where(chosen & _HAS_HOLD, "ORDER BY s.name")
    return [state for state in states if state.waits_for_approval and not state.left_at]


def approval_token(states: list[State]) -> str:
    """Sum up what a person is being shown, so that `approve` can tell whether that is what still waits."""
    return f"{max((state.brake.asked_at for state in states), default=0.0)!r} {_items(states)}"


def approve(task: Task, token: str | None = None) -> list[State]:
    """Approve each waiting pass as it was last counted, and return their states. Call it outside any transaction."""
    copies.announce()
    waiting = waiting_for_approval(task)
    if waiting and token is not None and not _is_as_shown(waiting, token):
        raise Refused(f"What {task.name} would do has changed since it was shown, so nothing was approved.")
    approve_these(task, waiting)
    return waiting


def approve_in_advance(task: Task) -> None:
    """Approve the next pass of the task, or of each of its jobs, at the size that it has now."""
    if not task.is_batch:
        return
    if validate.limits(task.body, task.limits).confirm_over is None and not issubclass(task.body, Purge):
        return
    for state in jobs.read_jobs(task.name) if task.has_jobs else [jobs.read(task.name)]:
        if state.left_at or state.lease_until or (state.brake.hold and state.brake.hold.by is HeldBy.AT_MOST):
            continue
        job, left = task.as_job(state.id), None
        with suppress(Exception):  # If counting fails, the run itself will report the error.
            left = items_left(job, state) or preview(job, state).items
        now, done = clock.now(), state.progress.counts.done if state.progress.open else 0
        asked = state.brake._replace(asked_at=now)
        if left and jobs.update(state.name, {"brake": asked}, {"revision": state.revision}):
            past_at_most = bool(state.approved and state.approved.past_at_most)
            approvals.give({state.name: Approval(now, now, done + left, past_at_most)})


def approve_these(task: Task, waiting: list[State]) -> None:
    given = {
        state.name: Approval.of(hold, state.brake.asked_at, clock.now(), past_at_most=hold.by is HeldBy.AT_MOST)
        for state in waiting
        if (hold := state.brake.hold)
    }
    if given:
        approvals.give(given)
        if not task.is_job:  # A pass that is held again before the watchdog's next run must not wait in silence.
            approvals.outdate_alert(task.name)


def _items(states: list[State]) -> float:
    holds = [state.brake.hold for state in states if state.brake.hold]
    return sum(math.inf if hold.items is None else hold.items for hold in holds)


def _is_as_shown(waiting: list[State], token: str) -> bool:
    try:
        asked_at, items = map(float, token.split())
        most = items if math.isinf(items) else brake.with_margin(int(items))
    except ValueError:
        return False
    return all(state.brake.asked_at <= asked_at for state in waiting) and _items(waiting) <= most
