"""Gives a run its period when the task first asks for it. A task that never asks costs no query."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections

from maintenance import process
from maintenance.rules.periods import Period
from maintenance.rules.result import Reason
from maintenance.rules.settle import Outcome
from maintenance.run.endings import RunFailed
from maintenance.store import database, periods, vendors
from maintenance.store.claim import Claim
from maintenance.store.shares import Share

T = TypeVar("T")

_NEEDS_LOCK = "run.since and run.until need lock=True, because runs that overlap would share a period."


class RunPeriod:
    """Create it on the run's thread, before the task's code is called."""

    def __init__(self, claim: Claim, *, from_test_helper: bool) -> None:
        self._claim, self._task, state = claim, claim.task, claim.state
        self.since = state.period_since
        died = state.died_in_work_from or 0.0
        # On SQLite a period is stored in the task's transaction, and is lost in a crash. It is then worked out again
        # from the same time.
        self._began = died if died > (state.served_at or 0.0) else claim.owner.opened
        self._follows_other_runs = state.progress.open or isinstance(claim, Share)
        self._in_tests_transaction = database.in_transaction()
        self._in_test = from_test_helper or self._in_tests_transaction
        self._thread = threading.get_ident()
        self._connections: dict[str, Any] = {each.alias: each for each in connections.all()}
        self._lock = threading.Lock()
        self._period: Period | None = None
        self._may_be_rolled_back = False
        # This is false for `when`, and in a run that only retries failed items. Those must not use up a period.
        self.is_for_work = False
        self.is_scanned = False  # Whether a batch has no new item left in this period.

    def get(self, subject: Any) -> Period:
        """Return the run's period. Outside its work, return all the time that no finished period covers."""
        if not self._task.lock:
            raise RunFailed(_NEEDS_LOCK)
        if not self.is_for_work:
            return periods.propose(self.since, self._claim.owner.started, in_test=self._in_test)
        with self._lock:  # The task may have threads of its own.
            if self._period is None:
                self._may_be_rolled_back = self._must_use_own_transaction()
                self._period = self._outside_transactions(partial(self._open, self._databases_to_ask(subject)))
            return self._period

    def known(self) -> Period | None:
        """Return the period if the task has read it, in this run or in another run of the same pass."""
        if self._period is None and self.is_for_work and self._follows_other_runs:
            self._period = periods.unfinished(self._task.name, self.since)
        return self._period

    def end(self, outcome: Outcome) -> float | None:
        """Return where the period ends if the run has finished it. Otherwise leave it stored for the next run."""
        if outcome.served:
            return period.until if (period := self.known()) else None
        pass_is_open = (outcome.progress or self._claim.state.progress).open
        result = outcome.result
        if self._period and result.reason is Reason.EXPECTATION and not (result.items_failed or pass_is_open):
            periods.release(self._task.name)  # A period with too few rows would miss the expectation for ever.
        elif self._period and self._may_be_rolled_back:
            periods.keep(self._task.name, self._period, self._claim.owner.started)
        return None

    def _open(self, aliases: list[str]) -> Period:
        if period := periods.unfinished(self._task.name, self.since):
            return period
        transactions = periods.open_transactions(aliases)
        periods.report_long(self._task.task_name, transactions)
        period = periods.propose(self.since, self._began, transactions, in_test=self._in_test)
        return periods.keep(self._task.name, period, self._claim.owner.started)

    def _databases_to_ask(self, subject: Any) -> list[str]:
        """The task may read any database, unless it has a job for each."""
        if self._in_tests_transaction:
            return []
        own, has_alias = database.alias(), isinstance(subject, str) and subject in self._connections
        aliases = dict.fromkeys([own, DEFAULT_DB_ALIAS, subject] if has_alias else self._connections)
        # Where a database has one writer, a write by this run proves that every earlier writer has finished.
        proven = [own] if database.vendor().one_writer else []
        return [alias for alias in aliases if alias not in proven and not self._blocks_writers(alias)]

    def _must_use_own_transaction(self) -> bool:
        """Another connection would not see a test's rows, and on SQLite it would wait for the run's write lock."""
        return self._in_tests_transaction or self._blocks_writers(database.alias())

    def _blocks_writers(self, alias: str) -> bool:
        """The driver is asked, because a batch on SQLite begins its transaction only at the first write."""
        driver = self._connections[alias].connection
        return bool(vendors.of(alias).one_writer and driver and driver.in_transaction)

    def _outside_transactions(self, call: Callable[[], T]) -> T:
        """Make a call whose writes outlast the task's transaction. It also works where Django refuses queries."""
        borrows = self._must_use_own_transaction()
        on_runs_thread = threading.get_ident() == self._thread and not _in_event_loop()
        if on_runs_thread and (borrows or not database.in_transaction()):
            return call()
        answer: Future[T] = Future()
        alias = database.alias()

        def work() -> None:
            database.avoid_pools()
            own, runs = connections[alias], self._connections[alias]
            runs.inc_thread_sharing()
            connections[alias] = runs if borrows else own
            try:
                answer.set_result(call())
            except BaseException as error:
                answer.set_exception(error)
            finally:
                connections[alias] = own
                runs.dec_thread_sharing()
                database.discard()

        process.start_thread(work, "maintenance-period").join()
        return answer.result()


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
