"""What a site's function takes, and how to call it."""

import inspect
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from types import FunctionType
from typing import Any

# What people call a parameter that is meant for the run, or for its result.
_USUAL_NAMES = {
    "RunContext": ("run", "run_context", "context", "ctx", "r"),
    "Result": ("result", "res", "run", "r"),
}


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


def unrelated_parameter(function: Callable[..., object], kind: str) -> inspect.Parameter | None:
    """Return a required parameter whose annotation or name shows that it is not meant for the class named `kind`."""
    for each in parameters(function):
        if each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.annotation in (each.empty, Any, object, "Any", "typing.Any", "object"):
            fits = each.name.lstrip("_") in ("", *_USUAL_NAMES[kind])
        else:
            fits = bool(re.search(rf"\b{kind}\b", str(each.annotation)))
        if not fits:
            return each
    return None


class _Takes(Enum):
    POSITION = auto()
    KEYWORD = auto()
    NOTHING = auto()


def call_with(function: Callable[..., object], argument: object, name: str = "run") -> object:
    """Call a user's function, which may take the argument or nothing. `purge(days=30)` keeps its default."""
    # Only plain functions are cached. Other callables may be unhashable, or keep one run's objects alive.
    takes = (_cached_takes if isinstance(function, FunctionType) else _takes)(function, name)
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


_cached_takes = lru_cache(256)(_takes)
