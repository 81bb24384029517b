"""Controls a run's database connections from outside the task's code.

A Guard is a Django execute wrapper on each of the run's connections. It does three things:

- It ends the connections of a run that has timed out, which rolls back its transactions and frees its row locks.
- It lends the run's connection to the heartbeat when the database refuses a new one. See `borrowed`.
- It keeps a process that the task has forked away from the run's connections.
"""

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

_TRANSACTION_METHODS = ("commit", "rollback", "set_autocommit", "close")  # Django calls no execute wrapper for these.
# A forked child keeps its parent's connections here, because garbage collection could close them for the parent too.
_inherited: list[object] = []


class InUse(Exception):
    """The run is in the middle of a query."""


class Guard:
    """Create it on the run's thread. Once installed, it wraps each of that thread's queries."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._connections: dict[str, Any] = {each.alias: each for each in connections.all()}
        self._in_use, self._ending = threading.RLock(), threading.Lock()
        self._stop: RunStopped | None = None
        self._patched: Any = None  # The connection whose transaction methods are wrapped, if any.
        self._heartbeat_waits = False
        self.interrupted = False  # Whether a query was under way when the connections were ended.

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
            for name in _TRANSACTION_METHODS if self._patched else ():
                delattr(self._patched, name)
            self._connections, self._patched = {}, None
        if self._stop:
            self._stop = None
            database.reset()

    def __call__(self, execute: Callable[..., Any], *query: Any) -> Any:
        if self.forked:
            return execute(*query)
        self._raise_if_ended()
        try:
            return self._call_exclusively(execute, *query)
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
            # Wait for end() to return, or this thread could close a connection that end() is still working on.
            with self._ending:
                raise self._stop

    def end(self, stop: RunStopped) -> None:
        """From another thread: roll back what the run has open, and answer each later query with `stop`."""
        with self._ending:
            if self._stop or not self._connections:
                return
            self._stop = stop
            for alias, each in self._connections.items():
                if (driver_connection := each.connection) is None:
                    continue
                try:
                    vendors.of(alias).end_session(driver_connection)
                except Exception as error:
                    log.warning("A stopped run's connection to %r may be open still: %s", alias, text.describe(error))
                # This keeps Django from running on_commit callbacks when the task leaves its atomic block.
                each.needs_rollback = each.in_atomic_block

    @contextmanager
    def borrowed(self, wait: float) -> Iterator[None]:
        """Let the heartbeat's thread use the run's connection, between two of the run's own calls on it.

        A database that has reached its connection limit refuses the heartbeat a connection, while the run's own still
        works. Without this, the lease would lapse under a healthy run, and a second run could start beside it.

        Raises InUse if the run does not leave its connection free within `wait` seconds.
        """
        alias = database.alias()
        own, runs_connection = connections[alias], self._connections.get(alias)
        if self._stop or runs_connection is None or runs_connection.connection is None:
            raise ConnectionError("The run has no connection either.")
        if not self._patched:
            self._wrap_transaction_methods(runs_connection)
            time.sleep(wait / 4)  # A commit that began before it was wrapped needs time to end.
        self._heartbeat_waits = True
        try:
            self._wait_for_turn(runs_connection, time.monotonic() + wait)
        finally:
            self._heartbeat_waits = False
        runs_connection.inc_thread_sharing()
        connections[alias] = runs_connection
        try:
            yield
        finally:
            connections[alias] = own
            runs_connection.dec_thread_sharing()
            self._in_use.release()

    def _wrap_transaction_methods(self, connection: Any) -> None:
        """Make the run's commits and rollbacks wait while the heartbeat is using its connection.

        Two threads must never use one connection at once, since that corrupts the protocol of MySQL's drivers. Queries
        take turns through the execute wrapper. Django has no such hook for a commit or a rollback: on_commit() comes
        too late, and a subclass of the back end would need a change to the site's ENGINE.

        So the methods are shadowed by attributes of this one connection object. Each only takes a lock and calls the
        original. This happens only after the database has refused a connection, and remove() deletes the attributes.
        """
        with self._ending:
            if self._connections:
                self._patched = connection
                for name in _TRANSACTION_METHODS:
                    setattr(connection, name, partial(self._call_exclusively, getattr(connection, name)))

    def _wait_for_turn(self, connection: Any, until: float) -> None:
        while (left := until - time.monotonic()) > 0 and self._in_use.acquire(timeout=left):
            # Just after a commit, autocommit is still off, and a statement would open a new transaction.
            if self._patched and connection.connection and (connection.autocommit or connection.in_atomic_block):
                return
            self._in_use.release()
            time.sleep(0.001)
        raise InUse

    def _call_exclusively(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if self.forked:
            return method(*args, **kwargs)
        if self._heartbeat_waits:  # Python's locks are not fair, so a busy run would always get in first.
            time.sleep(0.01)
        with self._in_use:
            return method(*args, **kwargs)

    def __enter__(self) -> None:
        """Use `with guard:` around the task's code, so that a process which it forks never returns into ours."""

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
    """Have a child that is forked during a run open new connections, so that it cannot commit or close the run's."""
    for each in connections.all(initialized_only=True):
        if any(isinstance(wrapper, Guard) for wrapper in compat.execute_wrappers(each)):
            _inherited.append(each.connection)
            each.connection = None
            compat.forget_transaction(each)
            database.avoid_pools()


process.after_fork(_leave_connections_to_parent)
