"""How a pass is divided among workers.

Each stretch of the ordering that is not done is in exactly one place: among the free ranges here, or in one worker's
cursor. Positions are only ever compared for equality, since the database alone knows their order.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from maintenance.rules.progress import CrashProbe, Position, Progress

MOST_WORKERS = 10_000
LARGEST = 100_000  # items in a range, which bounds the OFFSET that cuts it
OVERDUE = 1.5  # after this many times its intended length, what is left of a range is handed back
_GROWTH = 4


class Range(NamedTuple):
    after: Position | None  # None: from the top
    end: Position  # its last item
    probe: CrashProbe = CrashProbe()

    @property
    def suspect(self) -> bool:
        """A run died in it. It stays in one piece, so that the search for the cause starts where that run stood."""
        return bool(self.probe.deaths or self.probe.items_left)


@dataclass(frozen=True, kw_only=True)
class Split:
    """A split pass, as its task's row holds it. A worker is named by its row's key, such as "#0"."""

    since: int = 0  # the task's fencing number when it was split
    force: float = 0.0  # the stored request that it serves, which stands meanwhile so that every worker sees it
    cancelled: bool = False
    free: tuple[Range, ...] = ()  # the last is the frontier, and the others were handed back
    workers: Mapping[str, int] = field(default_factory=dict)  # about how many items each holds. 0: none
    used: int = 0  # of max_items, since the pass last had no worker
    retrier: str = ""  # the worker that has the ledger's retries
    closer: str = ""  # the worker that ends the pass, once the others have left
    halted: tuple[str, ...] = ()  # workers that must stop, because one has ended for a reason that binds them all
    halt: str = ""  # the reason that they are to give
    failure_already_counted: tuple[
        str, ...
    ] = ()  # workers that were there when a failure was counted, so that theirs is the same one
    alone: bool = False  # after an outage, one worker goes on by itself until an item succeeds in its turn
    in_a_row: int = 0  # new items that have failed on any worker, with no success between them
    done_then: int = 0  # how many items the pass had done when those began to fail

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
        """Free what the worker has not done. Unless it says how many items it `settled`, it is charged for all."""
        unused = 0 if settled is None else self.workers[worker] - settled
        return replace(
            self,
            free=_with(self.free, rest) if rest else self.free,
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
        """A new item has failed, when all workers together had done this many."""
        return replace(self, in_a_row=self.in_a_row + 1 if done == self.done_then else 1, done_then=done)


def rest_of(progress: Progress) -> Range | None:
    """What a cursor has yet to cover."""
    _, after, end, *_ = progress.cursor
    return Range(after, end, progress.probe) if progress.open and end and after != end else None


def seconds(workers: int) -> float:
    """How long a range should take. Leases queue on one row, so all workers together take 50 a second at most."""
    return max(0.5, workers / 50)


def next_size(size: int, settled: int, took: float, target: float) -> int:
    """From the last range's size, and how its items went. The first range is a single item."""
    fitting = settled * target / took if took > 0 else math.inf
    return int(max(1, min(fitting if settled else size * _GROWTH, size * _GROWTH, LARGEST)))


def _with(free: tuple[Range, ...], rest: Range) -> tuple[Range, ...]:
    for index, each in enumerate(free):
        if each.after == rest.end and not (each.suspect or rest.suspect):
            return (*free[:index], each._replace(after=rest.after), *free[index + 1 :])
    return (rest, *free)


def _without(workers: tuple[str, ...], worker: str) -> tuple[str, ...]:
    return tuple(each for each in workers if each != worker)
