"""How many rows some QuerySets hold, found within a time limit however large their table is."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.db import OperationalError, connections
from django.db.models import Q, QuerySet

from maintenance.store import vendors

T = TypeVar("T")

_SHORTEST_LIMIT = 0.01  # To the servers, a limit that rounds to zero milliseconds means no limit.
_LONGEST_READ_ON_SQLITE = 1.0  # Unless the site chose WAL, nobody can commit during a read.
_STRETCHES, _ROWS_PER_STRETCH = 10, 1000


class TooMuch(Exception):
    """Counting has used up its time or its memory."""


class Size(NamedTuple):
    rows: int | None
    exact: bool


class Deadline:
    """The time that is left for counting on one database."""

    def __init__(self, alias: str, seconds: float) -> None:
        self._alias, self._end = alias, time.monotonic() + seconds

    @property
    def seconds_left(self) -> float:
        return max(self._end - time.monotonic(), 0.0)

    def part(self, share: float) -> "Deadline":
        return Deadline(self._alias, share * self.seconds_left)

    def check(self) -> None:
        if time.monotonic() >= self._end:
            raise TooMuch

    def read(self, query: Callable[[], T], *, may_be_long: bool = False) -> T:
        """Call `query`, and have the database stop it at the deadline. SQLite stops it sooner, unless `may_be_long`."""
        self.check()
        vendor, began = vendors.of(self._alias), time.monotonic()
        limit = max(self._end - began, _SHORTEST_LIMIT)
        limit = min(limit, _LONGEST_READ_ON_SQLITE) if vendor.one_writer and not may_be_long else limit
        try:
            with vendor.time_limit(limit):
                return query()
        except OperationalError as error:
            # An earlier error, such as a missing table, is not the time limit's. The servers round the limit down.
            if time.monotonic() - began < 0.9 * limit:
                raise
            raise TooMuch from error


def values(rows: QuerySet[Any], columns: Sequence[str]) -> QuerySet[Any, Any]:
    """Select these columns, with no lock and once for each row. They must include the primary key."""
    chosen = rows.prefetch_related(None).order_by().values_list(*columns)
    chosen.query.select_for_update = False
    return chosen.distinct() if len(chosen.query.alias_map) > 1 else chosen


def key_columns(model: Any) -> list[str]:
    return [field.attname for field in model._meta.pk_fields]


def whole_table(rows: QuerySet[Any]) -> QuerySet[Any]:
    table: QuerySet[Any] = rows.model._base_manager.using(rows.db)
    return table


def size(parts: Sequence[QuerySet[Any]], deadline: Deadline) -> Size:
    """Count the rows if there is time, and estimate them otherwise. The parts must have no row in common."""
    with suppress(TooMuch):
        return Size(_count(parts, Q(), deadline.part(0.7)), exact=True)
    with suppress(TooMuch):
        return Size(_extrapolate(parts, deadline), exact=False)
    return Size(None, exact=False)


def _count(parts: Sequence[QuerySet[Any]], among: Q, deadline: Deadline) -> int:
    return sum(deadline.read(values(part.filter(among), key_columns(part.model)).count) for part in parts)


def _extrapolate(parts: Sequence[QuerySet[Any]], deadline: Deadline) -> int | None:
    """Count in short stretches that are spread evenly over the keys. That needs integers or UUIDs as keys."""
    keys = whole_table(parts[0]).order_by("pk").values_list("pk", flat=True)
    lowest, highest = deadline.read(keys.first), deadline.read(keys.last)
    if not isinstance(lowest, int | UUID) or highest is None:
        return None
    connection = connections[keys.db]
    if isinstance(lowest, UUID) and connection.vendor == "mysql" and connection.features.has_native_uuid_field:
        return None  # MariaDB sorts a UUID by its last part first, so a range of numbers is no range of keys.
    width = -((int(lowest) - int(highest) - 1) // _STRETCHES)
    estimate = 0.0
    for start in range(int(lowest), int(highest) + 1, width):
        stop = min(start + width - 1, int(highest))
        first, last = (UUID(int=each) if isinstance(lowest, UUID) else each for each in (start, stop))
        edge = deadline.read(keys.filter(pk__range=(first, last))[_ROWS_PER_STRETCH : _ROWS_PER_STRETCH + 1].first)
        last = last if edge is None else edge
        estimate += _count(parts, Q(pk__range=(first, last)), deadline) * (stop - start + 1) / (int(last) - start + 1)
    return round(estimate)
