"""The `run` that a task is given."""

import json
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import IO, Any
from zoneinfo import ZoneInfo

from django.conf import settings

from maintenance import text
from maintenance.rules import values
from maintenance.rules.settle import COUNTERS_KEPT
from maintenance.run.active import ActiveRun
from maintenance.store import clock, outbox

_LONG_AGO = 2 * 86400.0


class RunContext:
    """One run, as its task sees it."""

    def __init__(self, work: ActiveRun) -> None:
        self._work = work
        holder, watermark = work.claim.holder, work.claim.state.watermark
        self.trigger: str = holder.trigger
        self._last_success = clock.to_datetime(watermark) if watermark else None
        self._reads: list[bool] = []
        self.scheduled_for: datetime | None = None
        if holder.slot:
            self.scheduled_for = clock.to_datetime(holder.slot)
            if settings.USE_TZ:
                self.scheduled_for = self.scheduled_for.astimezone(ZoneInfo(work.task.timezone))

    @property
    def last_success(self) -> datetime | None:
        """When the last successful run or pass began."""
        self._reads[:] = [True]
        return self._last_success

    @contextmanager
    def _last_success_long_ago(self) -> Iterator[list[bool]]:
        """Yields a list that is not empty if `last_success` was read meanwhile."""
        real, self._reads = self._last_success, []
        self._last_success = real and clock.to_datetime(_LONG_AGO)
        try:
            yield self._reads
        finally:
            self._last_success = real

    def check_in(self) -> None:
        """Give way to visitors, restart the timeout clock, and raise once the run must stop."""
        self._work.knock.pace.yield_to_requests()
        self._work.heartbeat.check_in()

    def report(self, processed: int = 0, failed: int = 0, **counters: float | Decimal) -> None:
        """Add to the run's counts."""
        work = self._work
        _check("processed", processed, values.count)
        _check("failed", failed, values.count)
        for name, amount in counters.items():
            _check(name, amount, _amount)
        work.processed += processed
        work.failed += failed
        for name, amount in counters.items():
            name = text.line(name, 100)
            if name in work.counters or len(work.counters) < COUNTERS_KEPT:
                work.counters[name] = work.counters.get(name, 0) + _amount(amount)

    def observe(self, key: object, state: object) -> None:
        """Alert if `state` differs from the last one seen under `key`. The first sight is the baseline."""
        self._work.notices.append(partial(outbox.observe, self._work.task.name, str(key), _stable(state)))

    def notify(self, key: object, text: str) -> None:
        """Alert once for `key`."""
        self._work.notices.append(partial(outbox.notify, self._work.task.name, str(key), str(text)))

    def output(self, path: str | os.PathLike[str], mode: str = "w") -> IO[Any]:
        """An open temporary file, which becomes `path` only if the run succeeds and meets its expectation."""
        if self._work.mid_pass:
            raise RuntimeError(
                "This run resumes a pass, so the file would lack earlier items. Write it in on_pass_end()."
            )
        return self._work.outputs.open(path, mode)


def _amount(value: Any) -> float:
    if not isinstance(value, int | float | Decimal) or not math.isfinite(value):
        raise ValueError("must be a finite number")
    return int(value) if isinstance(value, int) else float(value)


def _check(name: str, value: object, parser: Callable[[Any], object]) -> None:
    try:
        parser(value)
    except ValueError as error:
        raise ValueError(f"run.report({name}={value!r}) {error}.") from None


def _stable(state: object) -> str:
    """JSON that is the same in every process, so that only a real change is a change."""

    def plain(value: object) -> object:
        if isinstance(value, set | frozenset):
            return sorted(map(_stable, value))
        if type(value).__str__ is object.__str__ and type(value).__repr__ is object.__repr__:
            raise TypeError(f"run.observe() cannot compare a {type(value).__name__}. Pass something JSON-able.")
        return str(value)

    return json.dumps(state, sort_keys=True, default=plain, ensure_ascii=False)
