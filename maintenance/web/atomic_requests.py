"""With ATOMIC_REQUESTS on SQLite, keeps requests that only read out of the queue for the write lock.

The transaction of a GET is optimistic (see store/vendors/sqlite_locks.py). A GET that does write can find that a row
which it read has changed meanwhile. It has then written nothing, so its view is called again, this time with the lock.
HTTP allows that for a GET but not for a POST, so a POST takes the lock before it reads and is never called twice.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

from django.contrib.messages.storage.base import BaseStorage
from django.contrib.sessions.backends.base import SessionBase
from django.db import connections
from django.db.models import Model
from django.http import HttpRequest
from django.utils.functional import LazyObject

from maintenance import compat
from maintenance.store.vendors import sqlite_locks

View = Callable[..., Any]

_SAFE_METHODS = ("GET", "HEAD", "OPTIONS", "TRACE")
_REQUEST_STATE = (HttpRequest, LazyObject, Model, SessionBase, BaseStorage)


class _StaleRead(Exception):
    """Rolls back every database of a request whose view must be called again."""


def install() -> None:
    if any(connections[alias].vendor == "sqlite" for alias in connections):
        compat.wrap_atomic_views(_wrap)


def _wrap(view: View, make_atomic: Callable[[View], View]) -> View:
    @wraps(view)
    def with_lock(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
        if len(locks := _locks()) > 1:
            for lock in locks:  # Always in the same order, so that two requests cannot wait for each other.
                lock.take()
        return view(request, *args, **kwargs)

    @wraps(view)
    def without_lock(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
        for lock in (locks := _locks()):
            lock.optimistic = True
        try:
            return view(request, *args, **kwargs)
        finally:
            if any(lock.stale for lock in locks):  # The view may have caught the error, and lost its write.
                raise _StaleRead

    @wraps(view)
    def atomic_view(request: HttpRequest, /, *args: Any, **kwargs: Any) -> Any:
        if request.method in _SAFE_METHODS:
            saved = list(_copy_state(request, set()))
            try:
                return make_atomic(without_lock)(request, *args, **kwargs)
            except _StaleRead:
                _restore_state(saved)
        return make_atomic(with_lock)(request, *args, **kwargs)

    return atomic_view


def _locks() -> list[sqlite_locks.WriteLock]:
    in_transaction = (each for each in connections.all(initialized_only=True) if each.in_atomic_block)
    return [lock for each in in_transaction if (lock := sqlite_locks.of(each))]


def _copy_state(value: Any, seen: set[int]) -> Iterator[tuple[Any, Any]]:
    """Pair each dict and list behind a request with a copy. Its user, session and messages are kept in those."""
    if issubclass(type(value), _REQUEST_STATE):  # isinstance() would load a lazy user.
        value = vars(value)
    if type(value) in (dict, list) and id(value) not in seen:
        seen.add(id(value))
        yield value, (copy := value.copy())
        for inner in copy.values() if isinstance(copy, dict) else copy:
            if type(inner) is not str:
                yield from _copy_state(inner, seen)


def _restore_state(saved: list[tuple[Any, Any]]) -> None:
    """Without this, the second call would save the outdated `request.user` that the first one loaded and changed."""
    for container, copy in saved:
        if isinstance(container, dict):
            for added in container.keys() - copy.keys():
                del container[added]
            container.update(copy)
        else:
            container[:] = copy
