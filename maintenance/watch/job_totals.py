"""The sums that only the jobs' JSON can give. Each is read for all tasks at once, when it is first asked for."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import chain

from maintenance.rules import time_left
from maintenance.rules.options import Task
from maintenance.rules.settle import COUNTERS_KEPT
from maintenance.rules.state import Tallies
from maintenance.rules.time_left import Outlook
from maintenance.store import summaries


class Totals:
    def __init__(self, tasks: Collection[Task], forgotten: list[tuple[str, Tallies]], now: float) -> None:
        self._tasks, self._forgotten, self._now = tasks, forgotten, now

    @cached_property
    def outlooks(self) -> dict[str, Outlook]:
        """Open passes take turns, so each one's time left has the others in it, and the longest is the task's."""
        found: dict[str, Outlook] = {}
        for name, stored in summaries.open_passes(self._tasks):
            if one := time_left.by_average(stored, self._now):
                done, total, seconds = found.get(name, Outlook(0, 0, 0.0))
                found[name] = Outlook(
                    done + one.done,
                    None if total is None or one.total is None else total + one.total,
                    None if seconds is None or one.seconds_left is None else max(seconds, one.seconds_left),
                )
        return found

    @cached_property
    def tallies(self) -> dict[str, Tallies]:
        return _summed(chain(self._forgotten, summaries.tallies(self._tasks)))

    @cached_property
    def counters(self) -> dict[str, Tallies]:
        return _summed(chain(self._forgotten, summaries.tallies(self._tasks, with_counters=True)))


def _summed(rows: Iterable[tuple[str, Tallies]]) -> dict[str, Tallies]:
    found: dict[str, Tallies] = defaultdict(lambda: Tallies(triggers=Counter()))
    for name, one in rows:
        total = found[name]
        for hour, counts in one.hours.items():
            total.hours[hour] = [a + b for a, b in zip(total.hours.get(hour, [0, 0, 0, 0]), counts, strict=True)]
        total.output += one.output
        total.unwatched_until = max(total.unwatched_until, one.unwatched_until)
        total.triggers.update(one.triggers)
        for counter, amount in one.counters.items():
            total.counters[counter] = total.counters.get(counter, 0) + amount
        total.fallen += [counter for counter in one.fallen if counter not in total.fallen]
    for total in found.values():  # every job may name counters of its own
        total.counters, total.triggers = dict(sorted(total.counters.items())[:COUNTERS_KEPT]), dict(total.triggers)
    return found
