"""Puts off SQLite's write lock until a transaction first writes.

SQLite has one lock for all writers, and by default even a transaction that has only read keeps them from committing.
A handler that reads and then waits on the network would hold up every visitor. So the BEGIN is held back: reads see
the latest commit, as they do on the other databases, and the real transaction starts just before the first write.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from django.db.models import QuerySet

from maintenance.store import statements, vendors

_deferred: "ContextVar[tuple[_DeferredBegin, ...]]" = ContextVar("deferred_write_locks", default=())


@contextmanager
def at_first_write(*aliases: str) -> Iterator[None]:
    """Wrap a transaction on these databases. Only those on SQLite are affected."""
    chosen = [vendor.connection for vendor in map(vendors.of, set(aliases)) if vendor.one_writer]
    wrappers = tuple(_DeferredBegin(each) for each in chosen if not each.in_atomic_block)
    with ExitStack() as stack:
        stack.callback(_deferred.reset, _deferred.set(wrappers))
        for each in wrappers:
            # Connecting may add other execute wrappers, and ours must be the last.
            each.connection.ensure_connection()
            stack.enter_context(each.connection.execute_wrapper(each))
        yield


def take_now(locking: QuerySet[Any]) -> None:
    """Start the real transaction on the database of this select_for_update(), if it has been put off."""
    for each in _deferred.get():
        if each.connection.alias == locking.db:
            each.begin()


class _DeferredBegin:
    """An execute wrapper that holds back BEGIN until the first write."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self._held_back: list[str] = []  # The BEGIN, and any savepoint statements after it.
        self._begun = False

    def __call__(self, execute: Callable[..., Any], sql: Any, *arguments: Any) -> Any:
        if not self._begun and statements.controls_transaction(sql):
            self._held_back.append(sql)
            return None
        if not self._begun and statements.is_write(sql):
            self.begin()
        return execute(sql, *arguments)

    def begin(self) -> None:
        if self._begun or not self._held_back:
            return
        self._begun = True
        try:
            with self.connection.cursor() as cursor:
                for sql in self._held_back:
                    cursor.execute(sql)
        except BaseException:
            # A handler that catches "database is locked" must not go on to write outside the transaction.
            self._begun = bool(self.connection.connection and self.connection.connection.in_transaction)
            raise
