"""Cron slots, as seconds since the epoch."""

import math
from datetime import datetime
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim

from maintenance.rules.cron import ALIASES


def zone(value: Any) -> str:
    name = str(value).strip().replace(" ", "_")  # a ZoneInfo, datetime.UTC and a pytz zone all print as their name
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = {each.lower(): each for each in available_timezones()}
    if name.lower() in known:
        return known[name.lower()]
    cities = sorted(each for lowered, each in known.items() if lowered.endswith(f"/{name.lower()}"))
    raise ValueError(f'is not a time zone: use an IANA name, such as "{cities[0] if cities else "Europe/Madrid"}"')


@lru_cache(maxsize=4096)
def next_slot(cron: str, timezone: str, after: float) -> float:
    for moment in CronSim(ALIASES.get(cron, cron), datetime.fromtimestamp(after, ZoneInfo(timezone))):
        # Started inside autumn's repeated hour, cronsim can answer with a time in the past.
        if moment.timestamp() > after:
            return moment.timestamp()
    return math.inf


def latest_slot(cron: str, timezone: str, after: float, now: float) -> float | None:
    """The last slot in (after, now], without walking through every slot of a long outage."""
    if (latest := next_slot(cron, timezone, after)) > now:
        return None
    # This is a binary search. No slot lies between `high` and `now`.
    high = now
    while (following := next_slot(cron, timezone, latest)) <= now:
        middle = (following + high) // 2
        if (later := next_slot(cron, timezone, middle)) <= now:
            latest = later
        else:
            latest, high = following, middle
    return latest
