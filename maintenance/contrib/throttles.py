"""Ready-made values for a task's `throttle`."""

import math
import time
from collections.abc import Callable

from django.db import DEFAULT_DB_ALIAS, connections

from maintenance.declare import validate
from maintenance.rules import values
from maintenance.rules.options import Duration
from maintenance.store import clock, database, key_values, vendors
from maintenance.store.key_values import Kind

_LONGEST_WAIT = 5.0  # Seconds to wait for a write to reach the replica, or for a query's answer.
_POLL = 0.02
_WRITES_KEPT = 50


def replica_lag(alias: str, seconds: Duration) -> Callable[[], str]:
    """Holds the work unless that replica has a row which was written within the last `seconds`.

    The throttle writes that row itself, so it needs no database grant, and it works when the primary is idle.
    """
    most = validate.parsed({"seconds": seconds}, {"seconds": values.positive_seconds})["seconds"]

    def replica_lag() -> str:
        _require(alias)
        if database.connection().in_atomic_block:  # In a TestCase, writes never reach a replica.
            return ""
        arrived, written = _last_arrived(alias), clock.now()
        pending_writes = _write(alias, written, arrived)
        # After a quiet time the replica's row is old although it may not lag, so the new one gets time to arrive.
        give_up_at = time.monotonic() + min(most, _LONGEST_WAIT) - (written - pending_writes[0])
        while arrived < written and clock.now() - arrived > most:
            if time.monotonic() >= give_up_at:
                lag = clock.now() - next(at for at in pending_writes if at > arrived)
                return f"The replica {alias!r} is at least {lag:.1f} s behind, and the limit is {most:g} s."
            time.sleep(_POLL)
            arrived = _last_arrived(alias)
        return ""

    vars(replica_lag)["measured_database"] = alias  # A system check looks for this alias in DATABASES.
    return replica_lag


def database_load(sessions: int | str, using: str = DEFAULT_DB_ALIAS) -> Callable[[], str]:
    """Holds the work while more than that many other sessions are running a statement on the database's server.

    It also holds the work, and says why, while sessions that cannot be counted may be exceeding the limit.
    """
    most = validate.parsed({"sessions": sessions}, {"sessions": values.count})["sessions"]

    def database_load() -> str:
        _require(using)
        active, uncertain, why_uncertain = vendors.of(using).active_sessions()
        if active > most:
            return f"The database {using!r} has {active} active sessions, and the limit is {most}."
        if active + uncertain > most:
            return f"database_load cannot measure the database {using!r}, because {why_uncertain}."
        return ""

    vars(database_load)["measured_database"] = using
    return database_load


def _require(alias: str) -> None:
    if alias not in connections:
        raise ValueError(f"{alias!r} is not in DATABASES. {values.suggest(str(alias), list(connections))}")


def _last_arrived(alias: str) -> float:
    """The time of our latest write that the replica has."""
    with vendors.of(alias).time_limit(_LONGEST_WAIT):
        known = key_values.get(Kind.REPLICA, alias, using=alias)
    return float(known.value[-1]) if known else -math.inf


@database.retry_on_conflict
def _write(alias: str, now: float, arrived: float) -> list[float]:
    """Record a write, and return the times of the writes that the replica still lacks, oldest first."""
    known = key_values.get(Kind.REPLICA, alias)
    times = [*[at for at in (known.value if known else ()) if arrived < at < now][:_WRITES_KEPT], now]
    key_values.put(Kind.REPLICA, times, alias)
    return times
