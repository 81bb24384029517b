"""All that the tests need of the package and cannot get through its public names.

Outside tests/rules, no other test module may import a private one.
"""

import os
import threading
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

from maintenance import conf, process, runner
from maintenance.declare import registry
from maintenance.isolation import host, parent
from maintenance.jobs import rounds
from maintenance.rules import options
from maintenance.rules.admission import RunMode, Trigger
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.request import RunRequest
from maintenance.store import clock, clusters, copies
from maintenance.watch import calls, staleness
from maintenance.web import dispatcher, pool, runs

# What the package accepts, for comparison with the manual.
OPTIONS, LIMITS, SETTINGS, MODES = options.OPTIONS, options.LIMITS, conf.PARSERS, conf.MODES

stamp_cluster = clusters.stamp

_CONSTANTS = {
    "schedule_cache_seconds": "maintenance.web.schedule.GOOD_FOR",
    "keep_connection_seconds": "maintenance.web.pool._KEEP_CONNECTION",
    "most_threads": "maintenance.web.pool.MOST_THREADS",
    "most_hung": "maintenance.web.pool.MOST_HUNG",
    "longest_wait_for_requests": "maintenance.web.pace._LONGEST_WAIT",
    "wait_per_second_of_work": "maintenance.web.pace._WAIT_PER_WORK",
    "page_seconds": "maintenance.run.pace.SharedPace.page_seconds",
    "delivery_timeout": "maintenance.watch.http.TIMEOUT",
    "most_keys": "maintenance.store.prune.MOST_KEYS",
    "most_alerts": "maintenance.store.prune.MOST_ALERTS",
}


def set_constants(monkeypatch, **values):
    for name, value in values.items():
        monkeypatch.setattr(_CONSTANTS[name], value)


def trigger(name, trigger="request", won=False, **how):
    """An automatic trigger, in this thread. With won=True, the request has won the task's dice."""
    return rounds.attempt(
        registry.get(name), RunRequest(Trigger(trigger), RunMode.WON if won else RunMode.IF_DUE, **how)
    ).result


@contextmanager
def temporary_tasks():
    """Tasks that are declared in this block are gone after it."""
    before = dict(registry.declared)
    try:
        yield
    finally:
        registry.declared.clear()
        registry.declared.update(before)
        registry.forget()


def forget_process_memory():
    clock._skew = 0.0
    copies.confirmed.reset()
    for memory in (runner.local_cooldowns, process.shutdown, runs._logged, staleness._watch, calls.threads):
        memory.reset()


def background_threads():
    return [thread for thread in threading.enumerate() if thread.name == "maintenance"]


def background_is_idle():
    pool = dispatcher.current.get()._pool
    with pool._lock:
        return not pool.running and not pool._pending


def dismiss_background_threads():
    dispatcher.forget()


def make_next_request_check_the_time():
    """As the background thread's timer does when time really passes."""
    dispatcher.countdown.clear()


def record_wins_and_run_nothing(monkeypatch, seed):
    """Returns a list that gains a task's name at each of its wins."""
    won = []
    process.random.get().seed(seed)
    monkeypatch.setattr(pool.Pool, "add", lambda pool, name, **how: won.append(name))
    set_constants(monkeypatch, schedule_cache_seconds=1e6)
    dispatcher.current.get()._stale_at = clock.now() + 1e5
    return won


class HeldLaunches:
    """Stands in for the processes of isolated runs. Each holds its real slot until the test lets it do its run."""

    def __init__(self, monkeypatch):
        self.running = {}
        monkeypatch.setattr(host, "can_isolate", lambda: True)
        monkeypatch.setattr(parent, "_Launch", self._launch)

    def _launch(self, task, request, run_here, slot):
        self.running[task.name] = os.dup(slot.fileno()), partial(run_here, task, request, Heartbeat)
        return SimpleNamespace(finish_in_background=lambda ended: None)

    def finish(self, *names):
        for name in names:
            slot, run = self.running.pop(name)
            run()
            os.close(slot)

    def close(self):
        for slot, _ in self.running.values():
            os.close(slot)
