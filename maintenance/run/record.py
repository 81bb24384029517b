"""Records who owns a run and how it ended, and tells the log and the signals' receivers."""

import os
import socket
from contextlib import suppress
from dataclasses import replace

from django.db import Error
from django.dispatch import Signal

from maintenance import process, signals, text
from maintenance.process import log
from maintenance.rules import admission, cancelling, run_times
from maintenance.rules.options import Task
from maintenance.rules.result import Reason, Result, Status
from maintenance.rules.settle import Outcome
from maintenance.rules.state import RunOwner, State
from maintenance.run.active import ActiveRun
from maintenance.run.endings import Attempt, RunFailed
from maintenance.run.request import RunRequest
from maintenance.store import database, process_waits
from maintenance.store.claim import Claim, LockLost

# Sent in place of history.run_ended, with the same arguments, when the end of a run did not reach the database.
end_not_recorded = Signal()

_RECORD_TRIES = 3
_LOST = "Another run took the lock over, or it was unlocked. Nothing more of this run was saved."


def owner(task: Task, request: RunRequest, state: State) -> RunOwner | None:
    """Describe the run that is about to take the claim. Return None if the task has moved to another name."""
    if state.renamed:
        return None
    resumed = task.is_batch and state.progress.open
    return RunOwner(
        trigger=request.trigger.value,
        started=state.now,
        host=text.line(socket.gethostname(), 255),
        pid=os.getpid(),
        process_started=process.started.get(),
        code=task.code,
        release=task.release,
        cluster=request.cluster,
        opened=run_times.pass_opened_at(task, state),
        nudges=state.progress.nudges if resumed else state.nudges,
        slot=admission.owed_slot(task, state),
        stored_force=state.forced,
        started_by=state.forced_by if state.forced else "",
    )


def save(run: ActiveRun, outcome: Outcome) -> Attempt:
    """Save the result, on a new connection if the task spoilt the old one."""
    result = outcome.result
    if run.heartbeat.abandoned:
        return Attempt(run.heartbeat.abandoned.result)
    if not run.heartbeat.recorded_timeout:
        outcome = replace(outcome, moves=run.heartbeat.observer.ended(result.reason))
    for _ in range(_RECORD_TRIES):
        try:
            if run.heartbeat.recorded_timeout:
                # The task stays `stuck` if it may hang again: on a batch's item, or on a query that was cut off.
                if not (run.task.is_batch or run.heartbeat.guard.interrupted):
                    run.claim.no_longer_hung()
                return Attempt(result)
            ended = run.claim.finish(replace(outcome, period_until=run.period.end(outcome)))
            with suppress(Error):  # The run is recorded by now, and must not be recorded again.
                process_waits.score(run.task, run.state_at_start)
            return Attempt(cancelling.result(result, ended), ended)
        except LockLost:
            return Attempt(replace(result, status=Status.FAILED, reason=Reason.LOCK_LOST, error=_LOST))
        except Error as error:
            if run.in_test:
                raise
            database.reset()
            message = f"The run ended ({result.reason}) but could not be recorded: {text.describe(error)}"
    result = replace(result, status=Status.FAILED, reason=Reason.EXCEPTION, error=message)
    announce_not_recorded(run.claim, replace(outcome, result=result))
    return Attempt(result)


def announce_not_recorded(claim: Claim, outcome: Outcome) -> None:
    end_not_recorded.send_robust(claim.task.body, task=claim.task, owner=claim.owner, outcome=outcome)


def announce(run: ActiveRun, result: Result, duration: float, error: BaseException | None) -> None:
    name, failed = run.task.name, result.status is Status.FAILED
    if failed and not (run.heartbeat.recorded_timeout or run.heartbeat.abandoned):
        log.warning("%s failed (%s): %s", name, result.reason, result.error)
    else:
        log.debug("%s: %s (%s), %d processed in %.3f s", name, result.status, result.reason, result.processed, duration)
    # An item's own error says more than the package's account of how many failed.
    own_error = error if failed and not isinstance(error, RunFailed) else run.last_error
    if run.request.on_error and own_error:
        run.request.on_error(own_error)
    details = {"result": result, "duration": duration, "exception": error if failed else None}
    if failed or not run.task.opens_round:
        signals.run_finished.send_robust(run.task.body, name=name, trigger=run.request.trigger.value, **details)
