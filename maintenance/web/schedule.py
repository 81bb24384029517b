"""A process's guess at which tasks are resting or due. The runner has the last word."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from maintenance import runner
from maintenance.declare.registry import Task
from maintenance.rules import admission
from maintenance.rules.state import State

GOOD_FOR = 5.0
_WHILE_HELD = 1.0
_CROWDED = 0.5


class CachedSchedule(NamedTuple):
    win_at: float = 0.0  # from when a win is worth acting on
    start_at: float = math.inf  # from when it is worth a knock without one
    sitting_out: bool = False  # other processes keep the task busy, so wins here are left alone


@dataclass(frozen=True)
class Outlook:
    awake: dict[str, float]  # the chances of the tasks that may win now
    due: list[str]
    changes_at: float


def of(task: Task, state: State) -> CachedSchedule:
    state = runner.localise(task, state)
    not_before = max(state.queued_until, state.now + _WHILE_HELD if state.running else 0.0)
    return CachedSchedule(
        max(admission.win_at(task, state), not_before), max(admission.start_at(task, state), not_before)
    )


def held(now: float, old: CachedSchedule) -> CachedSchedule:
    """After Redis turned us away, when nothing else is known."""
    return CachedSchedule(max(old.win_at, now + _WHILE_HELD), max(old.start_at, now + _WHILE_HELD))


def beaten(now: float, old: CachedSchedule, new: CachedSchedule) -> CachedSchedule:
    """After a win that another process had acted on first.

    If that happens just as the task wakes, wins are plentiful: leave the task to that process.
    """
    crowded = now - old.win_at < _CROWDED and new.win_at > old.win_at
    return _sit_out(now, new) if crowded else new


def refreshed(now: float, old: CachedSchedule, new: CachedSchedule) -> CachedSchedule:
    """A process sits out until a look finds the task awake, with nobody running it."""
    return _sit_out(now, new) if old.sitting_out and new.win_at > now else new


def asleep(now: float) -> CachedSchedule:
    return CachedSchedule(now + GOOD_FOR, math.inf)


def outlook(tasks: list[Task], hints: dict[str, CachedSchedule], now: float) -> Outlook:
    awake, due_now, changes_at = {}, [], math.inf
    for task in tasks:
        win_at, start_at, _ = hints.get(task.name) or CachedSchedule()
        if start_at <= now:
            due_now.append(task.name)
        else:
            changes_at = min(changes_at, start_at)
        if task.probability and win_at <= now:
            awake[task.name] = task.probability
        elif task.probability:
            changes_at = min(changes_at, win_at)
    return Outlook(awake, due_now, changes_at)


def _sit_out(now: float, hint: CachedSchedule) -> CachedSchedule:
    return CachedSchedule(max(hint.win_at, now + 2 * GOOD_FOR), hint.start_at, sitting_out=True)
