"""Which clusters are alive, by our own stamps."""

import math
from collections.abc import Iterable, Mapping
from enum import Enum, auto

from maintenance import queues
from maintenance.rules.state import State
from maintenance.store import clock, jobs, key_values
from maintenance.store.key_values import Kind

LIVE_FOR = 180.0
# A stamp under the cluster's plain name is a sweep. These suffixes name its other stamps.
BUSY = " (busy)"  # its processes were alive
_SENT = " (sent)"  # a request or the command last sent it a sweep
_AWAITED = " (awaited)"  # they sent the first sweep that it has not answered
_SWEEP_EVERY = 55.0
_ANSWER_WITHIN = 30.0


class Standing(Enum):
    LIVE = auto()  # it takes our messages
    BUSY = auto()  # it is alive, but other jobs keep our messages waiting
    ABSENT = auto()


def stamp(name: str, suffix: str = "") -> None:
    key_values.put(Kind.CLUSTER, name + suffix, key=name + suffix)


def stamps() -> dict[str, float]:
    return dict(key_values.of_kinds(Kind.CLUSTER)[Kind.CLUSTER])


def standing(name: str, stamped: Mapping[str, float], known: Iterable[State]) -> Standing:
    if queues.get().why_unusable(name):
        return Standing.ABSENT
    # A cluster whose workers are all running our own tasks cannot sweep, so a live run counts too.
    running = any(state.running and state.owner and state.owner.cluster == name for state in known)
    if name in stamped and (running or _age(stamped, name) < LIVE_FOR):
        return Standing.LIVE
    if _age(stamped, name + BUSY) < LIVE_FOR:
        return Standing.BUSY
    # After a time with no traffic, and so with no sweeps, it gets a moment to answer the first.
    return Standing.LIVE if name in stamped and _age(stamped, name + _AWAITED) < _ANSWER_WITHIN else Standing.ABSENT


def read_standing(name: str) -> Standing:
    if queues.get().why_unusable(name):
        return Standing.ABSENT
    stamped = stamps()
    stale = name in stamped and _age(stamped, name) >= LIVE_FOR
    return standing(name, stamped, [*jobs.read_all().values(), *jobs.read_held_jobs()] if stale else ())


def is_live(name: str) -> bool:
    return read_standing(name) is not Standing.ABSENT


def take_sweep(name: str, stamped: Mapping[str, float]) -> bool:
    """Whether the caller should send a sweep: one a minute, and fewer while they go unanswered."""
    answered = name + _SENT not in stamped or stamped.get(name, 0.0) >= stamped[name + _SENT]
    if _age(stamped, name + _SENT) < (_SWEEP_EVERY if answered else LIVE_FOR):
        return False
    stamp(name, _SENT)
    if answered:
        stamp(name, _AWAITED)
    return True


def _age(stamped: Mapping[str, float], key: str) -> float:
    return clock.now() - stamped.get(key, -math.inf)
