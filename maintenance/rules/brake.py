"""When a pass is so large that a person must approve it, and what is remembered in order to tell."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal, NamedTuple

from django.utils.translation import gettext as _

from maintenance.rules import deletions, values
from maintenance.rules.deletions import Deletions

SHARE, ROWS, TIMES = 0.5, 100, 10  # The figures in the three conditions.
_MONTH, _YEAR = 30 * 86400.0, 366 * 86400.0
_APPROVAL_MARGIN = 0.2  # Rows go on ageing between the count that a person saw and the pass.
_SOONEST_RECOUNT, _LATEST_RECOUNT = 300.0, 3600.0

# An int is a count of items, and a float is a share of the table. "auto" stands for the three conditions.
ConfirmOver = int | float | Literal["auto"]


def parse_confirm_over(value: Any) -> ConfirmOver:
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    for parser in (values.count, values.fraction):
        try:
            parsed: int | float = parser(value)
        except ValueError:
            continue
        return parsed
    raise ValueError(
        'must be a share of the table, such as "50%" or 0.5, a number of items, such as 1000, or None for no brake'
    )


class Figures(NamedTuple):
    """What is known about a pass. A figure that is None has not been counted, and is taken to be the worst."""

    items: int
    share: float | None = None  # How much of its table the pass takes.
    rows: int | None = None  # The rows that it deletes, with their dependants.


def is_too_large(figures: Figures, confirm_over: ConfirmOver, largest: int) -> bool:
    """Whether the pass needs approval. `largest` is the size of the largest earlier pass that counts."""
    items, share, rows = figures
    if isinstance(confirm_over, int):
        return items > confirm_over
    if isinstance(confirm_over, float):
        return items > 0 and (1.0 if share is None else share) > confirm_over
    return (share is None or share > SHARE) and (rows is None or rows > ROWS) and items > TIMES * largest


def share_of(items: int, table: int | None) -> float | None:
    return None if table is None else items / max(table, items, 1)


def safe_without_a_count(confirm_over: ConfirmOver, largest: int, table: int | None) -> int:
    """Return how many items a pass may take when nobody can tell how many it has."""
    if isinstance(confirm_over, int):
        return confirm_over
    return math.floor(confirm_over * (table or 0)) if isinstance(confirm_over, float) else max(TIMES * largest, ROWS)


class Passes(NamedTuple):
    """The largest pass of each month in the last year. It is kept here because the run history is pruned."""

    had_first: bool = False  # The first pass clears what has piled up over years, so it is no yardstick.
    largest: tuple[tuple[float, int], ...] = ()  # When each ended, and how many items it had.

    def added(self, size: int, now: float) -> "Passes":
        if not size or not self.had_first:
            return self._replace(had_first=self.had_first or size > 0)
        if any(at // _MONTH >= now // _MONTH and earlier >= size for at, earlier in self.largest):
            return self
        kept = [(at, earlier) for at, earlier in self.largest if earlier > size and at > now - _YEAR]
        return self._replace(largest=(*kept, (now, size)))

    def largest_at(self, now: float) -> int:
        return max((size for at, size in self.largest if at > now - _YEAR), default=0)


class HeldBy(StrEnum):
    SIZE = "size"  # The three conditions, or confirm_over.
    ROUND = "round"  # The same, but for the running total of the task's jobs.
    FIRST_PASS = "first_pass"
    AT_MOST = "at_most"


@dataclass(frozen=True, kw_only=True)
class Hold:
    """A pass that has been stopped, as it was last counted."""

    by: HeldBy
    at: float
    items: int | None  # The whole pass, including what is done. None if it could not be counted.
    done: int = 0
    deletions: Deletions | None = None  # What the rest of the pass would delete, if it is a purge.
    confirm_over: ConfirmOver = "auto"
    largest: int = 0
    round_items: int = 0
    at_most: int | None = None
    version: str = ""  # The code that counted it, as in Task.version.
    selection: str = ""  # A digest of the query that chose its items.


class Approval(NamedTuple):
    asked_at: float  # Names the question that it answers. See Brake.asked_at.
    at: float
    items: int | None  # None: a pass of unknown size was approved.
    past_at_most: bool = False
    version: str = ""  # These two are those of the Hold. They are empty if the pass was approved in advance.
    selection: str = ""

    @classmethod
    def of(cls, hold: Hold, asked_at: float, now: float, *, past_at_most: bool) -> "Approval":
        return cls(asked_at, now, hold.items, past_at_most, hold.version, hold.selection)

    @property
    def most_items(self) -> float:
        return math.inf if self.items is None else with_margin(self.items)


def with_margin(items: int) -> int:
    return items + math.ceil(items * _APPROVAL_MARGIN)


class Brake(NamedTuple):
    """What a job's state row holds for the brake."""

    passes: Passes = Passes()
    hold: Hold | None = None
    # When this pass last began to wait, or 0. Only an approval that names this time counts, so none outlives its pass.
    asked_at: float = 0.0
    room: int = 0  # How many more items the open pass may take before it is judged again.
    rule: str = ""  # A digest of the code and options under which that room was given.

    def held(self, hold: Hold, *, was_waiting: bool) -> "Brake":
        """A pass that is held again after an approval needs a new one."""
        asked_at = self.asked_at if was_waiting else max(hold.at, self.asked_at + 0.001)
        return self._replace(hold=hold, asked_at=asked_at, room=0)

    def closed(self, size: int, now: float) -> "Brake":
        return Brake(self.passes.added(size, now))

    def recount_after(self, now: float) -> float:
        """Return the seconds until a waiting pass is counted again, in case its rule or its rows have changed."""
        return min(max(now - self.asked_at, _SOONEST_RECOUNT), _LATEST_RECOUNT)


def explained(hold: Hold, *, samples: bool = False) -> list[str]:
    """Say what the pass would do, and why that needs approval."""
    said = []
    if hold.done and hold.by is not HeldBy.AT_MOST:
        said.append(_("Its work grew while it ran, so it was stopped after %(n)s items.") % {"n": f"{hold.done:,}"})
    if hold.deletions:
        said += deletions.sentences(hold.deletions, samples=samples)
    elif hold.items is None:
        said.append(_("Its items could not be counted."))
    else:
        said.append(_("It has %(n)s items to handle in all.") % {"n": f"{hold.items:,}"})
    return [reason(hold), *said] if hold.by is HeldBy.AT_MOST else [*said, reason(hold)]


def reason(hold: Hold) -> str:
    if hold.by is HeldBy.AT_MOST:
        message = _("It is expected to handle at most %(limit)d items, so it was stopped after %(done)d. More remain.")
        return message % {"limit": hold.at_most, "done": hold.done}
    if hold.by is HeldBy.FIRST_PASS:
        return _("It always needs approval the first time.")
    start = ""
    if hold.by is HeldBy.ROUND:
        start = _("Together with the task's other jobs, that comes to %(n)s items.") % {"n": f"{hold.round_items:,}"}
    return f"{start} {_comparison(hold)}".strip()


def _comparison(hold: Hold) -> str:
    limit = hold.confirm_over
    if limit != "auto":
        shown = f"{limit:,}" if isinstance(limit, int) else f"{limit * 100:g}%"
        if hold.items is None:
            return _("It may go beyond the %(limit)s that it is allowed without approval.") % {"limit": shown}
        return _("That is more than the %(limit)s that it is allowed without approval.") % {"limit": shown}
    if not hold.largest:
        return _("The amount is large, and no earlier run shows that so much is normal.")
    message = _("That is more than ten times the most that it handled at once in the last year, which was %(n)s.")
    return message % {"n": f"{hold.largest:,}"}
