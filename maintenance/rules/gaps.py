"""How often a task that runs by chance has really been running."""

import math

from maintenance.rules.admission import Trigger
from maintenance.rules.options import Task
from maintenance.rules.state import State

_HOUR, _HOURS_COUNTED = 3600, 24
_FEWEST_RUNS = 3


def usual(task: Task, state: State) -> float | None:
    """The average seconds between the task's recent runs, or None if there are too few to tell."""
    automatic = sum(state.tallies.triggers.get(trigger, 0) for trigger in (Trigger.REQUEST, Trigger.SCHEDULE))
    if not task.probability or automatic < _FEWEST_RUNS:
        return None
    # Runs are counted by the hour, so after a pause the count starts with the first whole hour.
    first_hour = max(state.now // _HOUR - _HOURS_COUNTED, math.ceil(state.pause_changed_at / _HOUR))
    runs = {int(hour): counts[0] for hour, counts in state.tallies.hours.items() if int(hour) >= first_hour}
    if (count := min(sum(runs.values()), automatic)) >= _FEWEST_RUNS:
        return max(state.now - max(min(runs) * _HOUR, state.first_seen), 0.0) / count
    # A rare task is judged by its whole life, unless it was paused or has been quiet for much longer than that gap.
    gap = (state.now - state.first_seen) / automatic
    return gap if not state.pause_changed_at and state.now - (state.last_run or 0.0) < 3 * gap else None
