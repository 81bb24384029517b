"""Runs a task that is a function."""

import inspect
from collections.abc import Awaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from asgiref.sync import async_to_sync
from django.db import DEFAULT_DB_ALIAS

from maintenance.rules.expect import call_with
from maintenance.rules.result import Reason
from maintenance.rules.settle import served
from maintenance.run.active import ActiveRun
from maintenance.run.context import RunContext
from maintenance.run.endings import RunFailed
from maintenance.store import clock

_LAZY = (GeneratorType, AsyncGeneratorType, CoroutineType, map, filter)


def run_function(work: ActiveRun, run: RunContext) -> Reason:
    def settled() -> dict[str, Any]:
        # Saved with the function's writes, so that a crash just after them cannot repeat the slot.
        return served(work.claim.holder, clock.now())

    if work.task.atomic:
        try:
            with work.transaction(settled, also=DEFAULT_DB_ALIAS, publish=True):
                reason = _call(work, run)
        except BaseException:
            work.processed = 0  # it was all rolled back
            raise
    else:
        with work.unwrapped():
            reason = _call(work, run)
        if work.notices or work.outputs:
            with work.transaction(settled, publish=True):
                pass
    work.served = True
    return reason


def _call(work: ActiveRun, run: RunContext) -> Reason:
    returned = call_with(work.task.body, run)
    while inspect.isawaitable(returned):
        returned = async_to_sync(_wait_for)(returned)
    require_ran(returned)
    count = _count(returned)
    work.processed = count or work.processed
    if work.failed and not work.processed:
        raise RunFailed(Reason.TOO_MANY_ERRORS, f"The task reported {work.failed} failed and none processed.")
    reason = Reason.NOTHING_TO_DO if count == 0 and not work.processed else Reason.FINISHED
    work.judge(reason, work.processed, work.failed)
    return reason


def require_ran(returned: object) -> None:
    """Refuse what a task's code returned if it is work that has yet to be done."""
    if isinstance(returned, _LAZY):
        if isinstance(returned, CoroutineType):
            returned.close()
        message = f"The task returned a {type(returned).__name__}, whose code never ran. Do the work before returning."
        raise RunFailed(Reason.EXCEPTION, message)


def _count(returned: object) -> int | None:
    """How many things the function says that it did. Any other value is not an error: the work is done by now."""
    match returned:
        case int(count) | tuple((int(count), dict())) if 0 <= count < 2**53:  # the pair comes from delete()
            return int(count)
    return None


async def _wait_for(pending: Awaitable[object]) -> object:
    return await pending
