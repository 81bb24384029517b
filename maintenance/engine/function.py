"""Runs a task that is a function."""

import inspect
from collections.abc import Awaitable
from typing import Any

from asgiref.sync import async_to_sync
from django.db import DEFAULT_DB_ALIAS

from maintenance.engine.context import RunContext
from maintenance.engine.endings import RunFailed
from maintenance.engine.work import Work
from maintenance.rules.expect import call_with
from maintenance.rules.result import Reason
from maintenance.rules.settle import served
from maintenance.store import clock


def run_function(work: Work, run: RunContext) -> Reason:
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


def _call(work: Work, run: RunContext) -> Reason:
    returned = call_with(work.task.body, run)
    if inspect.isawaitable(returned):
        returned = async_to_sync(_wait_for)(returned)
    if returned is not None:
        if not isinstance(returned, int) or not 0 <= returned < 2**53:
            shown = returned if isinstance(returned, int | float) else f"a {type(returned).__name__}"
            raise RunFailed(Reason.EXCEPTION, f"The task returned {shown}. Return None, or how many things it did.")
        work.processed = int(returned) or work.processed
    if work.failed and not work.processed:
        raise RunFailed(Reason.TOO_MANY_ERRORS, f"The task reported {work.failed} failed and none processed.")
    reason = Reason.NOTHING_TO_DO if returned == 0 and not work.processed else Reason.FINISHED
    work.judge(reason, work.processed, work.failed)
    return reason


async def _wait_for(pending: Awaitable[object]) -> object:
    return await pending
