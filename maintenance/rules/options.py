"""A task's options and a batch's limits. Each is declared once, with the parser that checks it."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import time, timedelta, tzinfo
from typing import Annotated, Any, TypedDict

from django import forms

from maintenance.rules import calendar, values
from maintenance.rules.brake import ConfirmOver, parse_confirm_over
from maintenance.rules.cron import expression
from maintenance.rules.expect import Expect
from maintenance.rules.job_id import JobId
from maintenance.rules.ranges import MOST_WORKERS
from maintenance.rules.signatures import accepts, takes_run_or_nothing
from maintenance.rules.values import optional
from maintenance.rules.window import Window
from maintenance.rules.window import parse as parse_windows

WATCHDOG = "maintenance.watchdog"
MOST_ISOLATED = 4  # runs at once on each host

Duration = timedelta | float | str


def _expect(value: Any) -> Expect:
    if not isinstance(value, Expect):
        raise ValueError("must be an Expect, such as Expect(at_least=1)")
    return value


def _former_names(value: Any) -> tuple[str, ...]:
    """Text may list several names with commas, which no name contains."""
    listed = value.split(",") if isinstance(value, str) else [] if value is None else value
    if not isinstance(listed, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in listed):
        raise ValueError('must be a list of names, such as ["shop.old_name"]')
    names = [name.strip() for name in listed if name.strip()]
    if any(JobId.parse(name).is_job for name in names):
        raise ValueError("names a job. Give the task's former name, and its jobs move with it")
    return tuple({name.lower(): name for name in names}.values())


def _predicate(value: Any) -> Any:
    if inspect.iscoroutinefunction(values.function(value)) or not takes_run_or_nothing(value):
        raise ValueError("must be a plain function that takes nothing or a run")
    return value


def _paths(value: Any) -> Any:
    if not (compiled := values.patterns(value)):
        raise ValueError("would match no request: leave it out to match them all")
    return compiled


def _workers(value: Any) -> int:
    if (count := values.positive_count(value)) > MOST_WORKERS:
        raise ValueError(f"is past the limit of {MOST_WORKERS:,}")
    return count


def _isolate(value: Any) -> bool | None:
    if value is None or (isinstance(value, str) and value.strip().lower() in ("none", "auto")):
        return None
    try:
        return values.flag(value)
    except ValueError:
        raise ValueError("must be True or False, or None to isolate the task once it needs it") from None


def _throttles(value: Any) -> tuple[Any, ...]:
    if value and type(value) in (str, int, float, timedelta):
        raise ValueError("must be a function that says when to hold the work. To space runs out, set cooldown")
    return tuple(map(_predicate, value if isinstance(value, list | tuple) else [value]))


def _subjects(value: Any) -> Any:
    if not callable(value) or inspect.iscoroutinefunction(value) or not accepts(value):
        raise ValueError("must be a plain function that takes nothing, such as lambda: Tenant.objects.all()")
    return value


def _form(value: Any) -> Any:
    if not (isinstance(value, type) and issubclass(value, forms.BaseForm)):
        raise ValueError("must be a django.forms.Form class: pass it without calling it")
    for name, each in getattr(value, "base_fields", {}).items():
        if isinstance(each, forms.FileField):
            raise ValueError(
                f"has the file field {name!r}, whose upload cannot be stored. Take a path or a key instead"
            )
    return value


class TaskOptions(TypedDict, total=False):
    """What @task takes."""

    name: str
    former_names: Annotated[str | Sequence[str] | None, _former_names]
    enabled: Annotated[bool | str, values.flag]
    probability: Annotated[float | str, values.fraction]
    paths: Annotated[str | Sequence[str | re.Pattern[str]] | None, optional(_paths)]
    cooldown: Annotated[Duration | None, optional(values.seconds)]
    at_least_every: Annotated[Duration | None, optional(values.positive_seconds)]
    cron: Annotated[str | time | None, optional(expression)]
    timezone: Annotated[str | tzinfo | None, optional(calendar.zone)]
    heavy: Annotated[bool | str, values.flag]
    workers: Annotated[int | str, _workers]
    isolate: Annotated[bool | str | None, _isolate]
    cluster: Annotated[str | None, optional(values.word)]
    when: Annotated[Callable[..., object] | None, optional(_predicate)]
    budget: Annotated[Duration, values.positive_seconds]
    lease: Annotated[Duration, values.positive_seconds]
    timeout: Annotated[Duration | None, optional(values.positive_seconds)]
    lock: Annotated[bool | str, values.flag]
    atomic: Annotated[bool | str, values.flag]
    expect: Annotated[Expect | None, optional(_expect)]
    alert_after: Annotated[int | str | None, optional(values.positive_count)]
    for_each: Annotated[Callable[[], Iterable[Any]] | None, optional(_subjects)]
    once: Annotated[bool | str, values.flag]
    form: Annotated[type[forms.BaseForm] | None, optional(_form)]
    window: Annotated[str | Sequence[str] | None, optional(parse_windows)]
    throttle: Annotated[Callable[..., object] | Sequence[Callable[..., object]] | None, optional(_throttles)]


class Limits:
    """The attributes of a Batch."""

    page_size: Annotated[int, values.positive_count] = 500
    resume: Annotated[bool, values.flag] = True
    max_items: Annotated[int | None, optional(values.positive_count)] = None
    max_consecutive_errors: Annotated[int | None, optional(values.positive_count)] = 10
    max_attempts: Annotated[int | None, optional(values.positive_count)] = 5
    retry_delay: Annotated[Duration, values.seconds] = timedelta(minutes=1)
    quarantine_after: Annotated[Duration | None, optional(values.positive_seconds)] = None
    confirm_over: Annotated[ConfirmOver | None, optional(parse_confirm_over)] = None


OPTIONS, LIMITS = values.declared(TaskOptions), values.declared(Limits)
PURGE_OPTIONS = {
    "call_delete": optional(values.flag),
    "delete_files": values.flag,
}  # Only a Purge has these.


@dataclass(frozen=True, kw_only=True)
class Task:
    """A declared task, with its options parsed and TASKS applied. Durations are seconds.

    One of a task's several jobs is the same value under the name "<task>/<key>".
    """

    name: str
    former_names: tuple[str, ...] = ()
    enabled: bool = True
    probability: float = 0.0
    paths: tuple[re.Pattern[str], ...] | None = None
    cooldown: float | None = None
    at_least_every: float | None = None
    cron: str | None = None
    timezone: str = "UTC"
    heavy: bool = False
    workers: int = 1
    isolate: bool | None = None  # None: only once it is known to need it
    cluster: str = ""
    when: Callable[..., object] | None = None
    budget: float = 2.0
    lease: float = 30.0
    timeout: float | None = 3600.0
    lock: bool = True
    atomic: bool = False
    expect: Expect | None = None
    alert_after: int | None = None  # None: at the third failure in a row, or at once if nothing will retry it
    for_each: Callable[[], Iterable[Any]] | None = None
    once: bool = False
    form: Any = None
    window: tuple[Window, ...] | None = None
    throttle: tuple[Callable[..., object], ...] | None = None

    body: Any = None  # the function, or the Batch class
    limits: Mapping[str, Any] = field(default_factory=dict)  # batch attributes set through TASKS
    file: str = ""
    code: str = ""  # a hash of that file as it was loaded
    release: str = ""
    is_purge: bool = False
    chance_gap: float = 0.0  # After a run, a win of the dice starts nothing for this long. See waits.chance_gap().
    job: JobId | None = None  # set in one of the task's jobs
    opens_round: bool = False  # stands in for a task with jobs, to make them due

    @property
    def task_name(self) -> str:
        return self.job.task if self.job else self.name

    @property
    def is_job(self) -> bool:
        return self.job is not None

    @property
    def id(self) -> JobId:
        return self.job or JobId(self.name)

    def as_job(self, job: JobId) -> "Task":
        """Given the task's own id, it returns the task."""
        return replace(self, name=job.name, job=job) if job.is_job else self

    @property
    def has_jobs(self) -> bool:
        """Whether its work is done by its jobs, and never under its own name."""
        return bool(self.for_each or self.form) and not self.is_job

    @property
    def is_batch(self) -> bool:
        return isinstance(self.body, type)

    @property
    def shares_chance_budget(self) -> bool:
        """An explicit cooldown keeps its meaning, and a task with no lock has a cooldown in each process."""
        return bool(self.enabled and self.probability and self.lock) and self.cooldown is None

    @property
    def version(self) -> str:
        return f"{self.code} {self.release}"

    def rolls_on(self, path: str) -> bool:
        return self.paths is None or any(pattern.search(path) for pattern in self.paths)
