"""The fenced transaction, through which every write of a run commits, and the guard around code outside it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from django.db import DatabaseError, connections, transaction

from maintenance import compat, text
from maintenance.process import log
from maintenance.run.active import ActiveRun, Effects
from maintenance.run.endings import RunFailed
from maintenance.store import database, write_lock

_LEFT_OPEN = "The task left a transaction open, so it was rolled back. Use `with transaction.atomic():`."


@contextmanager
def fenced(
    run: ActiveRun,
    changes: Callable[[Effects], Mapping[str, Any]] = lambda totals: {},
    *,
    first: Callable[[], object] | None = None,
    also: str = "",
    publish: bool = False,
    keep_failures: bool = False,
    lock_late: bool = False,
) -> Iterator[Effects]:
    """A transaction that commits only if the run still holds its claim, and saves `changes` to the state row.

    What is reported meanwhile, and by `first`, which runs just before the transaction, counts once it has committed.
    With `keep_failures`, for work that is not tried again in this run, the failures count either way.
    Another database, named in `also`, commits after the fence has held and before the state does.
    With `lock_late`, SQLite's write lock is taken at the first write instead of at the start.
    """
    run.heartbeat.guard.exit_if_forked()
    aliases = dict.fromkeys((run.alias, also or run.alias))
    involved = [connections[alias] for alias in aliases]
    committed, pending = run.effects, Effects()
    run.effects = pending
    try:
        if first:
            with unfenced(run):
                first()
        with write_lock.at_first_write(*aliases) if lock_late else nullcontext(), database.writing(*aliases):
            marks = [(each, compat.atomic_depth(each), compat.callback_count(each)) for each in involved]
            try:
                with run.heartbeat.guard:
                    yield pending
            finally:
                leaked = [compat.roll_back_to(each, depth) for each, depth, _ in marks]
            if any(leaked):
                raise RunFailed(_LEFT_OPEN)
            run.heartbeat.check_in(finishing=True)
            for notice in committed.notices + pending.notices:
                notice()
            totals = Effects(committed.processed + pending.processed, committed.failed + pending.failed)
            saved, asked = changes(totals), time.monotonic()
            run.claim.confirm(saved)
            # Run here instead of by Django, where one that raises would drop the rest and look like a rollback.
            callbacks = [callback for each, _, count in marks for callback in compat.take_callbacks(each, count)]
        committed = totals
    except BaseException:
        committed.failed += pending.failed if keep_failures else 0
        raise
    finally:
        run.effects = committed
    run.claim.committed(saved)
    run.heartbeat.renewal.held(asked)
    try:
        if publish:  # only now, since a deferred constraint can fail the commit itself
            run.outputs.publish()
    finally:
        for callback in callbacks:
            _after_commit(run, callback)


@contextmanager
def unfenced(run: ActiveRun) -> Iterator[None]:
    """Around a task's code that runs outside our transactions: leaves the connections usable."""
    if run.in_test:
        with _inside_test(), run.heartbeat.guard:
            yield
        return
    try:
        with run.heartbeat.guard:
            yield
    except BaseException as error:
        if database.left_open() or database.fault(error):
            database.reset()
        raise
    if database.left_open():
        database.reset()
        raise RunFailed(_LEFT_OPEN)


def _after_commit(run: ActiveRun, callback: Callable[[], object]) -> None:
    try:
        with run.heartbeat.guard:
            callback()
    except tuple(run.request.interrupts):
        raise
    except BaseException as error:
        run.effects.failed += 1
        run.last_error = error
        log.warning("%s: an on_commit callback failed, and is not repeated: %s", run.task.name, text.describe(error))


@contextmanager
def _inside_test() -> Iterator[None]:
    """Keep the writes of code that fails, as autocommit would, unless it broke the test's transaction."""
    failure = None
    with transaction.atomic(using=database.alias()):
        try:
            yield
        except DatabaseError:
            raise
        except BaseException as error:
            failure = error
    if failure:
        raise failure
