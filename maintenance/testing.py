"""Helpers for a site's own tests. They run in the test's thread and transaction, and leave Redis alone."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from typing import Any
from unittest.mock import patch

from django.core.signals import request_finished
from django.http import HttpRequest
from django.utils import timezone

from maintenance import operations, process, runner
from maintenance.declare import registry
from maintenance.jobs import names, rounds
from maintenance.models import Alert
from maintenance.rules import admission, values
from maintenance.rules.admission import RunMode, Trigger
from maintenance.rules.job_id import JobId
from maintenance.rules.result import Reason, Result, Status
from maintenance.run import inputs
from maintenance.run.pace import Pace
from maintenance.run.request import RunRequest
from maintenance.signals import alert_raised
from maintenance.store import clock, copies, jobs
from maintenance.store.redis_lock import NoLock
from maintenance.watch import delivery
from maintenance.web import dispatcher

__all__ = ["collect_alerts", "dice", "run_due", "run_task", "travel"]


def run_task(
    name: str | Callable[..., object],
    *,
    subject: Any = None,
    params: Mapping[str, Any] | None = None,
    interrupt_after: int | None = None,
    raise_errors: bool = False,
    brake: bool = False,
) -> Result:
    """Force a run of a task, given by its name, class or function, or of one job, by its name or its `subject`.

    With `interrupt_after`, a batch stops after that many items, as on a shutdown. With `raise_errors`, the run is
    recorded as usual, and then the task's own exception is raised, or that of the last item that failed.
    A large pass waits for approval only with `brake`.
    """
    name = name if isinstance(name, str) else registry.declared_with(name).name
    if subject is not None:
        if not ((task := registry.get(name)).for_each and task.has_jobs):
            raise ValueError(f"subject= needs a task with for_each, which {name} is not. Leave it out.")
        name = JobId.of_job(name, inputs.key_of(subject)).name
    task, pace = names.to_run(name, params), Pace()
    if interrupt_after is not None:
        if not task.is_batch:
            raise ValueError(f"{task.name} is a function, which has no items. Leave interrupt_after out.")
        pace.most_items = interrupt_after
    errors: list[BaseException] = []
    request = _request(Trigger.MANUAL, RunMode.FORCED, brakes=brake, pace=pace, on_error=errors.append)
    with copies.ignored():
        result = operations.run_here(task, request)
    if raise_errors and errors:
        raise errors[0]
    if raise_errors and result.status is Status.FAILED:  # A missed expectation fails with no exception.
        raise AssertionError(f"{task.name} failed ({result.reason}): {result.error}")
    return result


def run_due(*, brake: bool = False) -> dict[str, Result]:
    """Run each task that is due, as a sweep would, and return the results by name: of tasks and of their jobs."""
    tasks = registry.tasks()
    known = jobs.read_all(create=tasks)
    due = [task for name, task in tasks.items() if admission.decide(task, runner.reap(task, known[name])).starts]
    results: dict[str, Result] = {}
    for task in due:
        request = _request(Trigger.SCHEDULE, RunMode.IF_DUE, brakes=brake, on_result=results.__setitem__)
        with copies.ignored():
            results[task.name] = operations.run_here(task, request)
        if task.has_jobs and results[task.name].reason is Reason.NOT_DUE:  # None of its jobs had work to do.
            del results[task.name]
    return results


@contextmanager
def travel(by: timedelta | float | date | str) -> Iterator[None]:
    """Move this package's clock on by a length of time, or to a moment. Blocks nest.

    To move your own code's timezone.now() as well, use time-machine or freezegun, which this package follows.
    """
    try:
        seconds = _seconds_ahead(by)
    except ValueError as error:
        raise ValueError(f"travel({by!r}) {error}.") from None
    if seconds >= 0:
        jobs.read_all(create=registry.tasks())  # A task's schedule starts when the task is first stored.
    now, sql, learn = clock.now, clock.sql, clock.learn
    with patch.multiple(
        clock,
        now=lambda: now() + seconds,
        sql=lambda vendor: f"({sql(vendor)} + {seconds!r})",
        learn=lambda asked, answer: learn(asked, answer - seconds),
    ):
        try:
            if seconds < 0:
                jobs.read_all(create=registry.tasks())
            yield
        finally:
            runner.local_cooldowns.reset()


@contextmanager
def dice(*, win: bool | str | list[str], brake: bool = False) -> Iterator[list[Result]]:
    """Fix the dice for each request: all tasks with a probability win, none does, or the named ones do.

    Winners run as soon as the response is closed. The list that is yielded collects their results.
    """
    if isinstance(win, bool):
        winners = [name for name, task in registry.tasks().items() if win and task.probability]
    else:
        winners = [names.find(name).name for name in ([win] if isinstance(win, str) else win)]
        if without_probability := [name for name in winners if not registry.get(name).probability]:
            raise ValueError(
                f"{without_probability[0]} has no probability, so it never wins. Use run_due() or run_task()."
            )
    fixed = _FixedDice(winners, brake=brake)
    request_finished.connect(fixed.run_winners)
    try:
        with patch.object(dispatcher, "current", process.PerProcess(lambda: fixed)):
            dispatcher.countdown.clear()
            yield fixed.results
    finally:
        request_finished.disconnect(fixed.run_winners)
        dispatcher.countdown.clear()
        runner.local_cooldowns.reset()


@contextmanager
def collect_alerts() -> Iterator[list[Alert]]:
    """Collect each alert as it is raised. Meanwhile no channel gets one, and PING_URL is not called."""
    alerts: list[Alert] = []

    def collect(alert: Alert, **kwargs: Any) -> None:
        alerts.append(alert)

    alert_raised.connect(collect)
    try:
        with patch.multiple(delivery, channels=list, ping=lambda failing: None):
            yield alerts
    finally:
        alert_raised.disconnect(collect)


def _request(trigger: Trigger, mode: RunMode, **more: Any) -> RunRequest:
    return RunRequest(trigger, mode, lock=NoLock, from_test_helper=True, **more)


def _seconds_ahead(given: timedelta | float | date | str) -> float:
    if isinstance(given, str) and re.match(r"\s*\d{4}-\d\d-", given):
        try:
            given = datetime.fromisoformat(given.strip())
        except ValueError:
            raise ValueError('is not a date or a time, such as "2030-01-31 03:00"') from None
    if not isinstance(given, date):
        return values.seconds(given)
    moment = given if isinstance(given, datetime) else datetime.combine(given, time())
    if timezone.is_naive(moment):
        moment = timezone.make_aware(moment, timezone.get_default_timezone())
    return moment.timestamp() - clock.now()


class _FixedDice(dispatcher.Dispatcher):
    def __init__(self, winners: list[str], *, brake: bool) -> None:
        super().__init__()
        self._names, self._brake = winners, brake
        self._winners: list[str] = []
        self.results: list[Result] = []

    def before_view(self) -> list[str]:
        return self._names

    def after_view(self, request: HttpRequest, winners: list[str]) -> None:
        if not dispatcher.is_excluded(request):
            self._winners += [name for name in winners if registry.get(name).rolls_on(request.path_info)]

    def ask(self, name: str, *, forced: bool) -> None:
        """A nudge or a forced request waits for run_due(), so that nothing runs on another thread."""

    def run_winners(self, **kwargs: Any) -> None:
        while self._winners:
            request = _request(Trigger.REQUEST, RunMode.WON, brakes=self._brake)
            with copies.ignored():
                self.results.append(rounds.attempt(registry.get(self._winners.pop(0)), request).result)
