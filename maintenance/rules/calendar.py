"""Cron slots, as seconds since the epoch."""

import math
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def expression(value: Any) -> str:
    fields = _expand(value) if isinstance(value, str) else ""
    advice = f'give five fields (minute hour day month weekday), such as "0 3 * * *", or {", ".join(_ALIASES)}'
    if len(fields.split()) != 5:
        raise ValueError(f"is not a cron expression: {advice}")
    try:
        next(CronSim(fields, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise ValueError(f"is not a cron expression ({error}): {advice}") from None
    except StopIteration:
        raise ValueError("names a date that never comes: check the day and the month") from None
    return str(value).strip()


def zone(value: Any) -> str:
    try:
        return value.key if isinstance(value, ZoneInfo) else ZoneInfo(value).key
    except (KeyError, ValueError, TypeError, OSError):
        raise ValueError('is not a time zone: use an IANA name, such as "Europe/Madrid"') from None


@lru_cache(maxsize=4096)
def next_slot(cron: str, timezone: str, after: float) -> float:
    for moment in CronSim(_expand(cron), datetime.fromtimestamp(after, ZoneInfo(timezone))):
        # Started inside autumn's repeated hour, cronsim can answer with a time in the past.
        if moment.timestamp() > after:
            return moment.timestamp()
    return math.inf


def latest_slot(cron: str, timezone: str, after: float, now: float) -> float | None:
    """The last slot in (after, now], without walking through every slot of a long outage."""
    for reach in (120, 7200, 2 * 86400, 62 * 86400, math.inf):
        slot, latest = max(after, now - reach), None
        while (slot := next_slot(cron, timezone, slot)) <= now:
            latest = slot
        if latest is not None or now - reach <= after:
            break
    return latest


def _expand(cron: str) -> str:
    return _ALIASES.get(cron.strip().lower(), cron)
