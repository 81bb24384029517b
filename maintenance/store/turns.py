"""Keeps a task's jobs in a line, so that one indexed query finds the next job however many there are.

The line is ordered by `ready_at`, which is never later than the time at which the job may start. Anything that could
make a job due sets `ready_at` back to the job's last turn, so the job that was served longest ago comes first.
"""

from collections.abc import Collection
from typing import Any

from django.db.models import Case, F, Q, QuerySet, Value, When
from django.db.models.functions import Coalesce, Greatest, Least

from maintenance.models import Control
from maintenance.rules import missed_slots
from maintenance.rules.job_id import JobId
from maintenance.rules.state import State
from maintenance.store import clock, database
from maintenance.store.database import retry_on_conflict

IN_LINE: dict[str, Any] = {"ready_at": Coalesce("last_turn", 0.0)}


def of(task: str) -> QuerySet[Control]:
    return _rows().filter(parent=task)


def with_jobs(name: str) -> Q:
    """Picks the runs, failed items or alerts of a task and its jobs, or of one job."""
    return Q(task__in=_rows().filter(Q(name=name) | Q(parent=name)).values("name"))


@retry_on_conflict
def take(task: str, lease: float) -> tuple[str, float] | None:
    """Take the next job out of the line for one lease, and return its name and its new `ready_at`.

    If this process dies, the job comes back into the line when that time arrives.
    """
    while True:
        now = clock.now()
        line = of(task).filter(ready_at__lte=now).order_by("ready_at")
        if not (first := line.values_list("name", "ready_at").first()):
            return None
        if _rows().filter(name=first[0], ready_at=first[1]).update(ready_at=now + lease, last_turn=now):
            return first[0], now + lease


@retry_on_conflict
def take_named(name: str, lease: float) -> float:
    """Take this job out of the line for one lease, whatever its place. Return its new `ready_at`."""
    _rows().filter(name=name, left_at=None).update(ready_at=(taken := clock.now() + lease))
    return taken


@retry_on_conflict
def put_back(name: str, taken: float, ready_at: float | None) -> None:
    """Give a job its next place in the line, unless someone has made it due again since it was taken."""
    _rows().filter(name=name, ready_at=taken).update(ready_at=ready_at)


@retry_on_conflict
def put_in_line(names: Collection[str]) -> None:
    if jobs := [name for name in names if JobId.parse(name).is_job]:
        _rows().filter(name__in=jobs, left_at=None).update(**IN_LINE)


@retry_on_conflict
def reconsider_all() -> None:
    """Put every waiting job in line after a deploy, which ends back-offs and may have changed a window."""
    _rows().filter(parent__isnull=False, ready_at__gt=clock.now()).update(**IN_LINE)


@retry_on_conflict
def score_round(task: str, previous: float) -> None:
    """Before a scheduled round, score each job by whether it has waited in vain since the `previous` one was due."""
    missed = Q(ready_at__lte=clock.now()) & (Q(last_turn=None) | Q(last_turn__lt=previous))
    score(of(task).filter(left_at=None), missed)


def score(rows: QuerySet[Control], missed: Q) -> None:
    """Update the score that rules/missed_slots.py explains. Only the rows whose score changes are written."""
    step = Case(When(missed, then=missed_slots.FOR_A_MISS), default=missed_slots.FOR_A_HIT)
    new = Least(Greatest(F("missed_slots") + step, 0), missed_slots.HIGHEST)
    rows.exclude(missed_slots=new).update(missed_slots=new, revision=F("revision") + 1)


@retry_on_conflict
def start_round(task: str, *, slot: float | None, nudge: bool, forced_like: State | None) -> None:
    """Make each job due for the same reasons as its task: a cron slot, a nudge, or the forced request in its state."""
    now, changes = clock.now(), dict(IN_LINE)
    if slot:
        changes["round_slot"] = slot
    if nudge:
        # A job that is still in line keeps the time, or a stream of rounds would hide that it is overdue.
        since = Case(When(ready_at__lte=now, nudges__gt=0, then=F("nudged_at")), default=Value(now))
        changes = {"nudged_at": since, "nudges": F("nudges") + 1, **changes}
    if forced_like:
        changes |= forced_request(forced_like, now)
    of(task).filter(left_at=None).update(**changes)


def forced_request(state: State, at: float) -> dict[str, Any]:
    """Return the columns that copy this state's forced request to another row."""
    return {"forced_at": at, "forced_by": state.forced_by, "forced_past_throttle": state.forced_past_throttle}


@retry_on_conflict
def rest(task: str, until: float) -> None:
    """Keep requests from starting any of the task's jobs until this time."""
    _rows().filter(name=task).update(ready_at=until)


def _rows() -> QuerySet[Control]:
    return database.rows(Control)
