"""The hours of the week in which a task may work, by the wall clock of its time zone."""

import math
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from maintenance.rules import times

_FORM = 'must be like "22:00-06:00", "sat,sun 00:00-24:00" or "mon-fri 01:00-05:00", or a list of them'
_WEEK = 7 * 86400.0


class Window(NamedTuple):
    days: frozenset[int]  # The days on which the window opens. Monday is 0.
    opens: int  # In minutes after midnight.
    closes: int  # In minutes after the same midnight, so it may fall on the next day.
    text: str


class _Span(NamedTuple):
    """One opening of a window."""

    opens: float
    closes: float
    declared_opening: datetime  # By the wall clock. On the night when that time is skipped, `opens` comes later.


def parse(value: Any) -> tuple[Window, ...]:
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, list | tuple) or not given or not all(isinstance(each, str) for each in given):
        raise ValueError(_FORM)
    return tuple(map(_window, given))


def next_open(windows: tuple[Window, ...], zone: str, moment: float) -> float:
    """Return when a window next opens, or `moment` itself if one is open."""
    if math.isinf(moment):
        return moment
    return next(max(opens, moment) for opens, *_ in _spans(windows, zone, moment))


def next_close(windows: tuple[Window, ...], zone: str, moment: float) -> float:
    """Return when the open window closes, or `moment` itself if none is open. Windows that touch count as one."""
    until = moment
    for opens, closes, _ in _spans(windows, zone, moment):
        if opens > until:
            return until
        until = max(until, closes)
    return math.inf


@lru_cache(maxsize=4096)
def interval_ends(windows: tuple[Window, ...], zone: str, started: float, served_at: float, interval: float) -> float:
    """Return when a task with a window and at_least_every is next due, given when its last run began and ended.

    An interval that reaches into a later window counts from the last window's opening, by the wall clock. Counted
    from the run itself, a late start or a clock change would make it end just after that later window has closed.
    """
    begun = (span for span in _spans(windows, zone, started - _WEEK - 86400) if span.opens <= started)
    last = max(begun, key=lambda span: span.closes)
    ends = _when_reached(last.declared_opening + timedelta(seconds=interval))
    return next_open(windows, zone, max(ends, served_at)) if ends >= last.closes else served_at + interval


def seconds_open(windows: tuple[Window, ...] | None, zone: str, start: float, end: float) -> float:
    """How long a window was open between two moments, within the last two weeks."""
    if not windows or start >= end:
        return end - start
    total, counted_to = 0.0, max(start, end - 2 * _WEEK)
    for opens, closes, _ in _spans(windows, zone, counted_to):
        total += max(min(closes, end) - max(opens, counted_to), 0.0)
        counted_to = max(counted_to, closes)
    return total


def _spans(windows: tuple[Window, ...], zone: str, moment: float) -> Iterator[_Span]:
    """When each window opens and closes, in order, for some two weeks from that moment."""
    today = datetime.combine(datetime.fromtimestamp(moment, ZoneInfo(zone)).date(), time(), ZoneInfo(zone))
    for day in (today + timedelta(days=offset) for offset in range(-1, 16)):
        for each in sorted((each for each in windows if day.weekday() in each.days), key=lambda each: each.opens):
            opens, closes = (day + timedelta(minutes=minutes) for minutes in (each.opens, each.closes))
            start, end = _when_reached(opens), _when_reached(closes)
            if end <= start:  # A clock change skipped the whole window, so it opens after the change instead.
                end = start + 60 * (each.closes - each.opens)
            if end > moment:
                yield _Span(start, end, opens)


def _when_reached(wall: datetime) -> float:
    """When the clocks first show this time, or jump over it."""
    while wall.replace(fold=1).timestamp() < wall.timestamp():
        wall += timedelta(minutes=1)
    return wall.timestamp()


def _window(text: str) -> Window:
    if not (parsed := times.parse(text)) or len(parsed.times) != 2:
        raise ValueError(_FORM)
    start, end = parsed.times
    # In "1:00-5:00pm" the start may well be meant as 1pm.
    if start.has_am_or_pm != end.has_am_or_pm and 1 <= (end if start.has_am_or_pm else start).hour <= 12:
        raise ValueError('has am or pm on only one of its times: write both, as in "1pm-5pm"')
    opens, closes = start.hour * 60 + start.minute, end.hour * 60 + end.minute
    if max(start.minute, end.minute) > 59 or opens >= 1440 or closes > 1440:
        raise ValueError(f"has a time outside 00:00 to 24:00: it {_FORM}")
    if opens == closes:
        raise ValueError('opens and closes at the same time: for the whole day, write "00:00-24:00"')
    try:
        days = times.weekdays(parsed.days)
    except ValueError as error:
        raise ValueError(f"{error}: it {_FORM}") from None
    return Window(days, opens, closes if closes > opens else closes + 1440, times.normalize(text))
