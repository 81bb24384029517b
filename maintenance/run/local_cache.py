"""Notices when a run depends on a local-memory cache, which a process of its own would not share with visitors.

Django sends no signal when a cache is used, and a task may hold a cache object from before its run. So the methods
of LocMemCache itself are wrapped. Outside a run, a wrapper only reads one context variable.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from django.core.cache.backends.locmem import LocMemCache

_WRITES = ("add", "set", "touch", "incr", "delete", "clear")  # Every other write calls one of these.

OnUse = Callable[[bool], None]  # Its argument is False for a read that found nothing, and True otherwise.

_on_use: ContextVar[OnUse | None] = ContextVar("maintenance_cache_use", default=None)
_on_use_by_any_thread: list[OnUse] = []


@contextmanager
def watched(on_use: OnUse, *, whole_process: bool) -> Iterator[None]:
    """Report each call that this context makes to a local-memory cache, or each call that any thread makes."""
    _wrap_methods()
    token = _on_use.set(on_use)
    if whole_process:
        _on_use_by_any_thread.append(on_use)
    try:
        yield
    finally:
        _on_use.reset(token)
        if whole_process:
            _on_use_by_any_thread.remove(on_use)


@cache
def _wrap_methods() -> None:
    for name in _WRITES:
        _wrap(name, lambda *_, **__: True)
    _wrap("has_key", lambda found, *_, **__: found)
    _wrap("get", lambda found, key, default=None, *_, **__: found is not default)


def _wrap(name: str, had_value: Callable[..., bool]) -> None:
    method = getattr(LocMemCache, name)

    @wraps(method)
    def wrapper(self: LocMemCache, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        if on_use := _on_use.get() or next(iter(_on_use_by_any_thread), None):
            on_use(had_value(result, *args, **kwargs))
        return result

    setattr(LocMemCache, name, wrapper)
