"""How long an exiting process waits for its runs. A server's only worker serves nobody meanwhile."""

import threading
import time
from collections.abc import Collection
from functools import partial

from maintenance.run import heartbeat

_GRACE = 0.25  # for any run, and to record one that has stopped
_FOR_AN_ITEM = 3.0
_FOR_A_FUNCTION = 1.0


def wait_for_runs(changed: threading.Condition, threads: Collection[int]) -> None:
    """Call with `changed` held. `threads` loses each thread as its call ends."""
    began = time.monotonic()
    for thread, until in [(thread, _worth_waiting_until(thread, began)) for thread in threads]:
        ended = partial(lambda thread: thread not in threads, thread)
        changed.wait_for(ended, until + _GRACE - time.monotonic())
        beat = heartbeat.running.get().get(thread)
        if beat is None or beat.stopping:  # only our own statements are left
            changed.wait_for(ended, began + _FOR_AN_ITEM - time.monotonic())


def _worth_waiting_until(thread: int, now: float) -> float:
    if beat := heartbeat.running.get().get(thread):
        stop = beat.expected_stop()
        if stop - now <= (_FOR_AN_ITEM if beat.task.is_batch else _FOR_A_FUNCTION):
            return max(stop, now)
    return now
