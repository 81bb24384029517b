"""The fenced transaction, through which every write of a run commits, and the guard around code outside it."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from django.db import DatabaseError, connections, transaction

from maintenance import compat, text
from maintenance.process import log
from maintenance.run.active import ActiveRun, Effects
from maintenance.run.endings import RunFailed, RunStopped
from maintenance.store import database, outbox, write_lock
from maintenance.store.vendors.base import NoDiskWait

_LEFT_OPEN = "The task left a transaction open, so it was rolled back. Use `with transaction.atomic():`."
_CALLBACK_FAILED = "An on_commit callback failed, and will not be called again. Its transaction had already committed."


@contextmanager
def fenced(
    run: ActiveRun,
    changes: Callable[[Effects], Mapping[str, Any]] = lambda totals: {},
    *,
    reported: Effects | None = None,
    also: str = "",
    publish: bool = False,
    keep_failures: bool = False,
    lock_late: bool = False,
) -> Iterator[Effects]:
    """A transaction that commits only if the run still holds its claim, and saves `changes` to the state row.

    What the task reports inside the block counts only once the transaction has committed. So does `reported`, which
    comes from `held_back()`. With `keep_failures`, reported failures count even after a rollback.
    `also` names a second database. It commits after the claim has been confirmed, and before the state row commits.
    For a purge that removes files, the block's writes to the package's own database commit before `also` does.
    With `lock_late`, SQLite's write lock is taken at the first write instead of at the start.
    """
    run.heartbeat.guard.exit_if_forked()
    aliases = dict.fromkeys((run.alias, also or run.alias))
    involved = [connections[alias] for alias in aliases]
    # Two databases cannot commit together. If the rows went first, a crash could lose the names of their files.
    delete_files = run.task.limits.get("delete_files", getattr(run.task.body, "delete_files", False))
    names_first = delete_files and len(aliases) > 1
    committed, pending = run.effects, reported or Effects()
    run.effects = pending
    try:
        with write_lock.at_first_write(*aliases) if lock_late else nullcontext(), ExitStack() as transactions:
            if names_first:
                transactions.enter_context(database.writing(also))
            own = transactions.enter_context(ExitStack())
            own.enter_context(database.writing(run.alias) if names_first else database.writing(*aliases))
            marks = [(each, compat.atomic_depth(each), compat.callback_count(each)) for each in involved]
            try:
                with run.heartbeat.guard:
                    yield pending
            finally:
                leaked = [compat.roll_back_to(each, depth) for each, depth, _ in marks]
            if any(leaked):
                raise RunFailed(_LEFT_OPEN)
            run.heartbeat.check_in(finishing=True)
            # We run on_commit callbacks ourselves. In Django, one that raises drops the rest and looks like a rollback.
            callbacks = []
            if names_first:
                run.claim.confirm({})
                callbacks = _take_callbacks(marks)
                own.close()
                run.claim.committed({})
                transactions.close()
                transactions.enter_context(database.writing(run.alias))
            for notice in committed.notices + pending.notices:
                notice()
            totals = committed.plus(pending)
            saved, confirmed_at = changes(totals), time.monotonic()
            # The commit of a second database, or a notice, could outlive a commit that is lost.
            stands_alone = len(aliases) == 1 and not (committed.notices or pending.notices)
            no_disk_wait = pending.no_disk_wait if stands_alone else NoDiskWait.NEVER
            run.claim.confirm(saved, no_disk_wait)
            callbacks += _take_callbacks(marks)
        committed = totals
    except BaseException:
        committed.failed += pending.failed if keep_failures else 0
        raise
    finally:
        run.effects = committed
    run.claim.committed(saved)
    if no_disk_wait is NoDiskWait.NEVER:  # A renewal of the lease that could still be lost proves nothing.
        run.heartbeat.renewal.held(confirmed_at)
    try:
        if publish:  # Files appear only now, because a deferred constraint can fail the commit itself.
            run.outputs.publish()
    finally:
        for callback in callbacks:
            _after_commit(run, callback)


@contextmanager
def held_back(run: ActiveRun) -> Iterator[Effects]:
    """Collect what the task reports inside the block. It counts only if it is then committed with `fenced()`."""
    committed, run.effects = run.effects, Effects()
    try:
        yield run.effects
    finally:
        run.effects = committed


@contextmanager
def unfenced(run: ActiveRun) -> Iterator[None]:
    """Guard a task's code that runs outside our transactions, and leave the connections usable after it."""
    if run.in_test:
        with _inside_test(), run.heartbeat.guard:
            yield
        return
    try:
        with run.heartbeat.guard:
            yield
    except BaseException as error:
        if database.left_open() or (database.fault(error) and not database.met_a_lock(error)):
            database.reset()
        raise
    if database.left_open():
        database.reset()
        raise RunFailed(_LEFT_OPEN)


def _take_callbacks(marks: list[tuple[Any, int, int]]) -> list[Callable[[], object]]:
    return [callback for each, _, count in marks for callback in compat.take_callbacks(each, count)]


def _after_commit(run: ActiveRun, callback: Callable[[], object]) -> None:
    """Call an on_commit callback. One that fails is neither retried nor quarantined, so it raises a notice."""
    try:
        with run.heartbeat.guard:
            callback()
    except tuple(run.request.interrupts):
        raise
    except BaseException as error:
        run.effects.failed += 1
        run.last_error = error
        log.warning("%s: an on_commit callback failed, and is not repeated: %s", run.task.name, text.describe(error))
        with suppress(RunStopped):  # A run that has timed out has no connection left, and is reported as timed out.
            outbox.notify_daily(run.task, _CALLBACK_FAILED, f"The error was: {text.describe(error)}")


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
