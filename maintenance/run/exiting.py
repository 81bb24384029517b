"""Stops a function whose web worker is exiting.

Its lock is about to be freed, and the site's other exit handlers may keep the process alive for seconds. If the
function went on meanwhile, it could overlap the next run.
"""

import asyncio
import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.run import hung
from maintenance.run.endings import RunFailed

_EXITED = "Its web worker exited in the middle of the run, as it does on a restart or after --max-requests."


def outcome(thread: int, duration: float) -> Outcome:
    result = Result(Status.FAILED, Reason.ABANDONED, error=_EXITED)
    return Outcome(result=result, duration=duration, traceback=hung.stack_of(thread))


def interrupt(thread: int) -> None:
    """Raise SystemExit in that thread, before the next line of Python that it runs."""
    with suppress(AttributeError):  # Only CPython can do this.
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(SystemExit))


class Coroutine:
    """Lets another thread cancel an async function."""

    def __init__(self) -> None:
        self._cancel: Callable[[], object] | None = None
        self._cancelled = False

    @property
    def is_running(self) -> bool:
        return self._cancel is not None

    @contextmanager
    def running(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        self._cancel = partial(task.get_loop().call_soon_threadsafe, task.cancel)
        try:
            yield
        except asyncio.CancelledError:
            if self._cancelled:
                raise RunFailed(_EXITED, Reason.ABANDONED) from None
            raise
        finally:
            self._cancel = None

    def cancel(self) -> None:
        if cancel := self._cancel:
            self._cancelled = True
            with suppress(RuntimeError):  # The event loop has just closed.
                cancel()
