"""Reads and writes the state row.

This is plain SQL because it runs for every run and every item, and the ORM takes longer to compile
these statements than the database takes to answer them.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from maintenance.models import Control, FailedItem, KeyValue, TaskState
from maintenance.rules import sharing
from maintenance.rules.job_id import JobId, Kind
from maintenance.rules.state import State
from maintenance.store import clock, codec, database, heartbeats, history, key_values
from maintenance.store.vendors.base import NoDiskWait

_STATES, _CONTROLS, _LEDGER = (model._meta.db_table for model in (TaskState, Control, FailedItem))
# In a Condition, `s` is the state row, `c` its control row, and `p` the control row of its task.
_FROM = f"FROM {_STATES} s JOIN {_CONTROLS} c ON c.name = s.name JOIN {_CONTROLS} p ON p.name = s.task"
_PAUSED = "(c.paused OR p.paused)"
_PAUSE_CHANGED_AT = (
    "CASE WHEN c.pause_changed_at > p.pause_changed_at THEN c.pause_changed_at ELSE p.pause_changed_at END"
)
_OF_LEDGER = {
    "retry_at": f"(SELECT MIN(retry_at) FROM {_LEDGER} WHERE task = s.name)",
    "quarantined": f"(SELECT COUNT(*) FROM {_LEDGER} WHERE task = s.name AND retry_at IS NULL)",
    "released": f"(SELECT COUNT(*) FROM {_LEDGER} WHERE task = s.name AND released_at IS NOT NULL)",
}
_SELECTED = {
    **{name: f"s.{name}" for name in codec.COLUMNS},
    **{name: f"c.{name}" for name in ("nudges", "nudged_at", "forced_at", "queued_until", "process_wanted_at")},
    **{name: f"c.{name}" for name in ("missed_slots", "subject", "round_slot", "left_at", "ready_at", "approval")},
    **{name: f"c.{name}" for name in ("forced_by", "forced_past_throttle")},
    **_OF_LEDGER,
    "paused": _PAUSED,
    "own_pause": "c.paused",
    "renamed": "p.subject",  # A task has no subject, so under a former name that column says where the task went.
    "pause_changed_at": _PAUSE_CHANGED_AT,
    "control_revision": "c.revision + p.revision",
    "jobs_at": f"(SELECT MIN(j.ready_at) FROM {_CONTROLS} j WHERE j.parent = s.name)",
    "beat_until": "CASE WHEN c.beat_fence = s.fence THEN c.beat_until ELSE 0 END",
    "beat_hung": "(c.beat_fence = s.fence AND c.beat_hung)",
    "site_recorded_at": f"(SELECT MAX(seen) FROM {KeyValue._meta.db_table} WHERE kind = '{key_values.Kind.SITE}')",
}
# SQLite and MySQL give 0 and 1 for these.
_BOOLEANS = ("paused", "own_pause", "hung", "beat_hung", "failure_is_final", "forced_past_throttle")
_CREATED_AT_ONCE = 500
_NOT_PAUSED = (
    f" AND NOT EXISTS (SELECT 1 FROM {_CONTROLS} c WHERE c.name IN ({_STATES}.name, {_STATES}.task) AND c.paused)"
)


@dataclass(frozen=True)
class Condition:
    """A piece of SQL with its parameters. Conditions combine as Django's Q objects do."""

    sql: str
    params: Sequence[Any] = ()

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(f"({self.sql} AND {other.sql})", [*self.params, *other.params])

    def __invert__(self) -> "Condition":
        return Condition(f"(NOT ({self.sql}))", self.params)


class Renames:
    """Is given each state that `read` and `read_all` find, and returns the state to use.

    The store does not know which tasks are declared, so jobs/former_names.py puts its own subclass in `renames`.
    """

    def of_one(self, state: State) -> State:
        return state

    def of_all(self, found: dict[str, State]) -> dict[str, State]:
        return found


renames = Renames()


def of_kind(kind: Kind) -> Condition:
    return Condition(f"s.kind = '{kind}'")


def of_task(task: str, kind: Kind = Kind.JOB) -> Condition:
    return of_kind(kind) & Condition("s.task = %s", [task])


def named(names: Collection[str]) -> Condition:
    return _one_of("s.name", names)


def of_tasks(tasks: Collection[str]) -> Condition:
    """Picks the rows of these tasks, and those of their jobs and workers."""
    return _one_of("s.task", tasks)


def _one_of(column: str, values: Collection[str]) -> Condition:
    return Condition(f"{column} IN ({', '.join(['%s'] * len(values)) or 'NULL'})", list(values))


CLAIMED = Condition("s.lease_until IS NOT NULL")  # whether or not that run is still alive


def read(name: str) -> State:
    """Return the state of a task or job, which is created when it is first seen."""
    if not (found := read_where(named([name]))):
        add([JobId.parse(name)])
        found = read_where(named([name]))
    return renames.of_one(found[0])


def read_stored(name: str) -> State:
    """Return the row by itself. Every other read shows a split pass together with its workers."""
    return _states(named([name]))[0]


def read_all(create: Collection[str] = ()) -> dict[str, State]:
    """Return the state of every task, but not of their jobs. The tasks named in `create` are stored if need be."""
    found = read_tasks()
    if missing := [name for name in create if name not in found]:
        add([*map(JobId, missing)])
        found = read_tasks()
        # MySQL answers for a name that has only changed its case with the row of the old spelling.
        found |= {name: read(name) for name in missing if name not in found}
    return renames.of_all(found)


def read_tasks() -> dict[str, State]:
    """Return the row of every task as it is stored, including the rows that are left under former names."""
    return {state.name: state for state in read_where(of_kind(Kind.TASK))}


def read_jobs(task: str) -> list[State]:
    return read_where(of_task(task))


def read_held_jobs() -> list[State]:
    return read_where(of_kind(Kind.JOB) & CLAIMED)


def read_named(names: Collection[str]) -> dict[str, State]:
    """Return those of these tasks and jobs that are stored, in one query."""
    return {state.name: state for state in read_where(named(names))}


def read_where(where: Condition, ending: str = "") -> list[State]:
    return [
        sharing.whole(state, _states(of_task(state.name, Kind.WORKER) & CLAIMED)) if state.split else state
        for state in _states(where, ending)
    ]


def names(where: Condition) -> list[str]:
    return [name for (name,) in select(Condition("s.name"), where, "ORDER BY s.name")]


def read_ledger_summary(name: str) -> dict[str, Any]:
    """Return the fields of a State that sum up its failed items."""
    (row,) = select(Condition(", ".join(_OF_LEDGER.values())), named([name]))
    return dict(zip(_OF_LEDGER, row, strict=True))


def read_fence_and_pause(name: str) -> tuple[int, float | None] | None:
    """Return the fencing number, and when the task was last told to pause if it is paused."""
    columns = Condition(f"s.fence, CASE WHEN {_PAUSED} THEN {_PAUSE_CHANGED_AT} END")
    return next(((fence, paused_at) for fence, paused_at in select(columns, named([name]))), None)


def select(columns: Condition, where: Condition, ending: str = "") -> list[tuple[Any, ...]]:
    with database.connection().cursor() as cursor:
        cursor.execute(f"SELECT {columns.sql} {_FROM} WHERE {where.sql} {ending}", [*columns.params, *where.params])
        return list(cursor.fetchall())


def update(
    name: str,
    changes: Mapping[str, Any],
    expected: Mapping[str, Any],
    *,
    lease: float | None = None,
    unless_paused: bool = False,
    short_wait: bool = False,
    idle_seconds: float | None = None,
    run: dict[str, Any] | None = None,
    no_disk_wait: NoDiskWait = NoDiskWait.NEVER,
) -> bool:
    """Change a state row if it has the `expected` values, and raise its revision. `lease` restarts the lease.

    A process that froze between this UPDATE and its commit would keep the row from its successor, so `idle_seconds`
    has the server end such a transaction. `run` is added to the history if the row changes. That needs a transaction
    around this call, unless the database can chain both writes in one statement.
    """
    vendor = database.vendor()
    sets = "".join(f", {column} = %s" for column in changes)
    if lease is not None:
        sets += f", lease_until = {clock.sql(vendor)} + {lease!r}"
    where = "".join(f" AND {column} {'IS NULL' if value is None else '= %s'}" for column, value in expected.items())
    where += _NOT_PAUSED * unless_paused + vendor.timeouts_clause(short_wait=short_wait, idle_seconds=idle_seconds)
    where += vendor.no_disk_wait_clause(no_disk_wait)
    values = [codec.encode(column, value) for column, value in changes.items()]
    values += [name, *(value for value in expected.values() if value is not None)]
    sql = f"UPDATE {_STATES} SET revision = revision + 1{sets} WHERE name = %s{where}"
    if run and vendor.chains_writes:
        sql = f"WITH changed AS ({sql} RETURNING 1) {history.insert(vendor, run)} FROM changed"
        values += run.values()
    with vendor.connection.cursor() as cursor:
        cursor.execute(sql, values)
        changed = bool(cursor.rowcount)
        if changed and run and not vendor.chains_writes:
            cursor.execute(history.insert(vendor, run), list(run.values()))
    return changed


def add(ids: Collection[JobId], subjects: Mapping[JobId, str] | None = None) -> None:
    """Store those of these rows that are missing, together with the rows of their tasks. A new job is in line."""
    now, controls, states = clock.now(), [], []
    for each in dict.fromkeys([*(JobId(each.task) for each in ids), *ids]):
        in_line = {"parent": each.task, "subject": (subjects or {}).get(each), "ready_at": 0.0} if each.is_job else {}
        controls.append(Control(name=each.name, **in_line))
        states.append(TaskState(name=each.name, task=each.task, key=each.key, kind=each.kind.value, first_seen=now))
    stored = set(database.rows(TaskState).filter(name__in={each.task for each in ids}).values_list("name", flat=True))
    # Even an insert that is ignored can wait for the lock on a running task's row.
    for model, rows in ((Control, controls), (TaskState, states)):
        new: Any = [row for row in rows if row.name not in stored]
        database.rows(model).bulk_create(new, _CREATED_AT_ONCE, ignore_conflicts=True)


def _states(where: Condition, ending: str = "") -> list[State]:
    asked = time.time()
    rows = select(Condition(f"{clock.sql(database.vendor())}, {', '.join(_SELECTED.values())}"), where, ending)
    if rows:
        clock.learn(asked, rows[0][0])
    now = clock.now()
    return [_state(row[1:], now) for row in rows]


def _state(row: tuple[Any, ...], now: float) -> State:
    values = dict(zip(_SELECTED, row, strict=True))
    values |= {name: bool(values[name]) for name in _BOOLEANS}
    state = State(**values | {name: codec.decode(name, values[name]) for name in codec.DECODED}, now=now)
    if state.lease_until is not None and (beat := heartbeats.read_file(state.name, state.fence)):
        state.beat_until, state.beat_hung = beat
    return state
