"""Converts the structured fields of a state row to and from the JSON in their columns."""

import json
from dataclasses import asdict, fields
from typing import Any

from maintenance.rules.backlog import Backlog, Count
from maintenance.rules.brake import Approval, Brake, HeldBy, Hold, Passes
from maintenance.rules.deletions import Deletions
from maintenance.rules.job_id import Kind
from maintenance.rules.progress import Breaker, Counts, CrashProbe, Cursor, Position, Progress
from maintenance.rules.ranges import Range, Split
from maintenance.rules.round_total import RoundTotal
from maintenance.rules.state import Record, Renamed, RunOwner, Tallies

COLUMNS = [field.name for field in fields(Record)]

_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(column: str, value: Any) -> Any:
    match column:
        case "progress":
            parts = {name: getattr(value, name)._asdict() for name in ("cursor", "counts", "breaker", "probe")}
            return _to_json(value._asdict() | parts)
        case "owner" | "tallies":
            return _to_json(vars(value)) if value else ""
        case "split" | "round_total":
            return value and _to_json(vars(value))
        case "backlog" | "approval":
            return value and _to_json(value._asdict())
        case "brake":
            return _to_json(value._asdict() | {"hold": value.hold and asdict(value.hold)})
    return value


def decode(column: str, stored: Any) -> Any:
    if column == "kind":
        return Kind(stored)
    build, empty = _BUILDERS[column]
    return build(**json.loads(stored)) if stored else empty()


def _position(stored: list[Any] | None) -> Any:
    return stored and Position(*stored)


def _tuples(stored: dict[str, Any]) -> dict[str, Any]:
    """JSON has turned each tuple into a list."""
    return {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}


def _progress(cursor: Any, counts: Any, breaker: Any, probe: Any, **rest: Any) -> Progress:
    return Progress(
        cursor=Cursor(**cursor | {"after": _position(cursor["after"]), "end": _position(cursor["end"])}),
        counts=Counts(**counts),
        breaker=Breaker(**_tuples(breaker)),
        probe=CrashProbe(**probe),
        **rest,
    )


def _split(free: Any, **rest: Any) -> Split:
    ranges = tuple(Range(_position(after), _position(end), CrashProbe(*probe)) for after, end, probe in free)
    return Split(free=ranges, **_tuples(rest))


def _backlog(latest: Any, **rest: Any) -> Backlog:
    return Backlog(Count(*latest), **rest)


def _passes(had_first: bool, largest: Any) -> Passes:
    return Passes(had_first, tuple((at, size) for at, size in largest))


def _brake(passes: Any, hold: Any = None, **rest: Any) -> Brake:
    if hold:
        deletions = hold["deletions"] and Deletions(**hold["deletions"])
        hold = Hold(**hold | {"by": HeldBy(hold["by"]), "deletions": deletions})
    return Brake(_passes(*passes), hold, **rest)


def _round_total(passes: Any, tables: Any, **rest: Any) -> RoundTotal:
    return RoundTotal(passes=_passes(*passes), tables=_tuples(tables), **rest)


# For each column: what builds its value from the stored keys, and what gives the value of an empty column.
_BUILDERS: dict[str, tuple[Any, Any]] = {
    "progress": (_progress, Progress),
    "owner": (RunOwner, type(None)),
    "tallies": (Tallies, Tallies),
    "split": (_split, type(None)),
    "backlog": (_backlog, type(None)),
    "renamed": (Renamed, type(None)),
    "brake": (_brake, Brake),
    "approval": (Approval, type(None)),
    "round_total": (_round_total, RoundTotal),
}
DECODED = ("kind", *(_BUILDERS.keys() - {"round_total"}))  # These are the fields of a State among them.
