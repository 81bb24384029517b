"""The rows that a purge has begun to delete from the leaves up. They are kept in the key-value table.

A row is not part of any pass or cursor, so a new pass, a rewind or another worker still finds it.
"""

import json
from dataclasses import asdict

from django.db.models import QuerySet

from maintenance.models import KeyValue
from maintenance.store import key_values
from maintenance.store.key_values import Kind
from maintenance.store.ledger import Ref
from maintenance.text import digest


def put(name: str, ref: Ref, fingerprint: str) -> None:
    """`fingerprint` stands for the row's values as the purge left them, so that a visitor's change shows."""
    key_values.put(Kind.PARTLY_DELETED, {"ref": asdict(ref), "fingerprint": fingerprint}, _key(ref), name)


def fingerprint(name: str, ref: Ref) -> str | None:
    known = key_values.get(Kind.PARTLY_DELETED, _key(ref), name)
    return known.value["fingerprint"] if known else None


def drop(name: str, ref: Ref) -> None:
    _of(name).filter(digest=digest(_key(ref))).delete()


def refs(name: str) -> list[Ref]:
    return [Ref(**json.loads(value)["ref"]) for value in _of(name).order_by("pk").values_list("value", flat=True)]


def _key(ref: Ref) -> str:
    return f"{ref.model} {ref.payload}"


def _of(name: str) -> QuerySet[KeyValue]:
    return key_values.rows().filter(kind=Kind.PARTLY_DELETED.value, task=name)
