"""Whether a batch keeps up with its work, judged by counting the waiting items between its runs."""

from typing import NamedTuple

MEASURE_EVERY = 10.0
_PERIOD = 240.0
_LONGEST_GAP = 120.0  # A longer wait between two counts may be a pause or an outage, so the rest is not counted.
_PERIODS_TO_BE_BEHIND = 2  # One bulk import makes a backlog grow in one period.


class Count(NamedTuple):
    items: int
    # Rows that leave items() once they are handled are all waiting. If they stay, only those after the cursor are.
    spans_passes: bool


class Backlog(NamedTuple):
    latest: Count
    measured_at: float
    at_period_start: int
    seconds_in_period: float = 0.0
    periods_grown: int = 0  # in a row
    catching_up: bool = False  # It has grown at some point, so the default cooldown is short until it is gone.

    @property
    def keeps_growing(self) -> bool:
        return self.periods_grown >= _PERIODS_TO_BE_BEHIND


def measured(old: Backlog | None, count: Count, now: float) -> Backlog:
    if old is None or old.latest.spans_passes != count.spans_passes:
        return Backlog(count, now, count.items)
    new = old._replace(
        latest=count,
        measured_at=now,
        seconds_in_period=old.seconds_in_period + min(now - old.measured_at, _LONGEST_GAP),
        catching_up=old.catching_up or count.items > old.latest.items,
    )
    if new.seconds_in_period < _PERIOD:
        return new
    periods_grown = old.periods_grown + 1 if count.items > old.at_period_start else 0
    return new._replace(at_period_start=count.items, seconds_in_period=0.0, periods_grown=periods_grown)


def after_pass(old: Backlog | None, count: Count | None, pass_size: int, now: float) -> Backlog | None:
    """A pass ends at the row that was last when it began, so its end does not mean that the batch has caught up."""
    if old and count and count.spans_passes and count.items > pass_size / 2:
        return measured(old, count, now)
    return None
