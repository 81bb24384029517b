"""Turns a cleaned value into JSON, and back into an equal value.

Text, integers, booleans, None and lists are stored as they are. Any other value becomes {tag: contents}.
Stored jobs hold these tags, so a tag never changes its meaning.
"""

import dataclasses
import ipaddress
import re
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import Path, PurePosixPath
from pkgutil import resolve_name
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from django.apps import apps
from django.conf import settings
from django.db import connections, router
from django.db.models import Model, QuerySet
from django.utils.datastructures import MultiValueDict
from django.utils.functional import Promise

from maintenance import compat
from maintenance.run.parameters.errors import BadValue

_MOST_ROWS = 20_000

# Each of these classes makes an equal value from the value's str().
_FROM_TEXT: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(float, Decimal, Fraction, UUID, Path, PurePosixPath),
        *(ipaddress.IPv4Interface, ipaddress.IPv4Address, ipaddress.IPv4Network),
        *(ipaddress.IPv6Interface, ipaddress.IPv6Address, ipaddress.IPv6Network),
    )
}
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (tuple, set, frozenset)}


def encode(value: Any, chosen_from: Collection[str] = ()) -> Any:
    """`chosen_from` names the databases from which the form's field reads its rows."""
    if isinstance(value, Promise):
        value = str(value)
    if value is None or (isinstance(value, str | int) and not isinstance(value, Enum)):
        return value
    if isinstance(value, list):
        return [encode(each, chosen_from) for each in value]
    tag, contents = _take_apart(value, chosen_from)
    return {tag: encode(contents, chosen_from)}


def decode(stored: Any) -> Any:
    if isinstance(stored, list):
        return [decode(each) for each in stored]
    if not isinstance(stored, dict):
        return stored
    ((tag, contents),) = stored.items()
    contents = decode(contents)
    try:
        if kind := _FROM_TEXT.get(tag) or _COLLECTIONS.get(tag):
            return kind(contents)
        return _BUILDERS[tag](*contents)
    except (LookupError, ImportError, AttributeError, TypeError, ValueError) as error:
        raise BadValue(f"The stored {tag} no longer fits the code ({error}).") from None


def _take_apart(value: Any, chosen_from: Collection[str]) -> tuple[str, Any]:
    """Return the value's tag, and the simpler values from which it is built again."""
    if isinstance(value, Model):
        return "row", _describe_row(value, chosen_from)
    if isinstance(value, QuerySet):
        return "rows", _describe_rows(value)
    if isinstance(value, type) and issubclass(value, Model):
        return "model", [value._meta.label]
    if isinstance(value, Enum):
        return "enum", [_class_path(value), value.value]
    if type(value) in _COLLECTIONS.values():
        return type(value).__name__, list(value)
    for tag, kind in _FROM_TEXT.items():
        if isinstance(value, kind):
            return tag, str(value)
    match value:
        case datetime():
            return "datetime", [value.date(), value.timetz()]
        case date():
            return "date", [value.isoformat()]
        case time():
            return "time", [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold]
        case timedelta():
            return "duration", [value.days, value.seconds, value.microseconds]
        case ZoneInfo(key=str(key)):
            return "zone", [key]
        case timezone():
            return "offset", [value.utcoffset(None)]
        case bytes():
            return "bytes", [value.hex()]
        case range():
            return "range", [value.start, value.stop, value.step]
        case re.Pattern():
            return "pattern", [value.pattern, value.flags]
        case dict() if not isinstance(value, MultiValueDict):
            return "dict", [[key, each] for key, each in value.items()]
    return "object", _describe_object(value)


def _describe_row(row: Model, chosen_from: Collection[str]) -> list[Any]:
    if row._state.adding or row.pk is None:
        raise BadValue(f"This {row._meta.label} is not saved, so a later run could not fetch it. Save it first.")
    # A row that clean() fetched may come from a replica, so the router is asked where save() would write it.
    alias = str(row._state.db) if row._state.db in chosen_from else router.db_for_write(type(row), instance=row)
    return [row._meta.label, alias, _schema_of(type(row), alias), row.pk]


def _describe_rows(rows: QuerySet[Any]) -> list[Any]:
    if not compat.yields_models(rows):
        raise BadValue("A QuerySet of values() or values_list() cannot be stored. Return a list.")
    alias = compat.write_alias(rows)
    keys = list(rows.using(alias).values_list("pk", flat=True)[: _MOST_ROWS + 1])
    if len(keys) > _MOST_ROWS:
        raise BadValue(f"It has more than {_MOST_ROWS:,} rows. Pass what selects them, and filter in the task.")
    # The QuerySet's own class is kept, because its delete() may be a soft delete.
    manager = next((each.name for each in rows.model._meta.managers if type(each.all()) is type(rows)), None)
    annotations = rows.query.annotations
    ordering = [each for each in rows.query.order_by if isinstance(each, str) and each.lstrip("-") not in annotations]
    schema = _schema_of(rows.model, alias)
    return [rows.model._meta.label, alias, schema, keys, ordering, manager, None if manager else _class_path(rows)]


def _describe_object(value: Any) -> list[Any]:
    """Return the class and the arguments that make an equal object."""
    kind = type(value)
    if not _has_known_arguments(kind):
        raise _cannot_store(value)
    args: Any = []
    keywords = {}
    if dataclasses.is_dataclass(kind):
        keywords = {each.name: getattr(value, each.name) for each in dataclasses.fields(kind) if each.init}
    elif issubclass(kind, tuple):
        args = value
    elif _is_database_range(kind):
        args = [value.lower, value.upper, "(["[value.lower_inc] + ")]"[value.upper_inc], value.isempty]
    else:
        _, args, keywords = value.deconstruct()
    described: list[Any] = [_class_path(value), list(args), keywords]
    if _build_object(*described) != value:
        raise _cannot_store(value)
    return described


def _has_known_arguments(kind: type) -> bool:
    is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
    return dataclasses.is_dataclass(kind) or is_named_tuple or _is_database_range(kind) or hasattr(kind, "deconstruct")


def _is_database_range(kind: type) -> bool:
    """Whether it is what the range fields of django.contrib.postgres return."""
    return kind.__module__.startswith("psycopg") and hasattr(kind, "lower_inc")


def _cannot_store(value: Any) -> BadValue:
    return BadValue(
        f"A value of type {type(value).__name__} cannot be stored. "
        "Have the form return text, numbers, dates or rows, and build the object in the task."
    )


def _class_path(value: Any) -> str:
    kind = type(value)
    if "<locals>" in kind.__qualname__:
        raise BadValue(f"A {kind.__name__} cannot be stored. Define its class at the top level of a module.")
    return f"{kind.__module__}:{kind.__qualname__}"


def _find_class(path: str, is_allowed: Callable[[type], bool]) -> Any:
    """Refuse any class that encode() would not have stored, so that stored text cannot name code to call."""
    if not (isinstance(kind := resolve_name(path), type) and is_allowed(kind)):
        raise TypeError(f"{path} is not that kind of class")
    return kind


def _build_object(path: str, args: list[Any], keywords: dict[str, Any]) -> Any:
    return _find_class(path, _has_known_arguments)(*args, **keywords)


def _fetch_row(label: str, alias: str, schema: str | None, key: Any) -> Any:
    model = _find_model(label, alias, schema)
    # The base manager also finds a row that has stopped matching a filter, as when the job itself has changed it.
    if (row := model._base_manager.using(alias).filter(pk=key).first()) is None:
        raise _gone(label, [key])
    return row


def _fetch_rows(
    label: str,
    alias: str,
    schema: str | None,
    keys: list[Any],
    ordering: list[str],
    manager: str | None,
    path: str | None,
) -> Any:
    model = _find_model(label, alias, schema)
    if path:
        kind = _find_class(path, lambda kind: issubclass(kind, QuerySet))
    else:
        kind = type(model._meta.managers_map[str(manager)].all())
    rows = kind(model=model, using=alias).filter(pk__in=keys)
    found = set(rows.values_list("pk", flat=True))
    if missing := [key for key in keys if key not in found]:
        raise _gone(label, missing)
    return rows.order_by(*ordering) if ordering else rows


def _schema_of(model: type[Model], alias: str) -> str | None:
    """With django-tenants, return the schema in which queries now find the model's table."""
    if not (schema := getattr(connections[alias], "schema_name", None)):
        return None
    return str(
        schema if router.allow_migrate_model(alias, model) else getattr(settings, "PUBLIC_SCHEMA_NAME", "public")
    )


def _find_model(label: str, alias: str, schema: str | None) -> Any:
    """Return the model, unless the stored keys would now select rows of some other table."""
    if alias not in connections:
        raise BadValue(f"It was chosen from the database {alias!r}, which is no longer in DATABASES.")
    model = apps.get_model(label)
    if schema and schema != (current := _schema_of(model, alias)):
        raise BadValue(
            f"It was chosen in the schema {schema!r}, but this run is in {current!r}. "
            "Have the form take the tenant and a key, and fetch the row in the task."
        )
    return model


def _gone(label: str, keys: list[Any]) -> BadValue:
    others = f", and neither do {len(keys) - 1} more" if keys[1:] else ""
    return BadValue(f"The chosen {label} with the key {keys[0]} no longer exists{others}.")


_BUILDERS: dict[str, Callable[..., Any]] = {
    "row": _fetch_row,
    "rows": _fetch_rows,
    "model": apps.get_model,
    "enum": lambda path, value: _find_class(path, lambda kind: issubclass(kind, Enum))(value),
    "datetime": datetime.combine,
    "date": date.fromisoformat,
    "time": lambda text, zone, fold: time.fromisoformat(text).replace(tzinfo=zone, fold=fold),
    "duration": timedelta,
    "zone": ZoneInfo,
    "offset": timezone,
    "bytes": bytes.fromhex,
    "range": range,
    "pattern": re.compile,
    "dict": lambda *pairs: dict(pairs),
    "object": _build_object,
}
