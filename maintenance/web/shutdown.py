"""How long an exiting process waits for its runs. A server's only worker serves nobody meanwhile."""

import threading
import time
from collections.abc import Collection
from functools import partial

from maintenance.run import heartbeat

_GRACE = 0.25  # Every run gets this many seconds beyond the time at which it is expected to stop.
# A run is waited for only if it is expected to stop within this many seconds.
_FOR_AN_ITEM = 3.0
_FOR_A_FUNCTION = 1.0
_TO_RECORD = 2.0  # Seconds to record the functions that did not stop.


def wait_for_runs(changed: threading.Condition, threads: Collection[int]) -> None:
    """Wait for the runs that will stop soon. Hold `changed`. The pool removes each of `threads` as its call ends."""
    began = time.monotonic()
    for thread, until in [(thread, _worth_waiting_until(thread, began)) for thread in threads]:
        ended = partial(lambda thread: thread not in threads, thread)
        changed.wait_for(ended, until + _GRACE - time.monotonic())
        beat = heartbeat.running.get().get(thread)
        if beat is None or beat.stopping:  # The task's code has returned, and only recording the run is left.
            changed.wait_for(ended, began + _FOR_AN_ITEM - time.monotonic())


def cancel_coroutines(changed: threading.Condition, threads: Collection[int]) -> None:
    """Cancel the async functions that will not end soon. Call this with `changed` held.

    It cannot wait for an exit handler, because Python waits for an event loop's thread before it calls any of those.
    """
    in_coroutines = {thread: beat for thread, beat in _heartbeats(threads).items() if beat.coroutine.is_running}
    began = time.monotonic()
    for thread, beat in in_coroutines.items():
        ended = partial(lambda thread: thread not in threads, thread)
        changed.wait_for(ended, _worth_waiting_until(thread, began) + _GRACE - time.monotonic())
        beat.coroutine.cancel()


def abandon_functions(threads: Collection[int]) -> None:
    """Record the functions that are still running. A batch's own progress already says where it stood."""
    beats, give_up_at = _heartbeats(threads).values(), time.monotonic() + _TO_RECORD
    for beat in beats:
        if not beat.task.is_batch:
            beat.abandon()
    for beat in beats:
        beat.wait_until_recorded(give_up_at - time.monotonic())


def _heartbeats(threads: Collection[int]) -> dict[int, heartbeat.Heartbeat]:
    return {thread: beat for thread in threads if (beat := heartbeat.running.get().get(thread))}


def _worth_waiting_until(thread: int, now: float) -> float:
    if beat := heartbeat.running.get().get(thread):
        stop = beat.expected_stop()
        if stop - now <= (_FOR_AN_ITEM if beat.task.is_batch else _FOR_A_FUNCTION):
            return max(stop, now)
    return now
