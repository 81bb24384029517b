"""Tells the time by the database's clock, so that hosts need not agree on the time."""

import sys
import time
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from maintenance.store.vendors.base import Vendor

_COARSEST_TICK = 0.002  # SQLite's clock can be this many seconds behind.

_skew = 0.0  # How many seconds the database's clock is ahead of this host's.


def now() -> float:
    return time.time() + _skew


def skew() -> float:
    """Return how many seconds the database's clock is ahead of this host's."""
    return _skew


def sql(vendor: Vendor) -> str:
    """Return SQL for the present time."""
    return repr(time.time()) if _is_faked() else vendor.now


def learn(asked: float, answer: float) -> None:
    """Adjust the skew to the time that the database gave in `answer` to a query sent at `asked`.

    The database read its clock at some point between `asked` and now. The skew moves only as far as that requires.
    """
    global _skew
    _skew = 0.0 if _is_faked() else min(max(_skew, answer - time.time()), answer - asked + _COARSEST_TICK)


def _is_faked() -> bool:
    """Whether time-machine or freezegun has moved Python's clock. Neither can move the database's."""
    machine, freezegun = sys.modules.get("time_machine"), sys.modules.get("freezegun.api")
    travelling = hasattr(machine, "escape_hatch") and machine and machine.escape_hatch.is_travelling()
    return bool(travelling or getattr(freezegun, "freeze_factories", None))


def to_datetime(moment: float) -> datetime:
    """Return the time as the site's own models hold it: aware, or in local time where USE_TZ is off."""
    aware = datetime.fromtimestamp(moment, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())
