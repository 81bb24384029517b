"""A process's cached guess at when each task may start. The runner checks against the database."""

import math
from dataclasses import replace
from typing import NamedTuple

from maintenance import runner
from maintenance.rules import admission
from maintenance.rules.admission import RunMode, Trigger
from maintenance.rules.options import Task
from maintenance.rules.state import State

GOOD_FOR = 5.0  # Seconds until the cached schedule is read again.
_CROWDED = 0.5  # If another process runs a task this soon after its cooldown, wins are plentiful.


class CachedSchedule(NamedTuple):
    win_at: float = 0.0  # From this time on, a win of the dice may start the task.
    start_at: float = math.inf  # From this time on, the task may be due without a win.
    left_to_others: bool = False  # Other processes keep the task busy, so this one ignores its wins.
    budget_wait: float = 0.0  # The last this many seconds before `win_at` hold back only wins, and no nudge.

    def after_locked(self, now: float) -> "CachedSchedule":
        """Look again shortly, after an attempt that found the task locked and learnt nothing else about it."""
        recheck = now + admission.RECHECK_RUNNING
        return CachedSchedule(max(self.win_at, recheck), max(self.start_at, recheck))

    def after_beaten(self, now: float, new: "CachedSchedule") -> "CachedSchedule":
        """Return the schedule after a win that came to nothing, because another process had just run the task.

        If that happens just as the cooldown ends, wins are plentiful: leave the task to that process.
        """
        crowded = now - self.win_at < _CROWDED and new.win_at > self.win_at
        return new._leave_to_others(now) if crowded else new

    def refreshed(self, now: float, new: "CachedSchedule") -> "CachedSchedule":
        """A task is left to others until a refresh finds that it could start and nobody runs it."""
        return new._leave_to_others(now) if self.left_to_others and new.win_at > now else new

    def _leave_to_others(self, now: float) -> "CachedSchedule":
        return CachedSchedule(max(self.win_at, now + 2 * GOOD_FOR), self.start_at, left_to_others=True)


NEVER = CachedSchedule(math.inf, math.inf)


class Outlook(NamedTuple):
    chances: dict[str, float]  # The probability of each task that may win now.
    due: list[str]
    changes_at: float  # When the passing of time next changes `chances` or `due`.


def of(task: Task, state: State) -> CachedSchedule:
    state = runner.with_local_cooldown(task, state)
    won, due = (admission.decide(task, state, mode, Trigger.REQUEST) for mode in (RunMode.WON, RunMode.IF_DUE))
    if not task.chance_gap or won.starts or math.isinf(won.at):
        return CachedSchedule(won.at, due.at)
    nudged = admission.decide(replace(task, chance_gap=0.0), state, RunMode.WON, Trigger.REQUEST)
    return CachedSchedule(won.at, due.at, budget_wait=won.at - nudged.at)


def until_refresh(now: float) -> CachedSchedule:
    return CachedSchedule(now + GOOD_FOR, math.inf)


def outlook(tasks: list[Task], cached: dict[str, CachedSchedule], now: float) -> Outlook:
    chances, due, changes = {}, [], [math.inf]
    for task in tasks:
        win_at, start_at, *_ = cached.get(task.name) or CachedSchedule()
        if start_at <= now:
            due.append(task.name)
        if task.probability and win_at <= now:
            chances[task.name] = task.probability
        changes += [start_at, win_at] if task.probability else [start_at]
    return Outlook(chances, due, min(at for at in changes if at > now))
