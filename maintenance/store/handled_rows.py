"""The rows that a backfill's open pass has handled, and that stayed in items(). They are kept in the key-value table.

`record` names the pass, so that the rows of a pass that was rewound mean nothing to the next one.
"""

import json
from collections.abc import Collection

from django.db.models import QuerySet

from maintenance.models import KeyValue
from maintenance.store import clock, key_values
from maintenance.text import digest

_KIND = "handled"
_PAGE = 500


def add(name: str, record: str, keys: Collection[str]) -> None:
    shared = {"kind": _KIND, "task": name, "value": json.dumps(record), "seen": clock.now()}
    rows = [KeyValue(digest=digest(f"{record} {key}"), **shared) for key in keys]
    key_values.rows().bulk_create(rows, ignore_conflicts=True)


def among(name: str, record: str, keys: Collection[str]) -> set[str]:
    """Return those of these keys that the pass has recorded."""
    by_digest = {digest(f"{record} {key}"): key for key in keys}
    return {by_digest[each] for each in _of(name).filter(digest__in=by_digest).values_list("digest", flat=True)}


def exist(name: str, record: str) -> bool:
    return _of(name).filter(value=json.dumps(record)).exists()


def page(name: str) -> QuerySet[KeyValue] | None:
    """Return some of the job's rows, of any pass, for deletion. Return None if it has none."""
    ids = list(_of(name).values_list("pk", flat=True)[:_PAGE])
    return key_values.rows().filter(pk__in=ids) if ids else None


def _of(name: str) -> QuerySet[KeyValue]:
    return key_values.rows().filter(kind=_KIND, task=name)
