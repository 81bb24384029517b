"""Days of the week and times of day, as people write them in `cron` and in `window`."""

import re
from typing import NamedTuple

DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_TIME = re.compile(r"(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::00)?|(?= ?[ap]m)) ?(?P<half>[ap]m)?")
_DAYS_THEN_TIMES = re.compile(r"(?:(?P<days>[a-z,-]+) )??(?:at )?(?P<times>\d.*)")


class TimeOfDay(NamedTuple):
    hour: int  # The caller checks the range, because only a window may end at 24:00.
    minute: int
    has_am_or_pm: bool


class DaysAndTimes(NamedTuple):
    days: str  # Such as "mon-fri,sun". It is empty for every day.
    times: tuple[TimeOfDay, ...]


def normalize(text: str) -> str:
    """Return the text in lower case, with plain hyphens, and with no spaces around hyphens and commas."""
    return re.sub(r" ?([-,]) ?", r"\1", " ".join(re.sub("[\u2013\u2014]", "-", text).lower().split()))


def parse(text: str) -> DaysAndTimes | None:
    """Read "3am", "sat,sun at 03:00" or "mon-fri 10pm-6am". Return None if the text has another form."""
    if not (found := _DAYS_THEN_TIMES.fullmatch(normalize(text))):
        return None
    times = []
    for part in found["times"].split("-"):
        if not (time := _time_of_day(part)):
            return None
        times.append(time)
    return DaysAndTimes("" if found["days"] in (None, "daily") else found["days"], tuple(times))


def weekdays(days: str) -> frozenset[int]:
    """Return the days in a text such as "fri-mon,wed", as numbers. Monday is 0."""
    numbers = set()
    for part in (days or "mon-sun").split(","):
        first, dash, last = part.partition("-")
        start, end = _weekday(first), _weekday(last if dash else first)
        numbers |= {(start + offset) % 7 for offset in range((end - start) % 7 + 1)}
    return frozenset(numbers)


def abbreviates(word: str, name: str) -> bool:
    """Whether the word stands for this day or month, as "tue", "tues" and "tuesdays" do for "tuesday"."""
    return len(word) >= 3 and f"{name}s".startswith(word)


def _weekday(word: str) -> int:
    for number, name in enumerate(DAYS):
        if abbreviates(word, name):
            return number
    raise ValueError(f"has {word!r}, which is not a day")


def _time_of_day(text: str) -> TimeOfDay | None:
    if not (found := _TIME.fullmatch(text)):
        return None
    hour = int(found["hour"])
    if found["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (found["half"] == "pm")
    return TimeOfDay(hour, int(found["minute"] or 0), has_am_or_pm=bool(found["half"]))
