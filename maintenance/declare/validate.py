"""Checks a declaration. Every error names the cause and the fix."""

import inspect
import re
from collections.abc import Mapping
from typing import Any

from maintenance.declare.batch import Batch, Feed, defines
from maintenance.rules import calendar, values
from maintenance.rules.expect import Expect, accepts
from maintenance.rules.options import Limits, Options


def _expect(value: Any) -> Expect:
    if not isinstance(value, Expect):
        raise ValueError("must be an Expect, such as Expect(at_least=1)")
    return value


def _predicate(value: Any) -> Any:
    if inspect.iscoroutinefunction(values.function(value)) or not _takes_run_or_nothing(value):
        raise ValueError("must be a plain function that takes nothing or a run")
    return value


def _paths(value: Any) -> Any:
    if not (compiled := values.patterns(value)):
        raise ValueError("would match no request: leave it out to match them all")
    return compiled


OPTIONS: dict[str, values.Parser] = {
    "probability": values.fraction,
    "paths": values.optional(_paths),
    "cooldown": values.optional(values.seconds),
    "at_least_every": values.optional(values.positive_seconds),
    "cron": values.optional(calendar.expression),
    "timezone": values.optional(calendar.zone),
    "heavy": values.flag,
    "cluster": values.optional(values.word),
    "when": values.optional(_predicate),
    "budget": values.positive_seconds,
    "lease": values.positive_seconds,
    "timeout": values.optional(values.positive_seconds),
    "lock": values.flag,
    "atomic": values.flag,
    "expect": values.optional(_expect),
    "alert_after": values.positive_count,
}
LIMITS: dict[str, values.Parser] = {
    "page_size": values.positive_count,
    "resume": values.flag,
    "max_items": values.optional(values.positive_count),
    "max_consecutive_errors": values.optional(values.positive_count),
    "max_attempts": values.optional(values.positive_count),
    "retry_delay": values.seconds,
    "quarantine_after": values.optional(values.positive_seconds),
}


def parsed(
    given: Mapping[str, Any], parsers: Mapping[str, values.Parser], *, from_text: bool = False
) -> dict[str, Any]:
    result = {}
    for key, value in given.items():
        if key not in parsers:
            advice = "Set it as an attribute of a Batch class." if key in LIMITS else values.suggest(key, parsers)
            raise ValueError(f"{key!r} is not an option. {advice}")
        try:
            result[key] = values.parse(parsers[key], value, from_text=from_text)
        except ValueError as error:
            raise ValueError(f"{key}={value!r} {error}.") from None
    return result


def limits(batch: Batch | type[Batch], overrides: Mapping[str, Any]) -> Limits:
    return Limits(**{**parsed({key: getattr(batch, key) for key in LIMITS}, LIMITS), **overrides})


def name(value: object) -> None:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.:-]{0,149}", value):
        raise ValueError(f"name={value!r} must be 1 to 150 letters, digits and . _ : -, such as 'shop.expire_carts'.")


def body(value: Any) -> None:
    if inspect.isclass(value):
        _batch(value)
    elif inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
        raise ValueError("a generator's code would never run. Return a count, or write a Batch.")
    elif not _takes_run_or_nothing(value):
        raise ValueError("a task's function takes nothing, or one argument for the run. Remove the others.")


def together(task: Options, value: Any) -> None:
    if task.is_batch and not task.lock:
        raise ValueError("a batch needs its lock to guard its cursor. Remove lock=False.")
    if task.atomic and inspect.iscoroutinefunction(value):
        raise ValueError("Django has no async transactions. Remove atomic=True, or make the function sync.")


def _batch(batch: type) -> None:
    if not issubclass(batch, Batch):
        raise ValueError("a class must extend Batch, Feed or Purge.")
    for method in ("fetch", "key") if issubclass(batch, Feed) else ("items",):
        if not defines(batch, method):
            raise ValueError(f"it has no {method}() method. Define one.")
    if defines(batch, "process") == defines(batch, "process_page"):
        raise ValueError("define exactly one of process(item) and process_page(items). A Purge has the second.")
    for method in ("items", "fetch", "key", "process", "process_page", "on_quarantine", "on_pass_end"):
        if inspect.iscoroutinefunction(getattr(batch, method, None)):
            raise ValueError(f"{method}() cannot be async. Make it a plain method that uses async_to_sync().")
    for method in ("process", "process_page"):
        if inspect.isgeneratorfunction(getattr(batch, method)):
            raise ValueError(f"{method}() is a generator, so its code would never run. Remove the yield.")
    if not accepts(batch):
        raise ValueError("its __init__ must take no arguments.")
    if not limits(batch, {}).resume and issubclass(batch, Feed):
        raise ValueError("a feed's cursor never rewinds. Remove resume = False.")


def _takes_run_or_nothing(function: Any) -> bool:
    return accepts(function) or accepts(function, None)
