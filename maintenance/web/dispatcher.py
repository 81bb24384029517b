"""The request path. Most requests only take a step off `gate.gap`; the rest come to the desk."""

import math
import threading
from collections.abc import Iterator
from itertools import repeat

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest

from maintenance import conf, process
from maintenance.declare import registry
from maintenance.rules.dice import LONGEST_GAP, Dice
from maintenance.run.pace import SharedPace, Traffic, WebPace
from maintenance.store import clock
from maintenance.web import runs, schedule
from maintenance.web.pool import Pool
from maintenance.web.schedule import CachedSchedule

_CLOSED: Iterator[None] = iter(())
_LOOK = ""  # the errand that refreshes the hints


class Gate:
    """`gap` has an item for each coming request that needs no attention."""

    __slots__ = ("gap",)

    def __init__(self) -> None:
        self.gap = _CLOSED

    def close(self) -> None:
        self.gap = _CLOSED


gate = Gate()
process.after_fork(gate.close)


class Dispatcher:
    def __init__(self) -> None:
        self.mode = conf.mode()
        self.traffic = Traffic()
        self._lock = threading.Condition()
        self._pool = Pool(self._lock, self._serve, self._review, threaded=self.mode != "inline")
        self._hints: dict[str, CachedSchedule] = {}
        self._stale_at = 0.0
        self._tasks = registry.tasks()
        self._dice = Dice({}, process.random.get())
        self._due: list[str] = []
        self._review_at = 0.0

    def arrive(self) -> list[str]:
        """Roll for one request, before its view, so that slow and fast pages have the same chance."""
        self.traffic.enter()
        if self.mode == "off":
            gate.gap = repeat(None, LONGEST_GAP)
            return []
        with self._lock:
            if clock.now() >= self._review_at or self._tasks is not registry.tasks():
                self._review()
            winners = self._dice.roll()
            self._set_gate()
        return winners

    def depart(self, request: HttpRequest, winners: list[str]) -> None:
        """Line up the request's errands, to start once its response has been sent."""
        self.traffic.leave()
        stale = clock.now() >= self._stale_at
        if self.mode == "off" or not (winners or self._due or stale) or is_excluded(request):
            return
        with self._lock:
            if stale:
                self._pool.add(_LOOK)
            for name in self._due:
                self._pool.add(name)
            for name in winners:
                if name in self._tasks and self._tasks[name].rolls_on(request.path_info):
                    self._pool.add(name, won=True)
            self._due = []

    def ask(self, name: str, *, forced: bool) -> None:
        """Act on a nudge or a forced request made in this process, without waiting for the next look."""
        if self.mode == "off":
            return
        with self._lock:
            hint = self._hints.get(name, CachedSchedule())
            win_at = 0.0 if forced or hint.sitting_out else hint.win_at
            self._hints[name] = CachedSchedule(win_at, win_at)
            self._pool.add(name)
            self._review()

    def _serve(self, name: str, won: bool) -> None:
        """Do one errand, on a pool thread or inline."""
        if name == _LOOK:
            fresh = runs.look()
            with self._lock:
                fresh = {
                    key: schedule.refreshed(clock.now(), self._hints.get(key, CachedSchedule()), fresh[key])
                    for key in fresh
                }
                self._hints, self._stale_at = fresh, clock.now() + schedule.GOOD_FOR
                # The request that asked for this look also starts whatever turns out to be due.
                for due in schedule.outlook(list(self._tasks.values()), fresh, clock.now()).due:
                    self._pool.add(due, hold=False)
            return
        hint, now = self._hints.get(name, CachedSchedule()), clock.now()
        if (task := self._tasks.get(name)) and (hint.start_at <= now or (won and hint.win_at <= now)):
            pace = SharedPace() if self.mode == "inline" else WebPace(self.traffic)
            hint = runs.knock(task, hint, pace, won=won)
            with self._lock:
                self._hints[name] = hint

    def _review(self) -> float:
        """Rebuild the dice from the hints. Returns in how many seconds that is next needed."""
        now, self._tasks = clock.now(), registry.tasks()
        if self._stale_at > now + schedule.GOOD_FOR:  # the clock was set back
            self._stale_at = now
        free = [task for task in self._tasks.values() if not self._pool.is_running(task.name)]
        outlook = schedule.outlook(free, self._hints, now)
        self._dice, self._due = Dice(outlook.awake, process.random.get()), outlook.due
        self._review_at = min(outlook.changes_at, self._stale_at if self._stale_at > now else math.inf)
        self._set_gate()
        return self._review_at - now

    def _set_gate(self) -> None:
        # Requests are counted while a run is on. Inline there is no thread to close the gate in time.
        attend = self.mode == "inline" or self._pool.busy or self._due or clock.now() >= self._stale_at
        if current.peek() is self and not rigged:
            gate.gap = _CLOSED if attend else self._dice.gap


def is_excluded(request: HttpRequest) -> bool:
    view = request.resolver_match.func if request.resolver_match else None
    if getattr(view, "never_triggers_maintenance", False):
        return True
    return any(pattern.search(request.path_info) for pattern in conf.get().EXCLUDE_PATHS)


current: process.PerProcess[Dispatcher] = process.PerProcess(Dispatcher)
rigged: Dispatcher | None = None  # set only by maintenance.testing


@receiver(setting_changed)
def forget(**kwargs: object) -> None:
    if desk := current.peek():
        desk._pool.retire()
    current.reset()
    gate.close()
