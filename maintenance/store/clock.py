"""The one clock: the database's, so that hosts need not agree on the time."""

import sys
import time
from datetime import UTC, datetime

from django.conf import settings
from django.utils import timezone

from maintenance.store.vendors.base import Vendor

_COARSEST_TICK = 0.002  # SQLite's

_skew = 0.0


def now() -> float:
    return time.time() + _skew


def sql(vendor: Vendor) -> str:
    return repr(time.time()) if _is_faked() else vendor.now


def learn(asked: float, answer: float) -> None:
    """Correct this host's clock by the least that fits the database's answer to a query sent at `asked`."""
    global _skew
    _skew = 0.0 if _is_faked() else min(max(_skew, answer - time.time()), answer - asked + _COARSEST_TICK)


def _is_faked() -> bool:
    """Whether time-machine or freezegun has moved Python's clock. Neither can move the database's."""
    machine, freezegun = sys.modules.get("time_machine"), sys.modules.get("freezegun.api")
    travelling = hasattr(machine, "escape_hatch") and machine and machine.escape_hatch.is_travelling()
    return bool(travelling or getattr(freezegun, "freeze_factories", None))


def to_datetime(moment: float) -> datetime:
    """In the form that the site's own models use: aware, or local time where USE_TZ is off."""
    aware = datetime.fromtimestamp(moment, UTC)
    return aware if settings.USE_TZ else timezone.make_naive(aware, timezone.get_default_timezone())
