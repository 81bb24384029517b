"""Values as text: as a form is sent them, and as they appear in a job's name."""

import json
from collections.abc import Iterator, Mapping, Set, ValuesView
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import Model, QuerySet
from django.utils import timezone
from django.utils.duration import duration_string

from maintenance.run.parameters import codec


def is_many(value: Any) -> bool:
    return isinstance(value, list | tuple | Set | QuerySet | ValuesView | Iterator)


def of(value: Any) -> list[str]:
    """Return one text for each value. The texts are the same in every language."""
    if is_many(value):
        return [each for item in value for each in of(item)]
    if isinstance(value, dict):
        try:
            return [json.dumps(value, sort_keys=True)]
        except TypeError:
            return [json.dumps(sorted(json.dumps(codec.encode(list(pair))) for pair in value.items()))]
    if isinstance(value, timedelta):
        return [duration_string(value)]
    if isinstance(value, date | time):
        return [value.isoformat()]
    return [] if value is None else [str(value.pk if isinstance(value, Model) else value)]


def job_key(fields: Mapping[str, forms.Field], cleaned: Mapping[str, Any]) -> str:
    """Return a key that is the same for equal values. Stored jobs are found by it, so its spelling never changes."""
    parts = {name: _key_part(fields.get(name), cleaned[name]) for name in sorted(cleaned)}
    return "&".join(f"{name}={part}" for name, part in parts.items() if part) or "default"


def are_equal(fields: Mapping[str, forms.Field], first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Compare two sets of values that have the same key. A name that only one of them has is empty, and is ignored."""
    return all(
        isinstance(fields.get(name), forms.MultipleChoiceField) or _comparable(first[name]) == _comparable(second[name])
        for name in first.keys() & second.keys()
    )


def _comparable(value: Any) -> Any:
    if isinstance(value, QuerySet):
        return set(value)
    if isinstance(value, datetime) and timezone.is_aware(value):
        return value.astimezone(UTC)  # In a repeated hour, Python finds times in different zones unequal.
    if isinstance(value, list | tuple):
        return [_comparable(each) for each in value]
    return {key: _comparable(each) for key, each in value.items()} if isinstance(value, dict) else value


def _key_part(field: forms.Field | None, value: Any) -> str:
    if isinstance(field, forms.JSONField) and value is not None:
        value = json.dumps(value, sort_keys=True, default=str)
    if isinstance(value, datetime) and timezone.is_aware(value):
        value = value.astimezone(UTC)
    texts = of(format(value.normalize(), "f") if isinstance(value, Decimal) else value)
    if isinstance(value, set | frozenset | QuerySet) or isinstance(field, forms.MultipleChoiceField):
        texts = sorted(set(texts))
    return ",".join(each.replace("%", "%25").replace("&", "%26").replace(",", "%2C") for each in texts)
