"""Lengths of time, as people write them."""

import re

from django.utils.dateparse import parse_duration

_UNITS = {
    name: length
    for length, names in {
        0.001: "ms msec msecs millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86400.0: "d day days",
        604800.0: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_WORDS = {"minutely": "1m", "hourly": "1h", "daily": "1d", "nightly": "1d", "weekly": "1w"}
_WORDS |= {"monthly": "1mo", "yearly": "1y", "annually": "1y"}
_PART = r"(\d+(?:\.\d+)?|\.\d+) ?([a-z]+)"
_LONGEST_TEXT = 100

ADVICE = 'must be a length of time, such as "90s", "5m", "1h30m", "2 days", a timedelta or a number of seconds'
_AGE_ADVICE = 'must be a length of time with a unit, such as "30d", "12h" or timedelta(days=30)'
_CRON_FOR_TIME, _CRON_FOR_CALENDAR = ". For a time of day, use cron", ". For a calendar, use cron"


def advice_for_age(advice: str) -> str:
    """An age can be neither a bare number nor a cron expression, so its errors must offer neither."""
    return _AGE_ADVICE if advice == ADVICE else advice.removesuffix(_CRON_FOR_TIME).removesuffix(_CRON_FOR_CALENDAR)


def from_text(given: str) -> float:
    """The seconds in a text that has units. A ValueError shows what to write instead."""
    if len(given) > _LONGEST_TEXT or not (given := " ".join(given.split())).isascii():
        raise ValueError(ADVICE)
    if clock := re.fullmatch(r"(\d+):(\d\d)", given):
        first, second = map(int, clock.groups())
        raise ValueError(f'is ambiguous: write "{first}h{second}m" or "{first}m{second}s"{_CRON_FOR_TIME}')
    if months := re.fullmatch(r"([\d.]+) ?M(?: ?\d+ ?[dDwW].*)?", given):
        raise ValueError(f'may mean minutes or months: write "{months[1]}m" for minutes, or days, such as "30d"')
    # Django reads ISO 8601 and what str(timedelta) prints.
    if re.fullmatch(r"P[\d.DTHMS]*[DHMS]|(\d+ (days?,? )?)?\d+:[0-5]\d:[0-5]\d(\.\d+)?", given, re.IGNORECASE):
        try:
            parsed = parse_duration(given.upper() if given[0] in "pP" else given.lower())
        except (OverflowError, ValueError):
            parsed = None
        if parsed is not None:
            return parsed.total_seconds()
    return _sum_of_parts(given.lower())


def _sum_of_parts(text: str) -> float:
    text = re.sub(r"^(every |an? |@)(?=[a-z])", "1", _WORDS.get(text.removeprefix("@"), text)).removeprefix("every ")
    if not re.fullmatch(rf"{_PART}((,? and |, | )?{_PART})*", text):
        raise ValueError(ADVICE)
    parts = re.findall(_PART, text)
    for amount, unit in parts:
        if re.fullmatch(r"mos?|mths?|months?|y|yrs?|years?", unit):
            days = float(amount) * (365 if unit[0] == "y" else 30)
            raise ValueError(f'has no fixed length: write days, such as "{days:g}d"{_CRON_FOR_CALENDAR}')
    lengths = [_UNITS.get(unit, 0.0) for _, unit in parts]
    # Out of order, as in "1m 2d", the writer may have meant another unit.
    if not all(lengths) or lengths != sorted(set(lengths), reverse=True):
        raise ValueError(ADVICE)
    return sum(float(amount) * _UNITS[unit] for amount, unit in parts)
