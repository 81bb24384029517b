"""The uses of Django's private attributes. Each has a test, so a new Django that changes one is noticed.

`QuerySet.query` is the exception: code that inspects a site's QuerySet reads it in place, mostly in batch/sources.
"""

import copy
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from typing import Any

from django.core.handlers.base import BaseHandler
from django.db import connections
from django.db.models import QuerySet, prefetch_related_objects
from django.db.models.query import ModelIterable

# The method with which save() updates one table, and what it may return to say that the row was there.
SAVE_UPDATE, SAVE_UPDATED = "_do_update", [()]


def under_test() -> bool:
    """Whether setup_test_environment() is in force, as under Django's runner and pytest-django."""
    return hasattr(getattr(sys.modules.get("django.test.utils"), "_TestState", None), "saved_data")


def atomic_depth(connection: Any) -> int:
    return len(connection.atomic_blocks)


def in_own_transaction(connection: Any) -> bool:
    """Whether an atomic block is open, other than those that TestCase opens."""
    return not all(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)


def in_test_case(connection: Any) -> bool:
    """Whether the transaction is the one that TestCase opens."""
    return any(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)


def wrap_atomic_views(wrap: Callable[[Any, Callable[[Any], Any]], Any]) -> None:
    """For each view that ATOMIC_REQUESTS covers, use `wrap(view, make_atomic)` in place of `make_atomic(view)`.

    Django has no hook around that transaction. A middleware that called the view itself would skip the process_view()
    of later ones, and with it the CSRF check.
    """
    original = BaseHandler.make_view_atomic

    @functools.wraps(original, assigned=())
    def make_view_atomic(handler: BaseHandler, view: Any) -> Any:
        return view if original(handler, view) is view else wrap(view, functools.partial(original, handler))

    if original.__module__ != __name__:  # ready() runs again when a test changes INSTALLED_APPS.
        BaseHandler.make_view_atomic = make_view_atomic  # type: ignore[method-assign,assignment]


def roll_back_to(connection: Any, depth: int) -> bool:
    """Roll back the atomic blocks that were entered above `depth` and never left. Says whether there were any."""
    leaked = atomic_depth(connection) > depth
    while atomic_depth(connection) > depth:
        connection.atomic_blocks[-1].__exit__(RuntimeError, None, None)
    return leaked


def forget_transaction(connection: Any) -> None:
    connection.in_atomic_block = connection.needs_rollback = connection.closed_in_transaction = False
    connection.atomic_blocks, connection.savepoint_ids = [], []


def seconds_obsolete(connection: Any) -> float:
    """How long ago CONN_MAX_AGE ran out. For ever, once there has been an error that may have spoilt it."""
    return math.inf if connection.errors_occurred else float(time.monotonic() - connection.close_at)


def execute_wrappers(connection: Any) -> list[Any]:
    """The list behind execute_wrapper(), which can only remove the wrapper that was added last."""
    return connection.execute_wrappers  # type: ignore[no-any-return]


@contextmanager
def wrapped(connection: Any, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Like execute_wrapper(), but it removes this very wrapper, even if another library has added one since."""
    execute_wrappers(connection).append(wrapper)
    try:
        yield
    finally:
        with suppress(ValueError):
            execute_wrappers(connection).remove(wrapper)


def take_pools() -> list[Any]:
    """Make Django forget its PostgreSQL connection pools without closing them, and return them."""
    backend = sys.modules.get("django.db.backends.postgresql.base")
    pools = backend.DatabaseWrapper._connection_pools if backend else {}
    return [pools.pop(alias) for alias in list(pools)]


def callback_count(connection: Any) -> int:
    return len(connection.run_on_commit)


def callback_ids(connection: Any) -> set[int]:
    """The id() of each on_commit callback that is still waiting for the commit."""
    return {id(entry[1]) for entry in connection.run_on_commit}


def take_callbacks(connection: Any, start: int) -> list[Callable[[], object]]:
    """Remove and return the on_commit callbacks from that position on."""
    taken, connection.run_on_commit = connection.run_on_commit[start:], connection.run_on_commit[:start]
    return [entry[1] for entry in taken]


def chosen_alias(rows: Any) -> str | None:
    """The database that using() named, if it was called."""
    return rows._db  # type: ignore[no-any-return]


def yields_models(rows: Any) -> bool:
    """False after values() or values_list()."""
    return rows._fields is None


def fetches_plainly(rows: Any) -> bool:
    """False if a subclass has its own way of making the instances, as in django-polymorphic."""
    is_inherited = all(getattr(type(rows), name) is getattr(QuerySet, name) for name in ("__iter__", "_fetch_all"))
    return is_inherited and rows._iterable_class is ModelIterable


def fetch_compiled(rows: Any, compiler: Any, sql: str, params: list[Any]) -> list[Any]:
    """Make instances as `rows` would, from this SQL. `compiler` is the one that wrote it, and may be used again."""
    compiler = copy.copy(compiler)
    compiler.connection, compiler.as_sql = connections[rows.db], lambda: (sql, tuple(params))
    stand_in: Any = object.__new__(type(rows))  # A copy.copy() of a QuerySet would fetch all its rows.
    vars(stand_in).update(vars(rows), _query=SimpleNamespace(get_compiler=lambda using: compiler))
    found: list[Any] = list(ModelIterable(stand_in))
    prefetch_related_objects(found, *rows._prefetch_related_lookups)
    return found


def redis_client(cache: Any, key: str) -> Any:
    """The redis-py client behind Django's own RedisCache, which has no lock()."""
    return cache._cache.get_client(key, write=True)


def skip_error_log(response: Any) -> None:
    response._has_been_logged = True


def from_command_line(command: Any) -> bool:
    return bool(command._called_from_command_line)


def raw_stream(output: Any) -> Any:
    """The stream inside a command's stdout, which adds no line ends."""
    return output._out


def savepoints(connection: Any) -> list[str]:
    return [name for name in connection.savepoint_ids if name]


def write_alias(rows: Any) -> str:
    """The database that a QuerySet's update() would use."""
    writing = rows.all()
    writing._for_write = True
    return str(writing.db)
