"""A task's hourly counts, as SVG paths and as words."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils.translation import gettext as _

from maintenance.admin import display
from maintenance.rules import words
from maintenance.rules.settle import HOURS_KEPT
from maintenance.rules.state import State, Tallies


class Hour(NamedTuple):
    start: float
    runs: int
    failures: int
    items: int
    mean_duration: float


def last_day(state: State) -> dict[str, Any]:
    """Failed runs hang below the axis and the others stand on it, so shape tells them apart as well as colour."""
    hours = _hours(state.tallies, state.now, 24)
    tallest = max(hour.runs for hour in hours)
    return {
        "others": _bars([hour.runs - hour.failures for hour in hours], tallest, base=18, height=18),
        "failures": _bars([hour.failures for hour in hours], tallest, base=19, height=-11),
        "runs": sum(hour.runs for hour in hours),
        "failed": sum(hour.failures for hour in hours),
    }


def by_hour(tallies: Tallies, now: float) -> dict[str, Any]:
    """Return charts of the runs, the failures and the duration, and a table of the same numbers."""
    hours = _hours(tallies, now, HOURS_KEPT)
    series: list[tuple[str, str, list[float], Any]] = [
        (_("Runs"), "runs", [hour.runs for hour in hours], str),
        (_("Failed runs"), "failures", [hour.failures for hour in hours], str),
        (_("Average duration"), "duration", [hour.mean_duration for hour in hours], words.span),
    ]
    return {
        "hours": HOURS_KEPT,
        "width": HOURS_KEPT * 4,
        "charts": [
            {"title": title, "kind": kind, "peak": say(max(values)), "bars": _bars(values, max(values), 40, 40)}
            for title, kind, values, say in series
        ],
        "table": [
            (display.local(hour.start, "D H:i"), hour, words.span(hour.mean_duration))
            for hour in reversed(hours)
            if hour.runs
        ],
    }


def _hours(tallies: Tallies, now: float, count: int) -> list[Hour]:
    this_hour, found = int(now // 3600), []
    for hour in range(this_hour - count + 1, this_hour + 1):
        runs, failures, items, seconds = tallies.hours.get(str(hour), (0, 0, 0, 0))
        found.append(Hour(hour * 3600, int(runs), int(failures), int(items), seconds / runs if runs else 0))
    return found


def _bars(values: Sequence[float], tallest: float, base: int, height: int) -> str:
    """Return one path with a bar every 4 units. One failure among a thousand runs still gets a bar that shows."""
    return "".join(
        f"M{index * 4} {base}h3v{-height * max(value / tallest, 3 / abs(height)):.1f}h-3z"
        for index, value in enumerate(values)
        if value
    )
