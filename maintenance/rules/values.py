"""Parsers for options, settings and flags.

Each also takes text. Its error message is written to follow the value's name, as in "cooldown='x' must be ...".
"""

import difflib
import math
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from decimal import Decimal
from typing import Any

from maintenance.rules import durations

Parser = Callable[[Any], Any]

_CENTURY = 100 * 365 * 86400
_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


def _number(value: Any) -> Any:
    """Convert text to a number, or return the value unchanged. "1,000" stays text: the comma may be decimal."""
    text = value.strip().lower() if isinstance(value, str) and len(value) < 100 else ""
    if re.fullmatch(r"[+-]?[0-9]+", text):
        return int(text)
    if re.fullmatch(r"[+-]?[0-9]*\.?[0-9]+(e[+-]?[0-9]+)?", text) or isinstance(value, Decimal):
        return float(value)
    return value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < math.inf


def amount(value: Any) -> float:
    if not _is_number(value := _number(value)) or value < 0:
        raise ValueError("must be a number, 0 or more, such as 2.5")
    return float(value)


def fraction(value: Any) -> float:
    if isinstance(value, str) and value.strip().endswith("%"):
        percent = _number(value.strip()[:-1])
        if not _is_number(percent) or not 0 <= percent <= 100:
            raise ValueError('must be from 0% to 100%, such as "3%" or "0.5%"')
        return float(Decimal(str(percent)) / 100)  # In floats, 0.7 / 100 is not 0.007.
    if _is_number(value := _number(value)) and 1 < value <= 100:
        raise ValueError(f'must be from 0 to 1: for {value:g}%, use {value / 100:g} or "{value:g}%"')
    if not _is_number(value) or not 0 <= value <= 1:
        raise ValueError('must be a number from 0 to 1, or a percentage: for 3%, use 0.03 or "3%"')
    return float(value)


def seconds(value: Any) -> float:
    if isinstance(value := _number(value), str):
        value = durations.from_text(value)
    elif isinstance(value, timedelta):
        value = value.total_seconds()
    if not _is_number(value):
        raise ValueError(durations.ADVICE)
    if not 0 <= value <= _CENTURY:
        raise ValueError("must be at most 100 years, and not negative")
    return float(value)


def age(value: Any) -> float:
    """Return seconds, and insist on a unit. A number of days that was read as seconds would delete nearly all."""
    if _is_number(number := _number(value)):
        raise ValueError(f'needs a unit: for days, write "{number}d" or timedelta(days={number})')
    try:
        return value.total_seconds() if isinstance(value, timedelta) and value >= timedelta() else seconds(value)
    except ValueError as error:
        raise ValueError(durations.advice_for_age(str(error))) from None


def positive_seconds(value: Any) -> float:
    if not (parsed := seconds(value)):
        raise ValueError('must be longer than 0: give a length of time, such as "60s"')
    return parsed


def count(value: Any, least: int = 0) -> int:
    if not isinstance(value := _number(value), int) or isinstance(value, bool) or value < least:
        raise ValueError(f"must be a whole number, {least} or more, in plain digits")
    return value


def positive_count(value: Any) -> int:
    return count(value, 1)


def flag(value: Any) -> bool:
    if not isinstance(value, int | str) or (text := str(value).strip().lower()) not in _FLAGS:
        raise ValueError("must be True or False")
    return _FLAGS[text]


def word(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("must be a string that is not empty")
    return value


def function(value: Any) -> Any:
    if not callable(value):
        raise ValueError("must be a function: pass it without calling it")
    return value


def patterns(value: Any) -> tuple[re.Pattern[str], ...]:
    listed = [value] if isinstance(value, str | re.Pattern) else value
    try:
        compiled = tuple(re.compile(pattern) for pattern in listed)
        for pattern in compiled:
            pattern.search("")  # A bytes pattern would otherwise fail on a visitor's request.
    except (TypeError, re.error) as error:
        raise ValueError(f'must be regular expressions, such as ["^/forum/"] ({error})') from None
    return compiled


def optional(parser: Parser) -> Parser:
    """Extend a parser to take None, and also "none", since an environment variable can only hold text."""

    def parse(value: Any) -> Any:
        unset = value is None or (isinstance(value, str) and value.strip().lower() == "none")
        return None if unset else parser(value)

    return parse


def declared(cls: type) -> dict[str, Parser]:
    """The parser that each of a class's attributes is annotated with."""
    return {name: hint.__metadata__[0] for name, hint in cls.__annotations__.items() if hasattr(hint, "__metadata__")}


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists some."""
    names = sorted(known)
    wanted = str(name).lower()
    lowered = {candidate.lower(): candidate for candidate in names}
    near = [candidate for candidate in lowered if candidate.endswith(f".{wanted}")]
    near = near or difflib.get_close_matches(wanted, lowered, n=1)
    if near:
        return f"Did you mean {lowered[near[0]]!r}?"
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else ''}."
