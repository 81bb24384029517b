"""The stored form of a state row: the names of its columns, and the JSON in four of them.

Every release reads and writes these keys. It passes over keys that it does not know, and erases them when it writes.
"""

import json
from dataclasses import fields
from typing import Any

from maintenance.rules.progress import Breaker, Counts, CrashProbe, Cursor, Position, Progress
from maintenance.rules.ranges import Range, Split
from maintenance.rules.state import Record, RunOwner, Tallies

_RENAMED = {
    "owner": "holder",
    "progress": "place",
    "cooldown_until": "rest_until",
    "backoff_until": "wait_until",
    "failures_in_a_row": "streak",
}
COLUMNS = {field.name: _RENAMED.get(field.name, field.name) for field in fields(Record)}
AS_JSON = ("progress", "owner", "tallies", "split")

_PROBE_KEYS = ("deaths", "careful", "trying", "suspect")
_NOWHERE = Position(None)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(attribute: str, value: Any) -> Any:
    if attribute == "progress":
        return _to_json(_flatten(value))
    if attribute == "split":
        return value and _to_json(vars(value))
    if attribute in ("owner", "tallies"):
        return "" if value is None else _to_json(vars(value))
    return value


def decode(attribute: str, stored: Any) -> Any:
    if attribute == "progress":
        return _progress(_flatten(Progress()) | json.loads(stored)) if stored else Progress()
    if attribute == "split":
        return _split(_known(Split, stored)) if stored else None
    if attribute == "owner":
        return _known(RunOwner, stored) if stored else None
    return _known(Tallies, stored or "{}") if attribute == "tallies" else stored


def _known(kind: type, stored: str) -> Any:
    return kind(**{key: value for key, value in json.loads(stored).items() if key in kind.__annotations__})


def _split(read: Any) -> Split:
    """JSON has turned its tuples into lists."""
    free = tuple(
        Range(after and Position(*after), Position(*end), CrashProbe(*probe)) for after, end, probe in read.free
    )
    return Split(**vars(read) | {"free": free, "halted": tuple(read.halted), "excused": tuple(read.excused)})


def _flatten(progress: Progress) -> dict[str, Any]:
    order, after, end, top, last_value = progress.cursor
    after, end = after or _NOWHERE, end or _NOWHERE
    return {
        "open": progress.open,
        "started": progress.started,
        "nudges": progress.nudges,
        "order": order,
        "after": after.key,
        "end": end.key,
        "top": top,
        "last_value": last_value,
        # Release 0.1 erases these two whenever it moves the cursor, so they are never out of date.
        "after_exact": after.exact,
        "end_exact": end.exact,
        "streak": progress.breaker.failed_in_a_row,
        "outage": progress.breaker.outage,
        "backoffs": progress.breaker.backoffs,
        "done_ahead": progress.breaker.done_ahead,
        "total": progress.total,
        "tidied": progress.ledger_cursor,
        **progress.counts._asdict(),
        **dict(zip(_PROBE_KEYS, progress.probe, strict=True)),
    }


def _progress(flat: dict[str, Any]) -> Progress:
    after, end = (None if flat[key] is None else Position(flat[key], flat[f"{key}_exact"]) for key in ("after", "end"))
    return Progress(
        flat["open"],
        flat["started"],
        flat["nudges"],
        Cursor(flat["order"], after, end, flat["top"], flat["last_value"]),
        Counts(*(flat[key] for key in Counts._fields)),
        Breaker(tuple(flat["streak"]), flat["outage"], flat["backoffs"], tuple(flat["done_ahead"])),
        CrashProbe(*(flat[key] for key in _PROBE_KEYS)),
        flat["total"],
        flat["tidied"],
    )
