"""This thread's connections and transactions, and what counts as an outage."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from django.db import Error, InterfaceError, OperationalError, connections, router, transaction
from django.db.models import Model, QuerySet

from maintenance import compat
from maintenance.models import TaskState
from maintenance.store import vendors
from maintenance.store.vendors.base import Fault, Vendor

_RENEW_FOR_SECONDS = 30.0  # After this a connection is really closed, so that a new address or password takes effect.
_inherited: list[object] = []  # A forked child keeps its parent's pools here, so that they are never finalized.

P = ParamSpec("P")
T = TypeVar("T")
M = TypeVar("M", bound=Model)


def alias() -> str:
    """The database that state is written to, and therefore read from."""
    return router.db_for_write(TaskState)


def rows(model: type[M]) -> QuerySet[M]:
    return model._default_manager.using(alias())


def connection() -> Any:
    return connections[alias()]


def in_transaction() -> bool:
    return any(each.in_atomic_block for each in connections.all(initialized_only=True))


def vendor() -> Vendor:
    return vendors.of(alias())


def is_migrated(model: Any = TaskState) -> bool:
    return model._meta.db_table in connections[router.db_for_write(model)].introspection.table_names()


def writing(*aliases: str) -> AbstractContextManager[object]:
    """One transaction on each database. The last one named commits first."""
    names = list(dict.fromkeys(aliases or [alias()]))
    return vendors.of(names[0]).atomic() if len(names) == 1 else _writing_to_all(names)


@contextmanager
def _writing_to_all(aliases: list[str]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in aliases:
            stack.enter_context(vendors.of(name).atomic())
        yield


@contextmanager
def short_reads() -> Iterator[None]:
    """Wrap a run, so that its slow reads keep no visitor from writing to any database."""
    with ExitStack() as stack:
        for name in connections:
            stack.enter_context(vendors.of(name).short_reads())
        yield


def fault(error: BaseException) -> Fault | None:
    """Return what was wrong with the database, or None if the error is the fault of the statement or of other code."""
    if not isinstance(error, Error):
        return None
    if isinstance(error, InterfaceError) or type(error) is Error:
        return Fault.LOST
    if isinstance(error, OperationalError) and not error.__cause__:  # A wrapper or a pool raised it, with no code.
        return Fault.LOST
    return next(filter(None, (each.fault(error) for each in vendors.ALL.values())), None)


def answers(*aliases: str) -> bool:
    """Whether these databases can be reached now, on new connections."""
    reset()
    with suppress(Error):
        for name in aliases:
            connections[name].ensure_connection()
        return True
    return False


def met_a_lock(error: BaseException) -> bool:
    """Whether another transaction held or changed a row. The connection is as good as before."""
    return fault(error) in (Fault.ROW_LOCKED, Fault.CONFLICT)


def is_busy(error: BaseException) -> bool:
    return fault(error) not in (None, Fault.LOST, Fault.READ_ONLY)


@contextmanager
def unless_busy() -> Iterator[None]:
    """Leave the block quietly if the database is busy, for writes that someone else is making or can make later."""
    try:
        yield
    except Error as error:
        if not is_busy(error):
            raise


def retry_on_conflict(write: Callable[P, T]) -> Callable[P, T]:
    """Repeat a write at READ COMMITTED if a stricter isolation level refused it for overlapping another write."""

    @wraps(write)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return write(*args, **kwargs)
        except OperationalError as error:
            if fault(error) is not Fault.CONFLICT or not connection().get_autocommit():
                raise
        with transaction.atomic(using=alias()), connection().cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
            return write(*args, **kwargs)

    return retrying


def left_open() -> bool:
    """Whether code that has returned left a transaction behind."""
    return any(
        each.in_atomic_block or (each.connection is not None and each.autocommit != each.settings_dict["AUTOCOMMIT"])
        for each in connections.all(initialized_only=True)
    )


def kept() -> list[Any]:
    """This thread's open connections."""
    return [each for each in connections.all(initialized_only=True) if each.connection is not None]


def avoid_pools() -> None:
    """Have this thread connect by itself. A pool's connections are for visitors, and a run can keep one for hours."""
    for each in connections.all():
        if (options := each.settings_dict["OPTIONS"]).get("pool"):
            each.settings_dict = {**each.settings_dict, "OPTIONS": {**options, "pool": False}}


def leave_pools_to_parent() -> None:
    """In a child that was just forked, as each worker of qcluster and Celery is. It opens its own pools when needed.

    An inherited pool has lost its threads, and to use or close one of its connections would break the parent's too.
    """
    _inherited.extend(compat.take_pools())
    for each in kept():
        if each.settings_dict["OPTIONS"].get("pool"):
            _inherited.append(each.connection)
            each.connection = None
            compat.forget_transaction(each)


def drop_dead() -> None:
    """Make sure that any connection which this thread has kept still works."""
    if not all(vendors.of(each.alias).is_usable() for each in kept()):
        reset()


def close_or_renew() -> None:
    """Close old connections as Django does after a request. Where resetting the session is cheaper, do that instead."""
    for each in kept():
        with suppress(Error):
            young = each.settings_dict["CONN_MAX_AGE"] == 0 and compat.seconds_obsolete(each) < _RENEW_FOR_SECONDS
            if young and vendors.of(each.alias).renew_session():
                continue
        each.close_if_unusable_or_obsolete()


def discard() -> None:
    """Close this thread's connections and forget their objects, so that the thread is like a new one."""
    reset()
    for each in connections.all(initialized_only=True):
        del connections[each.alias]


def reset() -> None:
    """Drop this thread's connections, whatever state they were left in."""
    for each in connections.all(initialized_only=True):
        compat.forget_transaction(each)
        with suppress(Error):
            vendors.of(each.alias).close()
