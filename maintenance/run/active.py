"""A run in progress: its counts, what it has yet to commit, and its fenced transactions."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.db import DatabaseError, connections, transaction

from maintenance import text
from maintenance.declare.registry import Task
from maintenance.process import log
from maintenance.rules import expect
from maintenance.rules.result import Reason, Result, status_of
from maintenance.rules.settle import Outcome
from maintenance.rules.state import Place
from maintenance.run.endings import RunFailed, reason_for
from maintenance.run.heartbeat import Heartbeat
from maintenance.run.outputs import Outputs
from maintenance.run.request import RunRequest
from maintenance.store import database
from maintenance.store.claim import Claim


class ActiveRun:
    def __init__(self, task: Task, knock: RunRequest, claim: Claim, heartbeat: Heartbeat) -> None:
        self.task, self.knock, self.claim, self.heartbeat = task, knock, claim, heartbeat
        self.alias = database.alias()
        self.in_test = database.in_transaction()
        self.began = time.monotonic()
        self.processed = self.failed = 0
        self.counters: dict[str, float] = {}
        self.notices: list[Callable[[], None]] = []
        self.outputs = Outputs(exclusive=task.lock)
        self.mid_pass = False
        self.printed = ""  # a wrapped command's output
        self.last_error: BaseException | None = None  # of an item or a callback: the run went on
        self.served = False
        self.closed_place: Place | None = None
        self.error_rate: float | None = None

    @contextmanager
    def transaction(
        self, changes: Callable[[], Mapping[str, Any]] = dict, *, also: str = "", publish: bool = False
    ) -> Iterator[None]:
        """A transaction that ends with the notices and the fencing UPDATE, which saves `changes()`.

        Another database, named in `also`, commits after the fence has held and before the state does.
        """
        aliases = dict.fromkeys((self.alias, also or self.alias))
        involved: list[Any] = [connections[alias] for alias in aliases]
        callbacks = []
        with database.writing(*aliases):
            marks = [(len(each.run_on_commit), len(each.atomic_blocks)) for each in involved]
            try:
                yield
            finally:
                leaked = [_unwind(each, depth) for each, (_, depth) in zip(involved, marks, strict=True)]
            if any(leaked):
                raise _left_open()
            self.heartbeat.check_in(finishing=True)
            for notice in self.notices:
                notice()
            saved, asked = changes(), time.monotonic()
            self.claim.confirm(saved)
            # Run here instead of by Django, where one that raises would drop the rest and look like a rollback.
            for each, (mark, _) in zip(involved, marks, strict=True):
                callbacks += [entry[1] for entry in each.run_on_commit[mark:]]
                del each.run_on_commit[mark:]
        self.claim.committed(saved)
        self.heartbeat.renewed(asked)
        self.notices.clear()
        try:
            if publish:  # only now, since a deferred constraint can fail the commit itself
                self.outputs.publish()
        finally:
            for callback in callbacks:
                self._after_commit(callback)

    @contextmanager
    def unwrapped(self) -> Iterator[None]:
        """Around a task's code that runs outside our transactions: leaves the connections usable."""
        if self.in_test:
            with _inside_test():
                yield
            return
        try:
            yield
        except BaseException as error:
            if database.left_open() or database.is_outage(error):
                database.reset()
            raise
        if database.left_open():
            database.reset()
            raise _left_open()

    def judge(self, reason: Reason, processed: int, failed: int) -> None:
        """Hold a finished function or pass to its expectation."""
        self.outputs.seal()
        if message := expect.miss(self.task.expect, Result(status_of(reason), reason, processed, failed)):
            raise RunFailed(Reason.EXPECTATION, message)
        self.error_rate = expect.error_rate(processed, failed)

    def outcome(self, reason: Reason, error: BaseException | None = None) -> Outcome:
        status = status_of(reason)
        cause = error if error and status == "failed" else self.last_error
        message = traceback = ""
        if isinstance(cause, RunFailed):
            message, cause = text.line(cause), self.last_error
        elif cause:
            message = text.describe(cause)
        if cause:
            traceback = text.trace(cause)
        return Outcome(
            result=Result(status, reason, self.processed, self.failed, message),
            duration=time.monotonic() - self.began,
            traceback=traceback,
            output=text.block(self.printed),
            counters=self.counters,
            served=self.served,
            place=self.closed_place,
            error_rate=self.error_rate,
        )

    def _after_commit(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except BaseException as error:
            if reason_for(error, self.knock.interrupts) in self.knock.interrupts.values():
                raise
            self.failed += 1
            self.last_error = error
            log.warning(
                "%s: an on_commit callback failed, and is not repeated: %s", self.task.name, text.describe(error)
            )


def _left_open() -> RunFailed:
    return RunFailed(
        Reason.EXCEPTION, "The task left a transaction open, so it was rolled back. Use `with transaction.atomic():`."
    )


def _unwind(connection: Any, depth: int) -> bool:
    """Roll back the atomic blocks that were entered above `depth` and never left."""
    leaked = len(connection.atomic_blocks) > depth
    while len(connection.atomic_blocks) > depth:
        connection.atomic_blocks[-1].__exit__(RuntimeError, None, None)
    return leaked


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
