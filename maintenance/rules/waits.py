"""How long to wait: after a run, after a failure, and before an item's retry."""

AFTER_STOP = 30.0
_CHANCE_GAP_FOR_EACH = 3.0
_LONGEST_CHANCE_GAP = 60.0


def cooldown(declared: float | None, duration: float, *, catching_up: bool = False) -> float:
    """By default a task works for a tenth of the time, whatever the traffic, or for half of it to catch up."""
    return min(max(duration if catching_up else 9 * duration, 1.0), 300.0) if declared is None else declared


def chance_gap(tasks: int) -> float:
    """Return how long after its last run chance may start a task, when this many tasks run by chance.

    Every run has a fixed cost. Without a shared budget, each new task would take more from a busy site.
    """
    return min(_CHANCE_GAP_FOR_EACH * (tasks - 1), _LONGEST_CHANCE_GAP)


def back_off(failures: int, jitter: float) -> float:
    """10 s, doubling to an hour. Jitter, from 0 to 1, adds up to a fifth, or takes it off the hour."""
    doubled = 10.0 * 2.0 ** min(failures - 1, 9)
    return doubled * (1 + jitter / 5) if doubled < 3600 else 3600 * (1 - jitter / 5)


def retry_delay(first: float, tries: int) -> float:
    return min(first * 4.0 ** min(tries - 1, 30), max(first, 86400.0))
