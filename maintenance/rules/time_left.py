"""How far an open pass is, and its time left."""

import math
from typing import NamedTuple

from maintenance.rules.admission import Trigger
from maintenance.rules.options import Task
from maintenance.rules.result import Reason
from maintenance.rules.state import State

# A longer wait between two runs of a pass means that the site was down.
_LONGEST_WAIT, _LONGEST_WAIT_IN_LINE = 120.0, 600.0


class Outlook(NamedTuple):
    done: int
    total: int | None
    seconds_left: float | None

    def after_wait(self, wait: float) -> "Outlook":
        """Take in the wait for the next run. The estimate knows only the waits that the pass has had so far."""
        if self.seconds_left is None:
            return self
        return self._replace(seconds_left=None if math.isinf(wait) else max(self.seconds_left, wait))


def idle_seconds(state: State, until: float) -> float:
    """For how long the open pass had been paused or down by then. That is no working time, so it predicts nothing."""
    if state.last_end < state.progress.started:  # No run of this pass has ended yet.
        return 0.0
    gap = max(until - max(state.last_end, state.cooldown_until), 0.0)
    longest_wait = _LONGEST_WAIT_IN_LINE if state.id.is_job else _LONGEST_WAIT
    was_paused = state.paused or state.pause_changed_at > state.last_end
    return state.idle_seconds + (gap if was_paused or gap > longest_wait else 0.0)


def _started(state: State) -> float:
    """When the pass would have begun, had it never been idle."""
    return state.progress.started + idle_seconds(state, state.owner.started if state.owner else state.now)


def by_average(state: State) -> Outlook | None:
    """Estimate the time left from the average pace so far, which includes the ordinary waits between runs."""
    if not (progress := state.progress).open:
        return None
    done, handled = progress.counts.done, progress.counts.done + progress.counts.failed
    total = progress.total or progress.counts.last_size
    if total < handled or not total:
        return Outlook(done, None, None)
    return Outlook(
        done, total, (total - handled) * max(state.now - _started(state), 0.0) / handled if handled else None
    )


def outlook(task: Task, state: State) -> Outlook | None:
    """Estimate the time left. If requests serve the pass in short runs, count whole cycles of run and cooldown.

    A plain average would swing with every run. Just after the first, it includes no cooldown and is ten times too low.
    """
    average, counts = by_average(state), state.progress.counts
    if not average or not average.total or average.seconds_left is None or not _rests_between_slices(task, state):
        return average
    handled, in_this_run = counts.done + counts.failed, counts.run_done + counts.run_failed
    if state.running and state.owner:
        slice_at, handled_earlier = state.owner.started, handled - in_this_run
    else:
        slice_at, handled_earlier = max(state.now, state.cooldown_until), handled
    if handled_earlier <= 0:
        return average
    ahead = (average.total - handled_earlier) * (slice_at - _started(state)) / handled_earlier
    if (cycle := state.cooldown_until - (state.last_run or 0.0)) > state.last_duration:
        whole, part = divmod(ahead, cycle)
        ahead = whole * cycle + part * state.last_duration / cycle  # no cooldown follows the last slice
    if (left := slice_at + ahead - state.now) <= 0 and handled > handled_earlier:  # This run is slower.
        left = min(
            (average.total - handled) * (state.now - slice_at) / (handled - handled_earlier), average.seconds_left
        )
    return average._replace(seconds_left=max(left, 0.0))


def _rests_between_slices(task: Task, state: State) -> bool:
    """Whether a cooldown follows each run. None does on a worker, under the command, or between a task's jobs."""
    if task.is_job or state.queued:
        return False
    if state.running and state.owner:
        return state.owner.trigger == Trigger.REQUEST
    return state.last_reason in (Reason.BUDGET, Reason.MAX_ITEMS)
