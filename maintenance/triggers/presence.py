"""Lets a queue's processes say that they are alive, so that busy workers are not taken for stopped ones."""

import threading
import time
from collections.abc import Callable, Collection

from django.db import connections

from maintenance import process, queues, text
from maintenance.declare import registry
from maintenance.queues.base import Hooks
from maintenance.store import clusters as stamps
from maintenance.store import database

_EVERY = 30.0

_started = process.PerProcess(threading.Lock)


def install() -> None:
    queues.get().install(Hooks(registry.clusters, _stamp_ready, stamps.stamp_busy, keep_stamping))


def _stamp_ready(cluster: str) -> None:
    """An error must not escape, because it would kill the worker before it has taken any work."""
    try:
        if cluster in registry.clusters():
            stamps.stamp(cluster)
    except Exception as error:
        process.log.warning("This worker could not record that it is alive: %s", text.describe(error))
    finally:
        database.reset()


def keep_stamping(clusters: Callable[[], Collection[str]], busy: Callable[[], bool]) -> None:
    """Start the thread that stamps this process's clusters, unless it is running. It ends with the process."""
    if _started.get().acquire(blocking=False):
        process.start_thread(lambda: _stamp_forever(clusters, busy), "maintenance-worker")


def _stamp_forever(clusters: Callable[[], Collection[str]], busy: Callable[[], bool]) -> None:
    database.avoid_pools()  # A pool would stay open for good in a process that otherwise needs no connection.
    while True:
        time.sleep(_EVERY)
        try:
            for cluster in registry.clusters().intersection(clusters()):
                if busy():
                    stamps.stamp_busy(cluster)
                elif not queues.get().has_scheduler(cluster):
                    # Only traffic sends sweeps here, and a quiet site must not make an idle worker look stopped.
                    stamps.stamp(cluster)
        except Exception as error:
            process.log.warning("This worker could not record that it is alive: %s", text.describe(error))
        finally:
            connections.close_all()
