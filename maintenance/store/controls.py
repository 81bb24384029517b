"""Requests to a task: pause, nudge, force, and the mark that a message is queued."""

from django.db.models import Case, F, QuerySet, Value, When

from maintenance.models import Control, TaskState
from maintenance.rules.state import State
from maintenance.store import clock, database, jobs, turns
from maintenance.store.database import retry_on_conflict

# A message can be lost, so the mark that one is on its way must expire.
QUEUED_FOR = 180.0


@retry_on_conflict
def set_paused(name: str, paused: bool) -> bool:
    """With all its jobs, if it has any. Returns whether that changed anything."""
    state = jobs.read(name)
    change = {"paused": paused, "resumed_at": max(clock.now(), state.resumed_at + 0.001)}
    if paused:
        return _pause(state, change)
    changed = _row(name).filter(paused=True).update(**change)
    changed += turns.of(name).filter(paused=True).update(**change, **turns.IN_LINE)
    turns.put_in_line([name])
    return bool(changed)


def note_disabled(names: list[str]) -> None:
    """Nothing marks the moment when a task is enabled again, so its clocks start from when it was last seen off."""
    now = clock.now()
    for name in names:
        _row(name).filter(paused=False).update(resumed_at=now)
        # Its jobs only every five minutes, since there may be thousands.
        turns.of(name).filter(paused=False, resumed_at__lt=now - 300).update(resumed_at=now)


def _pause(state: State, change: dict[str, float]) -> bool:
    """Even if it is paused already: the new time stops a forced run, and a stored request is withdrawn."""
    its_jobs = turns.of(state.name)
    goes_on = state.forced or state.running or its_jobs.exclude(paused=True, ready_at=None).exists()
    _row(state.name).update(**change, forced_at=state.force_served)
    its_jobs.update(**change, forced_at=0.0, ready_at=None)
    return goes_on or not state.paused


@retry_on_conflict
def nudge(name: str) -> None:
    served = database.rows(TaskState).filter(name=name).values_list("nudges_served", flat=True).first()
    if served is None:
        served = jobs.read(name).nudges_served
    # Only the first unserved nudge sets the time, or a stream of them would hide an overdue task.
    since = Case(When(nudges__lte=served, then=Value(clock.now())), default=F("nudged_at"))
    _row(name).update(nudged_at=since, nudges=F("nudges") + 1)
    turns.put_in_line([name])


@retry_on_conflict
def record_win(state: State) -> None:
    """A win that must wait for a worker is kept as one nudge, however many processes won."""
    _row(state.name).filter(nudges=state.nudges).update(nudged_at=state.now, nudges=state.nudges + 1)
    state.nudges, state.nudged_at = state.nudges + 1, state.now


@retry_on_conflict
def force(name: str) -> None:
    state = jobs.read(name)
    _row(name).update(forced_at=max(clock.now(), state.forced_at + 0.001, state.paused_at + 0.001))
    turns.put_in_line([name])


@retry_on_conflict
def withdraw(state: State) -> bool:
    """Take back the requests that have come since the run that holds this state began."""
    served = state.owner.nudges if state.owner else state.nudges_served
    _row(state.name).update(forced_at=0.0, nudges=served)
    return state.forced or state.nudges > served


@retry_on_conflict
def mark_queued(state: State, seconds: float) -> bool:
    """Take the right to queue the task's one message."""
    until = clock.now() + seconds
    taken = _row(state.name).filter(queued_until__lte=clock.now()).update(queued_until=until)
    state.queued_until = until
    return bool(taken)


@retry_on_conflict
def extend_mark(state: State) -> None:
    """The message has been sent. A mark that its worker has already cleared stays so."""
    until = clock.now() + QUEUED_FOR
    if _row(state.name).filter(queued_until=state.queued_until).update(queued_until=until):
        state.queued_until = until


@retry_on_conflict
def expire_mark(name: str) -> None:
    _row(name).update(queued_until=0.0)


def _row(name: str) -> QuerySet[Control]:
    return database.rows(Control).filter(name=name)
