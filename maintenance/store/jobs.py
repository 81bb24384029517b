"""Reads and writes the state row.

This is plain SQL because it runs for every run and every item, and the ORM takes longer to compile
these statements than the database takes to answer them.
"""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields
from typing import Any

from maintenance.models import Control, FailedItem, TaskState
from maintenance.rules.state import Place, Record, RunOwner, State, Tallies
from maintenance.store import clock, database, heartbeats

STATES, CONTROLS, _LEDGER = (model._meta.db_table for model in (TaskState, Control, FailedItem))
COLUMNS = [field.name for field in fields(Record)]
_JSON = {"holder": RunOwner, "place": Place, "tallies": Tallies}
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_SELECTED = {
    **{name: f"s.{name}" for name in COLUMNS},
    **{name: f"c.{name}" for name in ("paused", "resumed_at", "nudges", "nudged_at", "forced_at", "queued_until")},
    "beat_until": "CASE WHEN c.beat_fence = s.fence THEN c.beat_until ELSE 0 END",
    "beat_hung": "(c.beat_fence = s.fence AND c.beat_hung)",
    "retry_at": f"(SELECT MIN(retry_at) FROM {_LEDGER} WHERE task = s.name)",
    "quarantined": f"(SELECT COUNT(*) FROM {_LEDGER} WHERE task = s.name AND retry_at IS NULL)",
}
_FROM = f"FROM {STATES} s JOIN {CONTROLS} c ON c.name = s.name"


def read(name: str) -> State:
    """A task's state, which is created when the task is first seen."""
    if not (found := _select(" WHERE s.name = %s", [name])):
        _create([name])
        found = _select(" WHERE s.name = %s", [name])
    return found[0]


def read_all(create: Collection[str] = ()) -> dict[str, State]:
    """Every stored state in one query, once those named in `create` exist."""
    found = {state.name: state for state in _select("", [])}
    if missing := [name for name in create if name not in found]:
        _create(missing)
        found = {state.name: state for state in _select("", [])}
        # MySQL answers for a name that has only changed its case with the row of the old spelling.
        found |= {name: read(name) for name in missing if name not in found}
    return found


def read_fence_and_pause(name: str) -> tuple[int, bool] | None:
    """The fencing number, and whether the task is paused."""
    with database.connection().cursor() as cursor:
        cursor.execute(f"SELECT s.fence, c.paused {_FROM} WHERE s.name = %s", [name])
        row = cursor.fetchone()
    return (row[0], bool(row[1])) if row else None


def update(
    name: str, changes: Mapping[str, Any], where: str, params: Sequence[Any], *, lease: float | None = None
) -> bool:
    """Change a state row if `where` holds, and raise its revision. `lease` restarts the lease."""
    connection = database.connection()
    sets = "".join(f", {column} = %s" for column in changes)
    values = [_encode(value) if column in _JSON else value for column, value in changes.items()]
    if lease is not None:
        sets += f", lease_until = {clock.sql(connection.vendor)} + {lease!r}"
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {STATES} SET revision = revision + 1{sets} WHERE name = %s AND {where}", [*values, name, *params]
        )
        return bool(cursor.rowcount)


def _select(where: str, params: list[str]) -> list[State]:
    connection = database.connection()
    with connection.cursor() as cursor:
        asked = time.time()
        cursor.execute(f"SELECT {clock.sql(connection.vendor)}, {', '.join(_SELECTED.values())} {_FROM}{where}", params)
        rows = cursor.fetchall()
    if rows:
        clock.learn(asked, rows[0][0])
    now = clock.now()
    return [_decode(dict(zip(_SELECTED, row[1:], strict=True)), now) for row in rows]


def _decode(row: dict[str, Any], now: float) -> State:
    for column, kind in _JSON.items():
        if stored := row.pop(column):
            # Keys that a newer release added are passed over, so that two releases can run side by side.
            row[column] = kind(
                **{key: value for key, value in json.loads(stored).items() if key in kind.__annotations__}
            )
    for flag in ("paused", "hung", "beat_hung"):
        row[flag] = bool(row[flag])
    state = State(**row, now=now)
    if state.lease_until is not None and (beat := heartbeats.read_file(state.name, state.fence)):
        state.beat_until, state.beat_hung = beat
    return state


def _encode(value: RunOwner | Place | Tallies | None) -> str:
    return "" if value is None else _ENCODER.encode(vars(value))


def _create(names: list[str]) -> None:
    alias, now = database.alias(), clock.now()
    Control.objects.using(alias).bulk_create([Control(name=name) for name in names], ignore_conflicts=True)
    rows = [TaskState(name=name, first_seen=now) for name in names]
    TaskState.objects.using(alias).bulk_create(rows, ignore_conflicts=True)
