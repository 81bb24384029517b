"""Parsers for options and settings. Each error reads on from the name of the value."""

import difflib
import math
import re
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

Parser = Callable[[Any], Any]

_CENTURY = 100 * 365 * 86400


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def fraction(value: Any) -> float:
    if isinstance(value, str):
        raise ValueError("is text, and must be a number from 0 to 1: for 3%, use 0.03")
    if _is_number(value) and 1 < value <= 100:
        raise ValueError(f"must be from 0 to 1: for {value:g}%, use {value / 100:g}")
    if not _is_number(value) or not 0 <= value <= 1:
        raise ValueError("must be a number from 0 to 1: for 3%, use 0.03")
    return float(value)


def seconds(value: Any) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if not _is_number(value) or not 0 <= value <= _CENTURY:
        raise ValueError("must be a timedelta or a number of seconds, such as 60, and not negative")
    return float(value)


def positive_seconds(value: Any) -> float:
    if not (parsed := seconds(value)):
        raise ValueError("must be longer than 0: give a timedelta or seconds, such as 60")
    return parsed


def count(value: Any, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise ValueError(f"must be a whole number, {least} or more")
    return value


def positive_count(value: Any) -> int:
    return count(value, 1)


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("must be True or False")
    return value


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
            pattern.search("")  # a bytes pattern would otherwise fail on a visitor's request
    except (TypeError, re.error) as error:
        raise ValueError(f'must be regular expressions, such as ["^/forum/"] ({error})') from None
    return compiled


def optional(parser: Parser) -> Parser:
    return lambda value: None if value is None else parser(value)


def declared(cls: type) -> dict[str, Parser]:
    """The parser that each of a class's attributes is annotated with."""
    return {name: hint.__metadata__[0] for name, hint in cls.__annotations__.items() if hasattr(hint, "__metadata__")}


def parse(parser: Parser, value: Any, *, from_text: bool = False) -> Any:
    """Parse a value. With from_text, plain numbers and truth values may come as strings."""
    if from_text and isinstance(value, str):
        text = value.strip().lower()
        words = {"true": True, "false": False, "none": None}
        readings: list[Any] = []
        if text in words:
            readings = [words[text]]
        elif re.fullmatch(r"-?[0-9]+", text):
            readings = [int(text), *([text == "1"] if text in ("0", "1") else []), value]
        elif re.fullmatch(r"-?[0-9]*\.?[0-9]+(e-?[0-9]+)?", text):
            readings = [float(text), value]
        errors = []
        for reading in readings or [value]:
            try:
                return parser(reading)
            except ValueError as error:
                errors.append(error)
        raise errors[0]
    return parser(value)


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists some."""
    names = sorted(known)
    wanted = str(name).lower()
    lowered = {candidate.lower(): candidate for candidate in names}
    near = [candidate for candidate in lowered if candidate.endswith(f".{wanted}")]
    near = near or difflib.get_close_matches(wanted, lowered, n=1)
    if near:
        return f"Did you mean {lowered[near[0]]!r}?"
    return f"Choose from: {', '.join(names[:25])}{', ...' if len(names) > 25 else ''}."
