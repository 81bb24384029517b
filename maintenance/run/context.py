"""The `run` that a task is given."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from functools import cached_property, partial
from typing import IO, Any
from zoneinfo import ZoneInfo

from django.conf import settings

from maintenance import text
from maintenance.rules import values
from maintenance.rules.options import Task
from maintenance.rules.periods import Period
from maintenance.rules.run_times import RunTimes
from maintenance.rules.state import COUNTERS_KEPT
from maintenance.run.active import ActiveRun
from maintenance.store import clock, outbox


class RunContext:
    """One run, as its task sees it."""

    def __init__(self, active: ActiveRun) -> None:
        self._active = active
        self._given_period: Period | None = None  # Set while a failed item is retried.
        self.trigger: str = active.claim.owner.trigger
        self.last_success: datetime | None = _time(active.state_at_start.last_complete_pass_at)
        self.subject: Any = None
        self.params: dict[str, Any] = {}

    @cached_property
    def scheduled_for(self) -> datetime | None:
        """The cron slot that this run is for. It is None only if the task has no `cron`."""
        return _slot(self._active.task, self._active.scheduled_for)

    @property
    def since(self) -> datetime | None:
        """Where the last finished period ended. It is None the first time."""
        return period_datetimes(self._period())[0]

    @property
    def until(self) -> datetime:
        """Where this run's period ends. Every row with an earlier time has been committed."""
        return period_datetimes(self._period())[1]

    def _period(self) -> Period:
        return self._given_period or self._active.period.get(self.subject)

    def check_in(self) -> None:
        """Give way to visitors, restart the timeout clock, and raise once the run must stop."""
        self._active.request.pace.yield_to_requests()
        self._active.heartbeat.check_in()

    def report(self, processed: int = 0, failed: int = 0, **counters: float | Decimal) -> None:
        """Add to the run's counts."""
        active = self._active
        for name, amount in {"processed": processed, "failed": failed, **counters}.items():
            try:
                (_amount if name in counters else values.count)(amount)
            except ValueError as error:
                raise ValueError(f"run.report({name}={amount!r}) {error}.") from None
        active.effects.processed += values.count(processed)
        active.effects.failed += values.count(failed)
        for name, amount in counters.items():
            name = text.line(name, 100)
            if name in active.counters or len(active.counters) < COUNTERS_KEPT:
                active.counters[name] = active.counters.get(name, 0) + _amount(amount)

    def observe(self, key: object, state: object) -> None:
        """Alert if `state` differs from the last one seen under `key`. The first sight is the baseline."""
        self._active.effects.notices.append(partial(outbox.observe, self._active.task.name, str(key), _stable(state)))

    def notify(self, key: object, text: str) -> None:
        """Alert once for `key`."""
        self._active.effects.notices.append(partial(outbox.notify, self._active.task.name, str(key), str(text)))

    def output(self, path: str | os.PathLike[str], mode: str = "w") -> IO[Any]:
        """An open temporary file, which becomes `path` only if the run succeeds and meets its expectation."""
        return self._active.outputs.open(path, mode)


@contextmanager
def given_times(run: RunContext, task: Task, times: RunTimes) -> Iterator[None]:
    """Show the task these times inside the block, in place of the run's own."""
    own = run.scheduled_for, run.last_success, getattr(run, "_given_period", None)  # A preview's stand-in has none.
    run._given_period = times.period
    run.scheduled_for, run.last_success = _slot(task, times.scheduled_for), _time(times.last_success)
    try:
        yield
    finally:
        run.scheduled_for, run.last_success, run._given_period = own


def period_datetimes(period: Period) -> tuple[datetime | None, datetime]:
    return _time(period.since), clock.to_datetime(period.until)


def _time(moment: float | None) -> datetime | None:
    return clock.to_datetime(moment) if moment else None


def _slot(task: Task, moment: float | None) -> datetime | None:
    """A slot is shown in the task's own time zone, so that its date and hour are those that `cron` names."""
    slot = _time(moment)
    return slot.astimezone(ZoneInfo(task.timezone)) if slot and settings.USE_TZ else slot


def _amount(value: Any) -> float:
    if not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        raise ValueError("must be a finite number")
    return int(value) if isinstance(value, int) else float(value)


def _stable(state: object) -> str:
    """JSON that is the same in every process, so that only a real change is a change."""

    def plain(value: object) -> object:
        if isinstance(value, set | frozenset):
            return sorted(map(_stable, value))
        if type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__:
            raise TypeError(f"run.observe() cannot compare a {type(value).__name__}. Pass something JSON-able.")
        return str(value)

    return json.dumps(state, sort_keys=True, default=plain, ensure_ascii=False)
