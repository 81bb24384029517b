"""How often a task would run at a given traffic."""

import math
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from maintenance.rules import waits
from maintenance.rules.admission import Ask, decide
from maintenance.rules.options import Task
from maintenance.rules.state import State

_RUNS = 5000
_CRON_RUNS = 1000


@dataclass(frozen=True)
class Forecast:
    runs_per_day: float = 0.0
    usual_gap: float | None = None  # seconds from one start to the next: the median
    p99_gap: float | None = None
    share_running: float = 0.0


def forecast(task: Task, rps: float, duration: float, now: float, random: Random, *, cluster: bool = True) -> Forecast:
    """Plays out successful runs of this duration. Due work starts at once on a cluster, and else with a request."""
    rate, rest = rps * task.probability, waits.cooldown(task.cooldown, duration)
    if not (rate or task.at_least_every or task.cron) or not (cluster or rps):
        return Forecast()
    starts, state = [now], State(name=task.name, first_seen=now, now=now)
    for _ in range((_CRON_RUNS if task.cron else _RUNS) + 1):
        state.last_run = state.calendar_at = starts[-1]
        state.now = state.served_at = starts[-1] + duration
        state.cooldown_until = state.now + rest
        won = decide(task, state, Ask.WON).at + random.expovariate(rate) if rate else math.inf
        start = max(state.now, min(won, due := decide(task, state).at))
        if due < won and not cluster:
            start += random.expovariate(rps)
        if start - now > 1000 * 365 * 86400:  # dates run out soon after
            break
        starts.append(start)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts[1:]))
    if not sum(gaps):
        return Forecast()
    mean = sum(gaps) / len(gaps)
    return Forecast(86400 / mean, gaps[len(gaps) // 2], gaps[int(len(gaps) * 0.99)], duration / mean)
