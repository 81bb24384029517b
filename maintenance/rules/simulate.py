"""How often a task would run at a given traffic."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from random import Random

from maintenance.rules import waits, window
from maintenance.rules.admission import RunMode, decide
from maintenance.rules.options import Task
from maintenance.rules.state import State

_RUNS = 5000
_CRON_RUNS = 1000
_WEEK = 7 * 86400.0
_LONGEST = 1000 * 365 * 86400.0  # dates run out soon after


@dataclass(frozen=True)
class Forecast:
    runs_per_day: float = 0.0
    usual_gap: float | None = None  # seconds from one start to the next: the median
    p99_gap: float | None = None
    share_running: float = 0.0


def forecast(task: Task, rps: float, duration: float, now: float, random: Random, *, cluster: bool = True) -> Forecast:
    """Plays out successful runs of this duration. Due work starts at once on a cluster, and else with a request."""
    rate, rest = rps * task.probability, waits.cooldown(task.cooldown, duration)
    if task.once or not (rate or task.at_least_every or task.cron) or not (cluster or rps):
        return Forecast()
    task = replace(task, for_each=None)  # a run stands for a round of its jobs
    starts, state = [now], State(name=task.name, first_seen=now, now=now, last_duration=duration)
    for _ in range((_CRON_RUNS if task.cron else _RUNS) + 1):
        state.last_run = state.slots_served_until = starts[-1]
        state.now = state.served_at = starts[-1] + duration
        state.cooldown_until = state.now + rest
        won = _after(task, decide(task, state, RunMode.WON).at, random.expovariate(rate)) if rate else math.inf
        start = max(state.now, min(won, due := decide(task, state).at))
        if due < won and not cluster:
            start = _after(task, start, random.expovariate(rps))
        if start - now > _LONGEST:
            break
        starts.append(start)
    gaps = sorted(later - earlier for earlier, later in pairwise(starts[1:]))
    if not sum(gaps):
        return Forecast()
    mean = sum(gaps) / len(gaps)
    if task.window and starts[-1] - starts[1] < 4 * _WEEK:  # too few openings were played out to stand for the rest
        share_open = window.seconds_open(task.window, task.timezone, now, now + _WEEK) / _WEEK
        weeks, beyond = divmod(starts[-1] - starts[1], _WEEK)
        part = window.seconds_open(task.window, task.timezone, starts[1], starts[1] + beyond)
        mean = (weeks * _WEEK + part / share_open) / len(gaps)
    return Forecast(86400 / mean, gaps[len(gaps) // 2], gaps[int(len(gaps) * 0.99)], duration / mean)


def _after(task: Task, start: float, seconds: float) -> float:
    """When that long a wait for a request ends. One that comes while the window is closed starts nothing."""
    if not task.window or start + seconds > _LONGEST:
        return start + seconds
    if seconds > _WEEK:
        weeks, seconds = divmod(seconds, window.seconds_open(task.window, task.timezone, start, start + _WEEK))
        if (start := start + weeks * _WEEK) > _LONGEST:
            return start
    while True:
        start = window.next_open(task.window, task.timezone, start)
        if (left := window.next_close(task.window, task.timezone, start) - start) > seconds:
            return start + seconds
        start, seconds = start + left, seconds - left
