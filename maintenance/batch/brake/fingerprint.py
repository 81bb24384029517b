"""Tells whether a batch selects its rows by another rule than before, wherever the rule's values come from."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from django.core.exceptions import EmptyResultSet

from maintenance import text
from maintenance.batch.sources import locking
from maintenance.batch.sources.base import Source
from maintenance.batch.sources.queryset import QuerySetSource
from maintenance.store import clock

_MOMENT = re.compile(r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d+)?([+-]\d\d:\d\d)?)?")
_SHORTEST_AGE, _STEP = 60.0, 1.2


def of(source: Source) -> str:
    """The same rule may now and then get another fingerprint, which costs only one more count."""
    if isinstance(source, QuerySetSource):
        with suppress(EmptyResultSet):
            query = locking.unlocked(source.matching(retry=False)[0]).all().query
            sql, values = query.get_compiler(source.alias).as_sql()
            return text.digest(repr([sql, *(_rough_age(str(value)) for value in values)]))[:12]
    return text.digest(source.order)[:12]


def _rough_age(value: str) -> str:
    """A cut-off moves with the clock, so a time stands for how long ago it was. Some drivers give it as text."""
    with suppress(ValueError, OverflowError):
        if _MOMENT.fullmatch(value):
            moment = datetime.fromisoformat(value)
            age = clock.now() - moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            return f"{age < -_SHORTEST_AGE} {round(math.log(max(abs(age), _SHORTEST_AGE), _STEP))}"
    return value
