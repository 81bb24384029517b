"""What a site's function takes, and how to call it."""

import inspect
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from types import FunctionType
from typing import Any


def accepts(function: Callable[..., object], *arguments: object, **keywords: object) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except (TypeError, ValueError):
        return False
    return True


def takes_run_or_nothing(function: Any) -> bool:
    return accepts(function) or accepts(function, None) or accepts(function, run=None)


def parameters(function: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):  # some built-ins have no signature
        return []


class _Takes(Enum):
    POSITION = auto()
    KEYWORD = auto()
    NOTHING = auto()


def call_with(function: Callable[..., object], argument: object, name: str = "run") -> object:
    """Call a user's function, which may take the argument or nothing. `purge(days=30)` keeps its default."""
    # Other callables may be unhashable, or hold one run's objects.
    takes = (_remembered if isinstance(function, FunctionType) else _takes)(function, name)
    if takes is _Takes.KEYWORD:
        return function(**{name: argument})
    return function(argument) if takes is _Takes.POSITION else function()


def _takes(function: Callable[..., object], name: str) -> _Takes:
    declared = parameters(function)
    named_first = bool(declared) and declared[0].name in ("run", "result")
    if accepts(function, None) and (named_first or not accepts(function)):
        return _Takes.POSITION
    for each in declared:
        by_keyword = each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)
        if each.name == name and by_keyword and (each.default is None or each.default is each.empty):
            return _Takes.KEYWORD
    return _Takes.NOTHING if accepts(function) else _Takes.POSITION


_remembered = lru_cache(256)(_takes)
