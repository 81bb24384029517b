"""Control over a run's database connections from outside its code: to end them, to borrow one, and after a fork."""

import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from django.db import connections

from maintenance import compat, process, text
from maintenance.process import log
from maintenance.run.endings import RunStopped
from maintenance.store import database, vendors

_UNWRAPPED = ("commit", "rollback", "set_autocommit", "close")  # these pass no execute wrapper
_inherited: list[object] = []  # kept in a forked child, where collecting one could close it for the parent too


class InUse(Exception):
    """The run is in the middle of a query."""


class Guard:
    """Made on the run's thread, and wraps each of that thread's queries."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._connections: dict[str, Any] = {each.alias: each for each in connections.all()}
        self._in_use, self._ending = threading.RLock(), threading.Lock()
        self._stop: RunStopped | None = None
        self._shared: Any = None
        self._wanted = False
        self.interrupted = False  # whether a query was under way when the connections were ended

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def install(self) -> None:
        for each in self._connections.values():
            compat.execute_wrappers(each).insert(0, self)

    def remove(self) -> None:
        """Give the thread its connections back, or new ones if they were ended."""
        with self._ending, self._in_use:
            for each in self._connections.values():
                with suppress(ValueError):
                    compat.execute_wrappers(each).remove(self)
            for name in _UNWRAPPED if self._shared else ():
                delattr(self._shared, name)
            self._connections, self._shared = {}, None
        if self._stop:
            self._stop = None
            database.reset()

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        if self.forked:
            return execute(*query)
        self._raise_if_ended()
        try:
            return self._in_turn(execute, *query)
        finally:
            self.interrupted = self._stop is not None
            if self.interrupted:
                self._end_again(query[-1]["connection"])
            self._raise_if_ended()

    def _end_again(self, connection: Any) -> None:
        """Nothing interrupts a wait for SQLite's lock, so a BEGIN can take it after the rollback."""
        if (vendor := vendors.of(connection.alias)).one_writer:
            with self._ending, suppress(Exception):
                vendor.end_session(connection.connection)

    def _raise_if_ended(self) -> None:
        if self._stop:
            with self._ending:  # or this thread could close a connection while the other is still ending it
                raise self._stop

    def end(self, stop: RunStopped) -> None:
        """From another thread: roll back what the run has open, and answer each later query with `stop`."""
        with self._ending:
            if self._stop or not self._connections:
                return
            self._stop = stop
            for alias, each in self._connections.items():
                if (theirs := each.connection) is None:
                    continue
                try:
                    vendors.of(alias).end_session(theirs)
                except Exception as error:
                    log.warning("A stopped run's connection to %r may be open still: %s", alias, text.describe(error))
                each.needs_rollback = each.in_atomic_block  # so that leaving the block runs no on_commit callback

    @contextmanager
    def borrowed(self, wait: float) -> Iterator[None]:
        """From another thread: use the run's connection to the state, between two of the run's own calls on it."""
        alias = database.alias()
        own, theirs = connections[alias], self._connections.get(alias)
        if self._stop or theirs is None or theirs.connection is None:
            raise ConnectionError("The run has no connection either.")
        if not self._shared:
            self._share(theirs)
            time.sleep(wait / 4)  # for a call that had already begun
        self._wanted = True
        try:
            self._wait_for_turn(theirs, time.monotonic() + wait)
        finally:
            self._wanted = False
        theirs.inc_thread_sharing()
        connections[alias] = theirs
        try:
            yield
        finally:
            connections[alias] = own
            theirs.dec_thread_sharing()
            self._in_use.release()

    def _share(self, connection: Any) -> None:
        with self._ending:
            if self._connections:
                self._shared = connection
                for name in _UNWRAPPED:
                    setattr(connection, name, partial(self._in_turn, getattr(connection, name)))

    def _wait_for_turn(self, connection: Any, until: float) -> None:
        while (left := until - time.monotonic()) > 0 and self._in_use.acquire(timeout=left):
            # Just after a commit, autocommit is still off, and a statement would open a new transaction.
            if self._shared and connection.connection and (connection.autocommit or connection.in_atomic_block):
                return
            self._in_use.release()
            time.sleep(0.001)
        raise InUse

    def _in_turn(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.forked:
            return method(*args, **kwargs)
        if self._wanted:  # locks are not fair, and a busy run would always take this one back first
            time.sleep(0.01)
        with self._in_use:
            return method(*args, **kwargs)

    def __enter__(self) -> None:
        """Around the task's code."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.exit_if_forked(error)

    def exit_if_forked(self, error: BaseException | None = None) -> None:
        """A child that the task forked ends where the task's code does. The run and its lock are the parent's."""
        if not self.forked:
            return
        code = error.code if isinstance(error, SystemExit) else error
        try:
            if error and not isinstance(code, int | None):
                traceback.print_exception(error)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code or 0 if isinstance(code, int | None) else 1)


def _leave_connections_to_parent() -> None:
    """A child that is forked during a run opens its own, so that it cannot commit or close the run's."""
    for each in connections.all(initialized_only=True):
        if any(isinstance(wrapper, Guard) for wrapper in compat.execute_wrappers(each)):
            _inherited.append(each.connection)
            each.connection = None
            compat.forget_transaction(each)
            database.avoid_pools()


process.after_fork(_leave_connections_to_parent)
