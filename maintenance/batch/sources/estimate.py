"""How many rows a pass has left, found without holding up the run or reading a huge table."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.db import OperationalError
from django.db.models import QuerySet, UUIDField

from maintenance.batch.sources.columns import Column
from maintenance.rules.progress import Cursor
from maintenance.store.vendors.base import Vendor

_MOST_COUNTED = 2_000_000
_SAMPLE = 10_000
_SECONDS = 0.5  # The time limit for counting, and again for sampling.


def count(ranges: list[QuerySet[Any]], vendor: Vendor) -> int | None:
    """None if there are too many rows to count quickly."""
    with suppress(OperationalError), vendor.time_limit(_SECONDS):
        if (found := sum(rows.order_by().values("pk")[:_MOST_COUNTED].count() for rows in ranges)) < _MOST_COUNTED:
            return found
    return None


def rows_left(ranges: list[QuerySet[Any]], first: Column, cursor: Cursor, vendor: Vendor) -> int | None:
    """Count the rows if that is quick. Otherwise assume that all keys are as dense as the next few thousand."""
    if (counted := count(ranges, vendor)) is not None:
        return counted
    with suppress(OperationalError, ValueError, TypeError), vendor.time_limit(_SECONDS):
        if cursor.after and cursor.end and (row := ranges[-1].prefetch_related(None)[_SAMPLE : _SAMPLE + 1].first()):
            texts = (cursor.after.key[0], first.text(row), cursor.end.key[0])
            start, sampled, end = (
                UUID(each).int if isinstance(first.field, UUIDField) else int(each) for each in texts
            )
            return int(_SAMPLE * (end - start) / (sampled - start)) if sampled != start else None
    return None
