"""Requests to a task: pause, nudge, force, and the mark that a message is queued."""

from collections.abc import Collection
from typing import Any

from django.db.models import Case, F, QuerySet, Subquery, Value, When

from maintenance.models import Control, TaskState
from maintenance.rules.admission import QUEUED_FOR
from maintenance.rules.job_id import JobId
from maintenance.rules.state import Renamed, State
from maintenance.store import charsets, clock, database, jobs, turns
from maintenance.store.database import retry_on_conflict

_PAGE = 500
CHANGED = {"revision": F("revision") + 1}  # Add it to each write that can change a job's health.


@retry_on_conflict
def set_paused(name: str, paused: bool) -> bool:
    """A task's pause holds its jobs too, and leaves their own pauses alone. Returns whether anything changed."""
    state = jobs.read(name)
    if state.renamed:
        set_paused(_new_name(name, state.renamed), paused)
    change = {"paused": paused, "pause_changed_at": max(clock.now(), state.pause_changed_at + 0.001), **CHANGED}
    if paused:
        return _pause(state, change)
    if changed := _row(name).filter(paused=True).update(**change):
        turns.of(name).filter(paused=False, left_at=None).update(**turns.IN_LINE)
        turns.put_in_line([name])
    return bool(changed)


def restart_clocks(names: Collection[str]) -> None:
    """Count lateness from now, as after a resume. Nothing else marks the moment when a task is enabled again."""
    database.rows(Control).filter(name__in=names, paused=False).update(pause_changed_at=clock.now())


def note_change(names: Collection[str]) -> None:
    """Have the health of these jobs judged again, after a change to their failed items."""
    listed = sorted(names)
    for start in range(0, len(listed), _PAGE):
        database.rows(Control).filter(name__in=listed[start : start + _PAGE]).update(**CHANGED)


def _pause(state: State, change: dict[str, Any]) -> bool:
    """This acts even on a task that is paused already: it stops a forced run, and withdraws a stored request."""
    in_line = turns.of(state.name).exclude(ready_at=None)
    goes_on = state.forced or state.running or in_line.exists()
    _row(state.name).update(**change, forced_at=state.force_served, ready_at=None)
    in_line.update(forced_at=0.0, ready_at=None)
    return goes_on or not state.own_pause


@retry_on_conflict
def nudge(name: str) -> None:
    mark = Subquery(_row(JobId.parse(name).task).values("subject"))
    served, renamed = database.rows(TaskState).filter(name=name).values_list("nudges_served", mark).first() or (None, 0)
    if served is None or renamed:
        if (state := jobs.read(name)).renamed:
            return nudge(_new_name(name, state.renamed))
        served = state.nudges_served
    # Only the first unserved nudge sets the time, or a stream of them would hide an overdue task.
    since = Case(When(nudges__lte=served, then=Value(clock.now())), default=F("nudged_at"))
    _row(name).update(nudged_at=since, nudges=F("nudges") + 1)
    turns.put_in_line([name])


@retry_on_conflict
def record_win(state: State) -> None:
    """Store one nudge for a task that has won its chance but must wait for a worker, however many processes won."""
    _row(state.name).filter(nudges=state.nudges).update(nudged_at=state.now, nudges=state.nudges + 1)
    state.nudges, state.nudged_at = state.nudges + 1, state.now


@retry_on_conflict
def force(name: str, by: str = "", *, past_throttle: bool = False) -> None:
    """Store a request for a forced run. `by` is the user name of the person who asks for it."""
    if (state := jobs.read(name)).renamed:
        return force(_new_name(name, state.renamed), by, past_throttle=past_throttle)
    _row(name).update(
        forced_at=max(clock.now(), state.forced_at + 0.001, state.paused_at + 0.001),
        forced_by=charsets.fitted(Control, "forced_by", by),
        forced_past_throttle=past_throttle,
    )
    turns.put_in_line([name])


@retry_on_conflict
def withdraw(state: State) -> bool:
    """Take back the requests that have come since the run that holds this state began."""
    served = state.owner.nudges if state.owner else state.nudges_served
    _row(state.name).update(forced_at=0.0, nudges=served)
    return state.forced or state.nudges > served


@retry_on_conflict
def mark_queued(state: State, seconds: float) -> bool:
    """Mark the task as queued. Return False if another process has done so, since a task has only one message."""
    until = clock.now() + seconds
    taken = _row(state.name).filter(queued_until__lte=clock.now()).update(queued_until=until)
    state.queued_until = until
    return bool(taken)


@retry_on_conflict
def extend_mark(state: State) -> None:
    """Extend the queued mark once the message has been sent, unless a worker has cleared the mark already."""
    until = clock.now() + QUEUED_FOR
    if _row(state.name).filter(queued_until=state.queued_until).update(queued_until=until):
        state.queued_until = until


@retry_on_conflict
def expire_mark(name: str) -> None:
    _row(name).update(queued_until=0.0)


def _new_name(name: str, renamed: Renamed) -> str:
    """During a deploy, a process with the old code asks by the old name. The request must still reach the task."""
    job = JobId.parse(name)
    new = job._replace(task=renamed.to)
    if job.is_job:  # A job that the old code has just started has its subject or its values only under the old name.
        jobs.add([new], {new: subject} if (subject := _row(name).values_list("subject", flat=True).first()) else None)
    return new.name


def _row(name: str) -> QuerySet[Control]:
    return database.rows(Control).filter(name=name)
