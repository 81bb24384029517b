"""Reads `cron` as people write it, and gives the five fields that cronsim reads."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time
from typing import Any

from cronsim import CronSim, CronSimError

from maintenance.rules import durations, times

ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_ADVICE = f'give five fields (minute hour day month weekday), such as "0 3 * * *", "03:00" or {", ".join(ALIASES)}'
_DAYS = " ".join([times.DAYS[-1], *times.DAYS[:-1]])  # Cron's week starts on Sunday.
_MONTHS = "january february march april may june july august september october november december"
# For each field: its values, and their names.
_FIELDS = ((range(60), ""), (range(24), ""), (range(1, 32), ""), (range(1, 13), _MONTHS), (range(7), _DAYS))
_LOOKS_LIKE_A_FIELD = re.compile(r"([\d*?/,#lw-]|(sun|mon|tue|wed|thu|fri|sat)[a-z]*)+", re.IGNORECASE)


def expression(value: Any) -> str:
    """Return an alias or five fields. A ValueError shows what to write instead."""
    given = value.isoformat() if isinstance(value, time) else value
    if not isinstance(given, str):
        raise ValueError(f"is not a cron expression: {_ADVICE}")
    written = given.partition(" #")[0].split()
    text = " ".join(written).lower()
    if (alias := f"@{text.removeprefix('@')}") in ALIASES:
        return alias
    fields = _time_of_day(text) or text.split()
    if len(fields) != len(_FIELDS) or text.startswith("@") or "=" in text:
        raise ValueError(_correction(written) or f"is not a cron expression: {_ADVICE}")
    plain = " ".join(_field(field, *known) for field, known in zip(fields, _FIELDS, strict=True))
    try:
        next(CronSim(plain, datetime(2000, 1, 1, tzinfo=UTC)))
    except CronSimError as error:
        raise ValueError(f"is not a cron expression ({error}): {_ADVICE}") from None
    except StopIteration:
        raise ValueError("names a date that never comes: check the day and the month") from None
    return " ".join(written) if plain == text else plain


def _time_of_day(text: str) -> list[str] | None:
    """The fields for "03:00", "3:30 pm" or "sat,sun 03:00"."""
    if not (parsed := times.parse(text)) or len(parsed.times) != 1:
        return None
    return [str(parsed.times[0].minute), str(parsed.times[0].hour), "*", "*", parsed.days or "*"]


def _field(field: str, numbers: range, names: str) -> str:
    """Shorten full names, and spell out a range that wraps round, such as 23-6 or sat-sun."""
    short = {name[:3]: number for name, number in zip(names.split(), numbers, strict=False)}

    def shorten(word: re.Match[str]) -> str:
        return word[0][:3] if any(times.abbreviates(word[0], name) for name in names.split()) else word[0]

    def unwrap(span: re.Match[str]) -> str:
        first, last = (int(end) if end.isdecimal() else short.get(end, -1) for end in span.group(1, 2))
        sunday_as_7 = names == _DAYS and first == 7
        if not (first > last and (first in numbers or sunday_as_7) and last in numbers):
            return span[0]
        covered = [*range(first, numbers.stop), *range(numbers.start, last + 1)]
        return ",".join(map(str, covered[:: int(span[3] or 1)]))

    field = re.sub(r"[a-z]+", shorten, "*" if field == "?" else field)
    return re.sub(r"(?<![^,])(\w{1,3})-(\w{1,3})(?:/([1-9]\d?))?(?![^,])", unwrap, field)


def _correction(written: list[str]) -> str:
    """Say what to write instead of a text that is not a schedule. Return "" unless the advice is certain."""
    text = " ".join(written)
    with suppress(ValueError):
        if zoned := re.fullmatch(r"(?:CRON_)?TZ=(\S+) (.+)", text):
            expression(zoned[2])
            return f'names a time zone: write cron="{zoned[2]}", timezone="{zoned[1]}"'
    length = 1 if text.startswith("@") else len(_FIELDS)
    schedule, rest = " ".join(written[:length]), written[length:]
    with suppress(ValueError):
        # With a sixth field, the first may be seconds, and then the first five are not the schedule.
        if rest and not _LOOKS_LIKE_A_FIELD.fullmatch(rest[0]):
            expression(schedule)
            return f'has more than a schedule in it. For the schedule alone, write cron="{schedule}"'
    with suppress(ValueError):
        if days := re.fullmatch(r"(?:every )?([a-z,-]+)", text.lower()):
            midnight = expression(f"0 0 * * {days[1]}")
            return f'names no time of day: for midnight, write cron="{midnight}"'
    with suppress(ValueError):
        durations.from_text(text)
        return f'is a length of time: write at_least_every="{text}"'
    return ""
