"""The hours of the week in which a task may work, by the wall clock of its time zone."""

import math
import re
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = r"(\d{1,2}):(\d\d)"
_FORM = 'must be like "22:00-06:00", "sat,sun 00:00-24:00" or "mon-fri 01:00-05:00", or a list of them'
_WEEK = 7 * 86400.0


class Window(NamedTuple):
    days: frozenset[int]  # on which it opens. Monday is 0
    opens: int  # minutes after that day's midnight
    closes: int  # which may be on the next day
    text: str


def parse(value: Any) -> tuple[Window, ...]:
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not given or not all(isinstance(each, str) for each in given):
        raise ValueError(_FORM)
    return tuple(map(_window, given))


def next_open(windows: tuple[Window, ...], zone: str, moment: float) -> float:
    """That moment, if a window is open at it."""
    if math.isinf(moment):
        return moment
    return next(max(opens, moment) for opens, _ in _spans(windows, zone, moment))


def next_close(windows: tuple[Window, ...], zone: str, moment: float) -> float:
    """That moment, if no window is open at it. Windows that touch count as one."""
    until = moment
    for opens, closes in _spans(windows, zone, moment):
        if opens > until:
            return until
        until = max(until, closes)
    return math.inf


def seconds_open(windows: tuple[Window, ...] | None, zone: str, start: float, end: float) -> float:
    """How long a window was open between two moments, within the last two weeks."""
    if not windows or start >= end:
        return end - start
    total, counted_to = 0.0, max(start, end - 2 * _WEEK)
    for opens, closes in _spans(windows, zone, counted_to):
        total += max(min(closes, end) - max(opens, counted_to), 0.0)
        counted_to = max(counted_to, closes)
    return total


def _spans(windows: tuple[Window, ...], zone: str, moment: float) -> Iterator[tuple[float, float]]:
    """When each window opens and closes, in order, for some two weeks from that moment."""
    today = datetime.combine(datetime.fromtimestamp(moment, ZoneInfo(zone)).date(), time(), ZoneInfo(zone))
    for day in (today + timedelta(days=offset) for offset in range(-1, 16)):
        for each in sorted((each for each in windows if day.weekday() in each.days), key=lambda each: each.opens):
            opens, closes = (day + timedelta(minutes=minutes) for minutes in (each.opens, each.closes))
            start, end = _when_reached(opens), _when_reached(closes)
            if end <= start:  # the clocks skipped all of it, so it keeps its length and comes later
                end = start + 60 * (each.closes - each.opens)
            if end > moment:
                yield start, end


def _when_reached(wall: datetime) -> float:
    """When the clocks first show this time, or jump over it."""
    while wall.replace(fold=1).timestamp() < wall.timestamp():
        wall += timedelta(minutes=1)
    return wall.timestamp()


def _window(text: str) -> Window:
    tidy = re.sub(r"\s*([-,])\s*", r"\1", " ".join(re.sub("[\u2013\u2014]", "-", text).lower().split()))
    if not (found := re.fullmatch(rf"(?:([a-z,-]+) )?{_TIME}-{_TIME}", tidy, re.ASCII)):
        raise ValueError(_FORM)
    opens, closes = int(found[2]) * 60 + int(found[3]), int(found[4]) * 60 + int(found[5])
    if max(int(found[3]), int(found[5])) > 59 or opens >= 1440 or closes > 1440:
        raise ValueError(f"has a time outside 00:00 to 24:00: it {_FORM}")
    if opens == closes:
        raise ValueError('opens and closes at the same time: for the whole day, write "00:00-24:00"')
    days = set()
    for part in found[1].split(",") if found[1] else ["mon-sun"]:
        first, dash, last = part.partition("-")
        start, end = _day(first), _day(last if dash else first)
        days |= {(start + offset) % 7 for offset in range((end - start) % 7 + 1)}
    return Window(frozenset(days), opens, closes if closes > opens else closes + 1440, tidy)


def _day(name: str) -> int:
    for number, day in enumerate(_DAYS):
        if len(name) >= 3 and day.startswith(name):
            return number
    raise ValueError(f"has {name!r}, which is not a day: it {_FORM}")
