"""The period that a task is given as `run.since` and `run.until`. Times are seconds since the epoch."""

from collections.abc import Iterable
from datetime import datetime, tzinfo
from typing import NamedTuple

# A row gets its time before its transaction begins, and from the clock of another host. The margin allows for both.
MARGIN = 60.0
_UNSEEN_TRANSACTION = 240.0  # How long a transaction is taken to have been open, where the database does not say.
LONG_TRANSACTION = 3600.0  # After this, someone is told of a transaction that has written, and any other is ignored.
ENDLESS_TRANSACTION = 86400.0  # After this, even a transaction that has written is ignored.
_TICK = 1e-6


class Period(NamedTuple):
    since: float | None
    until: float


class OpenTransaction(NamedTuple):
    session: str = ""
    started: float | None = None  # None if the database does not let us see it.
    age: float = 0.0
    has_written: bool = True

    @property
    def is_waited_for(self) -> bool:
        return self.age < (ENDLESS_TRANSACTION if self.has_written else LONG_TRANSACTION)


def safe_end(began: float, transactions: Iterable[OpenTransaction], *, in_test: bool) -> float:
    """Return a time before which every row is committed, for work that `began` then.

    A test expects to see the row that it has just created, so it gets the margin only for a real open transaction.
    """
    starts = [each.started for each in transactions if each.is_waited_for]
    if not in_test:
        starts = [began, *(began - _UNSEEN_TRANSACTION if start is None else start for start in starts)]
    return min((start - MARGIN for start in starts if start is not None and start <= began), default=began + _TICK)


def following(since: float | None, end: float, naive_zone: tzinfo | None) -> Period:
    """Return the period after the one that ended at `since`. With USE_TZ off, rows hold the time in `naive_zone`.

    When the clocks go back, a naive time may be either of two moments. So no period ends within the repeated hour.
    A period is never quite empty, because its start is what identifies it.
    """
    while naive_zone and _is_repeated(end, naive_zone):
        end = end // 60 * 60 - 1
    return Period(since, round(max(end, since + _TICK) if since else end, 6))


def _is_repeated(moment: float, zone: tzinfo) -> bool:
    local = datetime.fromtimestamp(moment, zone)
    return local.replace(fold=0).utcoffset() != local.replace(fold=1).utcoffset()
