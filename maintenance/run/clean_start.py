"""Calls a site's code without what a request or an earlier run left in thread-locals and context variables.

A new thread would do this too, but it would lose the caller's transaction, and signals could not interrupt it. So the
code stays on this thread, and each thread-local is emptied for the length of the call and then put back.

Python keeps no list of thread-locals. They are found among the globals of modules, and among the attributes of the
classes and objects there. Each module is searched once, and again if it has gained a global.
"""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import Context
from types import ModuleType, SimpleNamespace
from typing import Any, TypeVar

from maintenance import process

T = TypeVar("T")

# These packages carry the run itself. Their thread-locals hold its connections, its event loop and its worker.
_HOSTS = sys.stdlib_module_names | {"django", "maintenance", "celery", "kombu", "billiard", "gevent", "eventlet"}
_DEPTH = 3  # This reaches a thread-local inside an object that is an attribute of a class.


def call(function: Callable[[], T]) -> T:
    saved = [(each, _values(each), dict(_values(each))) for each in _finder.get().thread_locals()]
    try:
        for each, values, _ in saved:
            values.clear()
            if type(each).__init__ is not threading.local.__init__:
                _initialize(each)
        return Context().run(function)
    finally:
        for _, values, before in saved:
            values.clear()
            values.update(before)


def _values(local: threading.local) -> dict[str, Any]:
    """Return this thread's own attributes, whatever a subclass does to attribute access."""
    return threading.local.__getattribute__(local, "__dict__")  # type: ignore[no-any-return]


def _initialize(local: threading.local) -> None:
    """Give a subclass the attributes that its __init__ gives to each new thread."""
    if len(inspect.signature(type(local).__init__).parameters) == 1:
        type(local).__init__(local)
    else:  # It may take arguments, and only Python knows which ones it was given.
        values = _values(local)
        process.start_thread(lambda: values.update(_values(local)), "thread-local-defaults").join()


class _Finder:
    def __init__(self) -> None:
        self._module_count = 0
        self._namespaces: list[dict[str, Any]] = []
        self._global_count = 0
        self._searched: dict[int, int] = {}  # How many globals each namespace had when it was searched, by its id.
        self._found: dict[int, threading.local] = {}
        self._lock = threading.RLock()

    def thread_locals(self) -> list[threading.local]:
        with self._lock:
            if self._module_count != len(sys.modules):
                modules = sys.modules.copy()
                self._namespaces = [_attributes(each) for name, each in modules.items() if not _is_host(name)]
                self._module_count, self._global_count = len(modules), 0
            if self._global_count != (count := sum(map(len, self._namespaces))):
                seen: set[tuple[int, int]] = set()
                for namespace in self._namespaces:
                    if self._searched.get(id(namespace)) != (size := len(namespace)):
                        self._found.update((id(each), each) for each in _search(namespace, _DEPTH, seen))
                        self._searched[id(namespace)] = size
                self._global_count = count
            # Under gevent, one that was made before the patching is shared with visitors, and must be left alone.
            return [each for each in self._found.values() if issubclass(type(each), threading.local)]


def _search(namespace: dict[str, Any], depth: int, seen: set[tuple[int, int]]) -> Iterator[threading.local]:
    """Look only at types and at __dict__, because isinstance() and getattr() would wake lazy objects."""
    for value in list(namespace.values()):
        kind = type(value)
        if kind is threading.local:
            yield value
            continue
        owner = value if issubclass(kind, type) else kind
        if issubclass(kind, ModuleType) or (kind is not SimpleNamespace and _is_host(_module_of(owner))):
            continue
        if issubclass(kind, threading.local):
            yield value
        elif depth > 1 and (visit := (id(value), depth)) not in seen:
            seen.add(visit)
            yield from _search(_attributes(value), depth - 1, seen)


def _attributes(value: Any) -> dict[str, Any]:
    read: Any = type.__getattribute__ if issubclass(type(value), type) else object.__getattribute__
    with suppress(Exception):
        found = read(value, "__dict__")
        return found if type(found) is dict else dict(found)
    return {}


def _module_of(kind: type) -> object:
    try:
        return type.__getattribute__(kind, "__module__")
    except AttributeError:
        return None


def _is_host(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] in _HOSTS


_finder = process.PerProcess(_Finder)
