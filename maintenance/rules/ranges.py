"""How a pass is divided among workers.

Each stretch of the ordering that is not done is in exactly one place: among the free ranges here, or in one worker's
cursor. Positions are only ever compared for equality, since the database alone knows their order.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from maintenance.rules.progress import CrashProbe, Cursor, Position, Progress

MOST_WORKERS = 10_000
LARGEST = 100_000  # The most items in a range. This bounds the OFFSET of the query that finds a range's end.
OVERDUE = 1.5  # A worker hands the rest of a range back once it has taken this many times as long as intended.
_GROWTH = 4


class Range(NamedTuple):
    after: Position | None  # None: from the top
    end: Position  # its last item
    probe: CrashProbe = CrashProbe()

    @property
    def suspect(self) -> bool:
        """Whether a run died in this range. Such a range is not cut or merged, so that the cause can be found."""
        return bool(self.probe.deaths or self.probe.items_left)


@dataclass(frozen=True, kw_only=True)
class Split:
    """A split pass, as its task's row holds it. A worker is named by its row's key, such as "#0"."""

    since: int = 0  # The task's fencing number when the pass was split.
    force: float = 0.0  # The time of the stored request that the pass serves. It stays stored so all workers see it.
    cancelled: bool = False
    free: tuple[Range, ...] = ()  # The last is the part that nobody has reached yet. The others were handed back.
    workers: Mapping[str, int] = field(default_factory=dict)  # About how many items each worker holds.
    used: int = 0  # How much of max_items has been given out since the pass last had no worker.
    retrier: str = ""  # The worker that is retrying the failed items.
    closer: str = ""  # The worker that ends the pass, once the others have left.
    halted: tuple[str, ...] = ()  # Workers that must stop, because another ended for a reason that applies to all.
    halt: str = ""  # The reason that the halted workers are to give.
    # Workers that were present when another's failure was counted. If they fail too, it is taken for the same fault.
    failure_already_counted: tuple[str, ...] = ()
    alone: bool = False  # After an outage, one worker goes on by itself until the item at its cursor succeeds.
    in_a_row: int = 0  # New items that have failed on any worker, with no success between them.
    done_then: int = 0  # How many items the pass had done when those failures began.

    @property
    def drained(self) -> bool:
        return not self.free and not any(self.workers.values())

    def places(self, most: int) -> int:
        """How many more workers may join."""
        return 0 if self.closer or self.cancelled else max((1 if self.alone else most) - len(self.workers), 0)

    def others(self, worker: str) -> tuple[str, ...]:
        return tuple(each for each in self.workers if each != worker)

    def joined(self, worker: str) -> "Split":
        return replace(self, workers={**self.workers, worker: 0}, used=self.used if self.workers else 0)

    def leased(self, worker: str, size: int, edge: Position | None) -> tuple["Split", Range]:
        """Give the worker the first free range up to `edge`, its `size`th item, or with None the whole of it."""
        first, *rest = self.free
        if edge is not None and edge != first.end:
            first, rest = first._replace(end=edge), [Range(edge, first.end), *rest]
        return replace(self.granted(worker, size), free=tuple(rest)), first

    def granted(self, worker: str, size: int) -> "Split":
        return replace(self, workers={**self.workers, worker: size}, used=self.used + size)

    def handed_back(self, worker: str, rest: Range | None, settled: int | None = None) -> "Split":
        """Free the `rest` of a worker's range. Without `settled`, the whole range counts towards max_items."""
        unused = 0 if settled is None else self.workers[worker] - settled
        return replace(
            self,
            free=_with_range(self.free, rest) if rest else self.free,
            workers={**self.workers, worker: 0},
            used=self.used - unused,
            retrier="" if self.retrier == worker else self.retrier,
            failure_already_counted=_without(self.failure_already_counted, worker),
        )

    def left(self, worker: str, rest: Range | None, settled: int | None = None) -> "Split":
        return replace(
            self.handed_back(worker, rest, settled),
            workers={each: self.workers[each] for each in self.others(worker)},
            closer="" if self.closer == worker else self.closer,
            halted=_without(self.halted, worker),
        )

    def halting(self, worker: str, reason: str) -> "Split":
        return replace(self, halted=self.others(worker), halt=reason)

    def failed(self, done: int) -> "Split":
        """Count a new item's failure. `done` is how many items all workers together have done."""
        return replace(self, in_a_row=self.in_a_row + 1 if done == self.done_then else 1, done_then=done)


def whole(cursor: Cursor | None) -> tuple[Range, ...]:
    """Return the free ranges of a pass or sweep that has just begun with this cursor."""
    return (Range(None, cursor.end),) if cursor and cursor.end and not cursor.finished else ()


def rest_of(progress: Progress) -> Range | None:
    """Return the range that the cursor has yet to cover, if any."""
    _, after, end, *_ = progress.cursor
    return Range(after, end, progress.probe) if progress.open and end and after != end else None


def seconds(workers: int) -> float:
    """Return how long a range should take. Taking one locks the task's row, so aim at 50 a second in all, or fewer."""
    return max(0.5, workers / 50)


def next_size(size: int, settled: int, took: float, target: float) -> int:
    """Return the size of a worker's next range, given that it `settled` that many items in `took` seconds."""
    fitting = settled * target / took if took > 0 else math.inf
    return int(max(1, min(fitting if settled else size * _GROWTH, size * _GROWTH, LARGEST)))


def _with_range(free: tuple[Range, ...], rest: Range) -> tuple[Range, ...]:
    """Add a range to the free ones, and merge it with the one that follows it directly."""
    for index, each in enumerate(free):
        if each.after == rest.end and not (each.suspect or rest.suspect):
            return (*free[:index], each._replace(after=rest.after), *free[index + 1 :])
    return (rest, *free)


def _without(workers: tuple[str, ...], worker: str) -> tuple[str, ...]:
    return tuple(each for each in workers if each != worker)
