"""A task's options and a batch's limits. Each is declared once, with the parser that checks it."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import time, timedelta, tzinfo
from typing import Annotated, Any, TypedDict

from maintenance.rules import calendar, values
from maintenance.rules.cron import expression
from maintenance.rules.expect import Expect, takes_run_or_nothing
from maintenance.rules.values import optional

WATCHDOG = "maintenance.watchdog"

Duration = timedelta | float | str


def _expect(value: Any) -> Expect:
    if not isinstance(value, Expect):
        raise ValueError("must be an Expect, such as Expect(at_least=1)")
    return value


def _predicate(value: Any) -> Any:
    if inspect.iscoroutinefunction(values.function(value)) or not takes_run_or_nothing(value):
        raise ValueError("must be a plain function that takes nothing or a run")
    return value


def _paths(value: Any) -> Any:
    if not (compiled := values.patterns(value)):
        raise ValueError("would match no request: leave it out to match them all")
    return compiled


class TaskOptions(TypedDict, total=False):
    """What @task takes."""

    name: str
    enabled: Annotated[bool | str, values.flag]
    probability: Annotated[float | str, values.fraction]
    paths: Annotated[str | Sequence[str | re.Pattern[str]] | None, optional(_paths)]
    cooldown: Annotated[Duration | None, optional(values.seconds)]
    at_least_every: Annotated[Duration | None, optional(values.positive_seconds)]
    cron: Annotated[str | time | None, optional(expression)]
    timezone: Annotated[str | tzinfo | None, optional(calendar.zone)]
    heavy: Annotated[bool | str, values.flag]
    isolate: Annotated[bool | str, values.flag]
    cluster: Annotated[str | None, optional(values.word)]
    when: Annotated[Callable[..., object] | None, optional(_predicate)]
    budget: Annotated[Duration, values.positive_seconds]
    lease: Annotated[Duration, values.positive_seconds]
    timeout: Annotated[Duration | None, optional(values.positive_seconds)]
    lock: Annotated[bool | str, values.flag]
    atomic: Annotated[bool | str, values.flag]
    expect: Annotated[Expect | None, optional(_expect)]
    alert_after: Annotated[int | str, values.positive_count]


class Limits:
    """The attributes of a Batch."""

    page_size: Annotated[int, values.positive_count] = 500
    resume: Annotated[bool, values.flag] = True
    max_items: Annotated[int | None, optional(values.positive_count)] = None
    max_consecutive_errors: Annotated[int | None, optional(values.positive_count)] = 10
    max_attempts: Annotated[int | None, optional(values.positive_count)] = 5
    retry_delay: Annotated[Duration, values.seconds] = timedelta(minutes=1)
    quarantine_after: Annotated[Duration | None, optional(values.positive_seconds)] = None


OPTIONS, LIMITS = values.declared(TaskOptions), values.declared(Limits)


@dataclass(frozen=True, kw_only=True)
class Task:
    """A declared task, with its options parsed and TASKS applied. Durations are seconds."""

    name: str
    enabled: bool = True
    probability: float = 0.0
    paths: tuple[re.Pattern[str], ...] | None = None
    cooldown: float | None = None
    at_least_every: float | None = None
    cron: str | None = None
    timezone: str = "UTC"
    heavy: bool = False
    isolate: bool = False
    cluster: str = ""
    when: Callable[..., object] | None = None
    budget: float = 2.0
    lease: float = 30.0
    timeout: float | None = 3600.0
    lock: bool = True
    atomic: bool = False
    expect: Expect | None = None
    alert_after: int = 3

    body: Any = None  # the function, or the Batch class
    limits: Mapping[str, Any] = field(default_factory=dict)  # batch attributes set through TASKS
    file: str = ""
    code: str = ""  # a hash of that file as it was loaded
    release: str = ""

    @property
    def is_batch(self) -> bool:
        return isinstance(self.body, type)

    @property
    def version(self) -> str:
        return f"{self.code} {self.release}"

    def rolls_on(self, path: str) -> bool:
        return self.paths is None or any(pattern.search(path) for pattern in self.paths)
