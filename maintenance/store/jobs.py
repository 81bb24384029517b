"""Reads and writes the state row.

This is plain SQL because it runs for every run and every item, and the ORM takes longer to compile
these statements than the database takes to answer them.
"""

import time
from collections.abc import Collection, Mapping
from typing import Any

from maintenance.models import Control, Fact, FailedItem, TaskState
from maintenance.rules import sharing
from maintenance.rules.state import State
from maintenance.store import clock, codec, database, heartbeats, history
from maintenance.store.facts import Kind

_STATES, _CONTROLS, _LEDGER = (model._meta.db_table for model in (TaskState, Control, FailedItem))
_SELECTED = {
    **{name: f"s.{column}" for name, column in codec.COLUMNS.items()},
    **{name: f"c.{name}" for name in ("paused", "resumed_at", "nudges", "nudged_at", "forced_at", "queued_until")},
    **{name: f"c.{name}" for name in ("subject", "round_slot", "left_at", "ready_at")},
    "jobs_at": f"(SELECT MIN(j.ready_at) FROM {_CONTROLS} j WHERE j.parent = s.name)",
    "site_recorded_at": f"(SELECT MAX(seen) FROM {Fact._meta.db_table} WHERE kind = '{Kind.SITE}')",
    "beat_until": "CASE WHEN c.beat_fence = s.fence THEN c.beat_until ELSE 0 END",
    "beat_hung": "(c.beat_fence = s.fence AND c.beat_hung)",
    "retry_at": f"(SELECT MIN(retry_at) FROM {_LEDGER} WHERE task = s.name)",
    "quarantined": f"(SELECT COUNT(*) FROM {_LEDGER} WHERE task = s.name AND retry_at IS NULL)",
}
_FROM = f"FROM {_STATES} s JOIN {_CONTROLS} c ON c.name = s.name"
WORKERS = "/#"  # after a task's name, the parent of its workers' rows
_CREATED_AT_ONCE = 500
_NOT_PAUSED = f" AND NOT EXISTS (SELECT 1 FROM {_CONTROLS} c WHERE c.name = {_STATES}.name AND c.paused)"


def read(name: str) -> State:
    """A task's state, which is created when the task is first seen."""
    if not (found := _select(" WHERE s.name = %s", [name])):
        add([name])
        found = _select(" WHERE s.name = %s", [name])
    return found[0]


def read_stored(name: str) -> State:
    """The row by itself. Every other read shows a split pass together with its workers."""
    return _rows(" WHERE s.name = %s", [name])[0]


def read_all(create: Collection[str] = ()) -> dict[str, State]:
    """The state of every task, but not of their jobs, in one query, once those named in `create` exist."""
    found = {state.name: state for state in _select(" WHERE c.parent IS NULL", [])}
    if missing := [name for name in create if name not in found]:
        add(missing)
        found = {state.name: state for state in _select(" WHERE c.parent IS NULL", [])}
        # MySQL answers for a name that has only changed its case with the row of the old spelling.
        found |= {name: read(name) for name in missing if name not in found}
    return found


def read_jobs(task: str | None = None, names: Collection[str] | None = None) -> list[State]:
    """The states of a task's jobs, or of every task's. `names` picks some."""
    where, params = (" WHERE c.parent = %s", [task]) if task else (" WHERE c.parent NOT LIKE %s", [f"%{WORKERS}"])
    if names is not None:
        where, params = f"{where} AND s.name IN ({', '.join(['%s'] * len(names)) or 'NULL'})", [*params, *names]
    return _select(where, params)


def read_held_jobs() -> list[State]:
    """The jobs that a run holds, whether or not it is alive."""
    return _select(" WHERE c.parent NOT LIKE %s AND s.lease_until IS NOT NULL", [f"%{WORKERS}"])


def read_named(names: Collection[str]) -> dict[str, State]:
    """Those of these tasks and jobs that are stored, in one query."""
    found = _select(f" WHERE s.name IN ({', '.join(['%s'] * len(names)) or 'NULL'})", list(names))
    return {state.name: state for state in found}


def read_fence_and_pause(name: str, task: str = "") -> tuple[int, float | None] | None:
    """The fencing number, and when the task was last told to pause, if it is paused. A worker's row gives `task`."""
    with database.connection().cursor() as cursor:
        both = f"FROM {_STATES} s, {_CONTROLS} c WHERE s.name = %s AND c.name = %s"
        cursor.execute(f"SELECT s.fence, CASE WHEN c.paused THEN c.resumed_at END {both}", [name, task or name])
        row = cursor.fetchone()
    return (row[0], row[1]) if row else None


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
) -> bool:
    """Change a state row if it has the `expected` values, and raise its revision. `lease` restarts the lease.

    Frozen between this UPDATE and its commit, a process would keep the row from its successor: `idle_seconds` has
    the server end such a transaction. `run` joins the history if the row changes, which takes a transaction
    around this call unless the database chains writes.
    """
    vendor = database.vendor()
    sets = "".join(f", {codec.COLUMNS[attribute]} = %s" for attribute in changes)
    if lease is not None:
        sets += f", lease_until = {clock.sql(vendor)} + {lease!r}"
    where = "".join(f" AND {column} {'IS NULL' if value is None else '= %s'}" for column, value in expected.items())
    where += _NOT_PAUSED * unless_paused + vendor.timeouts_clause(short_wait=short_wait, idle_seconds=idle_seconds)
    values = [codec.encode(attribute, value) for attribute, value in changes.items()]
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


def _select(where: str, params: list[str]) -> list[State]:
    def whole(state: State) -> State:
        claimed = " WHERE c.parent = %s AND s.lease_until IS NOT NULL"
        return sharing.whole(state, _rows(claimed, [state.name + WORKERS]))

    return [whole(state) if state.split else state for state in _rows(where, params)]


def _rows(where: str, params: list[str]) -> list[State]:
    vendor = database.vendor()
    with vendor.connection.cursor() as cursor:
        asked = time.time()
        cursor.execute(f"SELECT {clock.sql(vendor)}, {', '.join(_SELECTED.values())} {_FROM}{where}", params)
        rows = cursor.fetchall()
    if rows:
        clock.learn(asked, rows[0][0])
    now = clock.now()
    return [_state(row[1:], now) for row in rows]


def _state(row: tuple[Any, ...], now: float) -> State:
    values = dict(zip(_SELECTED, row, strict=True))
    state = State(**values | {name: codec.decode(name, values[name]) for name in codec.AS_JSON}, now=now)
    state.paused, state.hung, state.beat_hung = bool(state.paused), bool(state.hung), bool(state.beat_hung)
    if state.lease_until is not None and (beat := heartbeats.read_file(state.name, state.fence)):
        state.beat_until, state.beat_hung = beat
    return state


def add(names: Collection[str], subjects: Mapping[str, str] | None = None) -> None:
    """A new job is paused if its task is."""
    alias, now = database.alias(), clock.now()
    controls = [Control(name=name) for name in names]
    if parents := {name.partition("/")[0] for name in names if "/" in name}:
        paused = set(Control.objects.using(alias).filter(name__in=parents, paused=True).values_list("name", flat=True))
        for each in controls:
            each.parent, each.subject, each.ready_at = each.name.partition("/")[0], (subjects or {}).get(each.name), 0.0
            each.paused = each.parent in paused
    Control.objects.using(alias).bulk_create(controls, _CREATED_AT_ONCE, ignore_conflicts=True)
    rows = [TaskState(name=name, first_seen=now) for name in names]
    TaskState.objects.using(alias).bulk_create(rows, _CREATED_AT_ONCE, ignore_conflicts=True)
