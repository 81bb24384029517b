"""Decides which tasks a request starts, from the dice and a cached schedule, and hands them to the pool.

Most requests can start nothing. The middleware lets those pass by a countdown, and they never reach the dispatcher.
"""

import math
import threading
from collections.abc import Iterator
from itertools import repeat

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest

from maintenance import conf, process
from maintenance.declare import registry
from maintenance.rules.admission import RunMode
from maintenance.rules.dice import LONGEST_GAP, Dice
from maintenance.run.pace import SharedPace
from maintenance.store import clock
from maintenance.web import green, runs, schedule
from maintenance.web.pace import Traffic, WebPace
from maintenance.web.pool import REFRESH, Pool
from maintenance.web.schedule import CachedSchedule

_NONE: Iterator[None] = iter(())


class Countdown:
    """Has an item for each coming request that needs no attention."""

    __slots__ = ("requests_to_skip",)

    def __init__(self) -> None:
        self.requests_to_skip = _NONE

    def clear(self) -> None:
        self.requests_to_skip = _NONE


countdown = Countdown()
process.after_fork(countdown.clear)


class Dispatcher:
    def __init__(self) -> None:
        self.mode = conf.mode()
        self._traffic = Traffic()
        self._lock = threading.Condition()
        self._pool = Pool(
            self._lock, self._run_task, self._refresh_schedule, self._review, threaded=self.mode != "inline"
        )
        self._cached: dict[str, CachedSchedule] = {}
        self._tasks = registry.tasks()
        self._dice = Dice({}, process.random.get())
        self._due: list[str] = []
        self._stale_at = self._review_at = 0.0
        if self.mode != "off":
            green.separate_connections()

    def before_view(self) -> list[str]:
        """Roll the dice, and return the tasks that won. Rolling first gives slow and fast pages the same chance."""
        self._traffic.enter()
        if self.mode == "off":
            countdown.requests_to_skip = repeat(None, LONGEST_GAP)
            return []
        with self._lock:
            if clock.now() >= self._review_at or self._tasks is not registry.tasks():
                self._review()
            winners = self._dice.roll()
            self._set_countdown()
        return winners

    def after_view(self, request: HttpRequest, winners: list[str]) -> None:
        """Add the tasks that have won or are due to the pool, to start once the response has been sent."""
        self._traffic.leave()
        stale = clock.now() >= self._stale_at
        if self.mode == "off" or not (winners or self._due or stale) or is_excluded(request):
            return
        with self._lock:
            for name in [REFRESH, *self._due] if stale else self._due:
                self._pool.add(name)
            for name in winners:
                if name in self._tasks and self._tasks[name].rolls_on(request.path_info):
                    self._pool.add(name, won=True)
            self._due = []

    def ask(self, name: str, *, forced: bool) -> None:
        """Act on a nudge or a forced request made in this process, without waiting for the next refresh."""
        if self.mode == "off":
            return
        with self._lock:
            cached = self._cached.get(name, CachedSchedule())
            at = 0.0 if forced or cached.left_to_others else cached.win_at - cached.budget_wait
            self._cached[name] = CachedSchedule(at, at)
            self._pool.add(name)
            self._review()

    def _refresh_schedule(self) -> None:
        with self._lock:
            waiting_for_thread = self._pool.waiting_for_thread()
        fresh = runs.refresh_schedule(waiting_for_thread)
        with self._lock:
            old, now = self._cached, clock.now()
            self._cached = {key: old.get(key, CachedSchedule()).refreshed(now, new) for key, new in fresh.items()}
            self._stale_at = now + schedule.GOOD_FOR
            # The request that asked for this refresh also starts whatever turns out to be due.
            for due in schedule.outlook(list(self._tasks.values()), self._cached, now).due:
                self._pool.add(due, after_response=False)

    def _run_task(self, name: str, won: bool) -> None:
        """The pool calls this, on one of its threads or inline. The schedule may have changed since it was added."""
        cached, now = self._cached.get(name, CachedSchedule()), clock.now()
        if (task := self._tasks.get(name)) and (cached.start_at <= now or (won and cached.win_at <= now)):
            pace = SharedPace() if self.mode == "inline" else WebPace(self._traffic)
            with green.taking_turns(task, pace):
                cached = runs.run_or_queue(task, cached, pace, RunMode.WON if won else RunMode.IF_DUE)
            with self._lock:
                self._cached[name] = cached

    def _review(self) -> float:
        """Rebuild the dice from the cached schedule. Returns in how many seconds that is next needed."""
        now, self._tasks = clock.now(), registry.tasks()
        if self._stale_at > now + schedule.GOOD_FOR:  # The clock was set back.
            self._stale_at = now
        self._pool.release_hung()
        free = [task for task in self._tasks.values() if self._pool.may_start(task.name)]
        chances, self._due, changes_at = schedule.outlook(free, self._cached, now)
        if chances != self._dice.chances:
            self._dice = Dice(chances, process.random.get())
        self._review_at = min(changes_at, self._stale_at if self._stale_at > now else math.inf)
        self._set_countdown()
        return self._review_at - now

    def _set_countdown(self) -> None:
        # A run gives way to the requests in flight, so every request must be counted while one is running.
        # Inline mode has no thread that could clear the countdown when a task becomes due.
        see_every_request = self.mode == "inline" or self._pool.running or self._due or clock.now() >= self._stale_at
        if current.peek() is self:
            countdown.requests_to_skip = _NONE if see_every_request else self._dice.gap


def is_excluded(request: HttpRequest) -> bool:
    view = request.resolver_match.func if request.resolver_match else None
    if getattr(view, "never_triggers_maintenance", False):
        return True
    return any(pattern.search(request.path_info) for pattern in conf.get().EXCLUDE_PATHS)


current: process.PerProcess[Dispatcher] = process.PerProcess(Dispatcher)


@receiver(setting_changed)
def forget(**kwargs: object) -> None:
    if dispatcher := current.peek():
        dispatcher._pool.retire()
    current.reset()
    countdown.clear()
