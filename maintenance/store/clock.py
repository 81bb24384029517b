"""The one clock: the database's, so that hosts need not agree on the time."""

import time
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

_NOW = {
    "postgresql": "date_part('epoch', clock_timestamp())",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
    "mysql": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
}
_SQLITE_TICK = 0.002

_skew = 0.0
travelled = 0.0  # moved only by maintenance.testing


def now() -> float:
    return time.time() + _skew + travelled


def sql(vendor: str) -> str:
    return f"({_NOW[vendor]} + {travelled!r})" if travelled else _NOW[vendor]


def learn(asked: float, answer: float) -> None:
    """Correct this host's clock by the least that fits the database's answer to a query sent at `asked`."""
    global _skew
    answer -= travelled
    _skew = min(max(_skew, answer - time.time()), answer - asked + _SQLITE_TICK)


def to_datetime(moment: float) -> datetime:
    """In the form that the site's own models use: aware, or local time where USE_TZ is off."""
    aware = datetime.fromtimestamp(moment, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())
