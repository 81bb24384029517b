"""Copies and compares the field values of a model instance."""

import pickle
from collections.abc import Collection, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from typing import Any
from uuid import UUID

from django.db.models import DateField, DateTimeField, DecimalField, F, FloatField, IntegerField, Model
from django.db.models.base import ModelState
from django.db.models.fields.files import FieldFile

from maintenance.batch.sources import queries

Values = dict[str, Any]  # by the field's attname

_IMMUTABLE = {type(None), bool, int, float, str, bytes, Decimal, UUID, date, datetime, time, timedelta}


def snapshot(item: Model, names: Collection[str]) -> Values:
    """Copy the named fields that are loaded. The copy is deep, since a handler may edit a JSON value in place."""
    return {
        name: value if type(value) in _IMMUTABLE else _copy(value)
        for name, value in vars(item).items()
        if name in names
    }


def snapshots(items: Sequence[Model], names: Collection[str]) -> list[Values]:
    """Copy the fields of a whole page. The copies may include other attributes, which the caller must leave out.

    Most pages hold only immutable values. Finding that out for all of them at once is several times faster.
    """
    shallow = [vars(item).copy() for item in items]
    if {*map(type, chain.from_iterable(map(dict.values, shallow)))} - {ModelState} <= _IMMUTABLE:
        return shallow
    return [snapshot(item, names) for item in items]


def same(one: Any, other: Any) -> bool:
    with suppress(TypeError, ValueError):  # comparing two arrays gives an array, which is neither true nor false
        if one == other:
            return True
    # NaN, and instances of a class that has no __eq__, are unequal even to their own copies.
    with suppress(TypeError, AttributeError, pickle.PicklingError):
        return type(one) is type(other) and pickle.dumps(one) == pickle.dumps(other)
    return False


def is_timestamp(field: Any) -> bool:
    """Whether each save() stamps this field, by auto_now or by a pre_save() of its own as in django-model-utils."""
    if isinstance(field, DateField) and type(field).pre_save not in (DateField.pre_save, DateTimeField.pre_save):
        return True
    return bool(getattr(field, "auto_now", False))


def is_amount(field: Any) -> bool:
    """Whether two equal writes to this field may be two additions, as with a counter, and not one agreed value."""
    return isinstance(field, IntegerField | DecimalField | FloatField) and not field.choices


def builds_on_stored(field: Any, value: Any) -> bool:
    """Whether the value is an expression such as F("count") + 1, which adds to a visitor's write."""
    return any(isinstance(part, F) and part in (F(field.name), F(field.attname)) for part in queries.parts(value))


def _copy(value: Any) -> Any:
    if isinstance(value, FieldFile):
        return value.name
    return bytes(value) if isinstance(value, memoryview) else deepcopy(value)
