"""Records the signs of life from each cluster, and says which clusters are alive."""

import math
from collections.abc import Iterable
from enum import Enum, auto

from maintenance import queues
from maintenance.models import Cluster
from maintenance.rules.state import State
from maintenance.store import clock, database, jobs

_LIVE_FOR = 180.0
_SWEEP_EVERY = 55.0
_ANSWER_WITHIN = 30.0


class Standing(Enum):
    LIVE = auto()  # It takes our messages.
    BUSY = auto()  # It is alive, but other jobs keep our messages waiting.
    ABSENT = auto()


def stamp(name: str) -> None:
    """Record that a worker of this cluster has just taken one of our messages, or is free to take one."""
    _set_to_now(name, "swept_at")


def stamp_busy(name: str) -> None:
    _set_to_now(name, "busy_at")


def read(names: Iterable[str]) -> list[Cluster]:
    """Return a row for each name, in order. A cluster that was never heard from gets a blank one."""
    stored = {cluster.name: cluster for cluster in database.rows(Cluster)}
    return [stored.get(name) or Cluster(name=name) for name in names]


def has_fallen_silent(cluster: Cluster) -> bool:
    """Whether the cluster has swept before, but not lately."""
    return cluster.swept_at is not None and _age(cluster.swept_at) >= _LIVE_FOR


def standing(cluster: Cluster, states: Iterable[State]) -> Standing:
    """`states` must include the running tasks and jobs if the cluster has fallen silent."""
    if queues.get().why_unusable(cluster.name):
        return Standing.ABSENT
    has_swept = cluster.swept_at is not None
    # A cluster whose workers are all running our own tasks cannot sweep, so a live run counts too.
    running = any(state.running and state.owner and state.owner.cluster == cluster.name for state in states)
    if has_swept and (running or not has_fallen_silent(cluster)):
        return Standing.LIVE
    if _age(cluster.busy_at) < _LIVE_FOR:
        return Standing.BUSY
    # After a time with no traffic, and so with no sweeps, the cluster gets a moment to answer the first one.
    return Standing.LIVE if has_swept and _age(cluster.awaited_since) < _ANSWER_WITHIN else Standing.ABSENT


def read_standing(name: str) -> Standing:
    if queues.get().why_unusable(name):
        return Standing.ABSENT
    (cluster,) = read([name])
    states = [*jobs.read_all().values(), *jobs.read_held_jobs()] if has_fallen_silent(cluster) else []
    return standing(cluster, states)


def is_live(name: str) -> bool:
    return read_standing(name) is not Standing.ABSENT


def take_sweep(name: str) -> bool:
    """Whether the caller should send a sweep: one a minute, and fewer while they go unanswered."""
    (cluster,) = read([name])
    answered = (cluster.swept_at or 0.0) >= (cluster.sweep_sent_at or 0.0)
    if _age(cluster.sweep_sent_at) < (_SWEEP_EVERY if answered else _LIVE_FOR):
        return False
    _set_to_now(name, "sweep_sent_at", *(["awaited_since"] if answered else []))
    return True


def _set_to_now(name: str, *columns: str) -> None:
    row, times = database.rows(Cluster).filter(name=name), dict.fromkeys(columns, clock.now())
    if not row.update(**times):
        # Another process may be creating the row to set another column, so the update is repeated afterwards.
        database.rows(Cluster).bulk_create([Cluster(name=name)], ignore_conflicts=True)
        row.update(**times)


def _age(moment: float | None) -> float:
    return math.inf if moment is None else clock.now() - moment
