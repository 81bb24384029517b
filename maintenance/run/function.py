"""Runs a task that is a function."""

import inspect
from collections.abc import Awaitable
from typing import Any

from asgiref.sync import async_to_sync
from django.db import DEFAULT_DB_ALIAS

from maintenance import process
from maintenance.rules import backfills
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import served
from maintenance.rules.signatures import call_with
from maintenance.run import green_loops
from maintenance.run.active import ActiveRun, Effects
from maintenance.run.context import RunContext
from maintenance.run.endings import Ending, RunFailed
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.returns import count_in, require_ran
from maintenance.run.transaction import fenced, unfenced
from maintenance.store import clock


def run_function(run: ActiveRun, context: RunContext) -> Ending:
    def settled(totals: Effects) -> dict[str, Any]:
        # These are saved with the function's writes, so that a crash just after them cannot repeat the slot.
        result = Result(Status.SUCCEEDED, Reason.FINISHED, totals.processed, totals.failed)
        finished_at = backfills.finished_at(run.task, run.claim.state, result, served=True, now=clock.now())
        changes = served(run.claim.owner, clock.now()) | ({"finished_at": finished_at} if run.task.once else {})
        return changes | ({"period_since": period.until} if (period := run.period.known()) else {})

    run.period.is_for_work = True
    if run.task.atomic:
        with fenced(run, settled, also=DEFAULT_DB_ALIAS, publish=True, keep_failures=True):
            return _call(run, context)
    with unfenced(run):
        ending = _call(run, context)
    if run.effects.notices or run.outputs:
        # A slot is not served until its files are in place.
        with fenced(run, publish=True) if run.outputs else fenced(run, settled):
            pass
    return ending


def _call(run: ActiveRun, context: RunContext) -> Ending:
    returned = call_with(run.task.body, context)
    while inspect.isawaitable(returned):
        if process.has_green_threads():
            green_loops.keep_apart()
        returned = async_to_sync(_wait_for)(returned, run.heartbeat)
    require_ran(returned)
    count, effects = count_in(returned), run.effects
    effects.processed = count or effects.processed
    if effects.failed and not effects.processed:
        raise RunFailed(f"The task reported {effects.failed} failed and none processed.", Reason.TOO_MANY_ERRORS)
    if effects.failed and run.task.once:  # This is not raised, so that the work that succeeded is kept.
        message = f"The task reported {effects.failed} failed, so it is not done and will run again."
        return Ending(Reason.TOO_MANY_ERRORS, RunFailed(message))
    reason = Reason.NOTHING_TO_DO if count == 0 and not effects.processed else Reason.FINISHED
    return Ending(reason, served=True, error_rate=run.judge(reason, effects.processed, effects.failed))


async def _wait_for(pending: Awaitable[object], heartbeat: Heartbeat) -> object:
    with heartbeat.observer.watching(), heartbeat.coroutine.running():  # The event loop has a thread of its own.
        return await pending
