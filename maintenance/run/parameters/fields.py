"""Prepares a value from code or the command line, so that a form's field reads it the same in every language."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time
from typing import Any, NamedTuple

from django import forms
from django.db.models import Model
from django.utils import dateparse, formats, timezone

from maintenance.rules import values
from maintenance.run.parameters import texts
from maintenance.run.parameters.errors import BadValue

_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_DATE, _TIME = r"\d{4}-\d\d?-\d\d?", r"\d\d?:\d\d(:\d\d(\.\d+)?)?"


class _Temporal(NamedTuple):
    takes: type
    iso_pattern: str
    parse: Callable[[str], Any]
    example: str


_TEMPORAL = {
    forms.DateTimeField: _Temporal(
        date, rf"{_DATE}([T ]{_TIME} ?(Z|[+-][\d:]+)?)?", dateparse.parse_datetime, "2030-01-31 14:30"
    ),
    forms.DateField: _Temporal(date, _DATE, dateparse.parse_date, "2030-01-31"),
    forms.TimeField: _Temporal(time, _TIME, dateparse.parse_time, "14:30"),
}


def bypasses_widget(field: forms.Field, value: Any) -> bool:
    """Whether this module knows what the field takes. Any other field gets text through its own widget."""
    if texts.is_many(value) and (isinstance(field, forms.MultipleChoiceField) or hasattr(field, "base_field")):
        return True
    known = (forms.BooleanField, forms.IntegerField, forms.JSONField, forms.MultiValueField, forms.ModelChoiceField)
    return isinstance(field, (*known, *_TEMPORAL))


def prepare(field: forms.Field, value: Any, *, iso_only: bool) -> Any:
    """Return what to pass to the field's clean(). With `iso_only`, text in a local format is refused."""
    if isinstance(field, forms.JSONField):
        return _json(field, value)
    if isinstance(field, forms.MultiValueField):
        parts = _parts(field, value)
        return [prepare(each, part, iso_only=iso_only) for each, part in zip(field.fields, parts, strict=True)]
    if texts.is_many(value) and hasattr(field, "base_field"):  # The array fields of django.contrib.postgres.
        return [prepare(field.base_field, each, iso_only=iso_only) for each in value]
    many = list(value) if texts.is_many(value) else [value]
    if isinstance(field, forms.ModelChoiceField):
        many = [_row_key(field, each) for each in many]
    if isinstance(field, forms.MultipleChoiceField | forms.ModelMultipleChoiceField):
        return texts.of(many)
    require_one(many)
    value, text = next(iter(many), None), next(iter(texts.of(many)), "")
    if isinstance(field, forms.BooleanField):
        return _boolean(field, text)
    if not text.strip():
        return text
    iso_only = iso_only and not _has_own_parser(field)
    if isinstance(field, forms.IntegerField):  # FloatField and DecimalField are its subclasses.
        return _number(field, text.strip(), typed=isinstance(value, str), iso_only=iso_only)
    kind = next((each for cls, each in _TEMPORAL.items() if isinstance(field, cls)), None)
    return _date_or_time(field, kind, value, iso_only=iso_only) if kind else text


def require_one(given: Any) -> None:
    if len(set(sent := texts.of(given))) > 1:
        raise BadValue(f"It takes one value, and was given {len(sent)}.")


def _json(field: forms.JSONField, value: Any) -> str | None:
    try:
        return value if value is None or isinstance(value, str) else json.dumps(value, cls=field.encoder)
    except (TypeError, ValueError) as error:
        raise BadValue(f"It takes JSON: {error}.") from None


def _parts(field: forms.MultiValueField, value: Any) -> list[Any]:
    if value is None:
        return [None] * len(field.fields)
    if isinstance(field, forms.SplitDateTimeField) and isinstance(value, datetime):
        if timezone.is_aware(value):
            # Joining the parts again would lose the offset, which matters in the hour that a clock change repeats.
            field.compress = lambda parts: value  # type: ignore[method-assign,assignment]
        return [value.date(), value.time()]
    if not isinstance(value, list | tuple) and isinstance(field.widget, forms.MultiWidget):
        with suppress(AttributeError, TypeError, NotImplementedError):
            value = field.widget.decompress(value)
    if not isinstance(value, list | tuple) or len(value) != len(field.fields) or value == [None] * len(value):
        raise BadValue(f"It takes a list of {len(field.fields)} values.")
    return list(value)


def _row_key(field: "forms.ModelChoiceField[Any]", value: Any) -> Any:
    if not isinstance(value, Model) or field.queryset is None:
        return value
    options = field.queryset.model._meta
    if not isinstance(value, options.concrete_model or Model):
        raise BadValue(f"It takes a {options.label}, and was given a {value._meta.label}.")
    column = field.to_field_name or "pk"
    if (key := value.serializable_value(column)) in (None, ""):
        raise BadValue(f"The {options.label} that it was given has no {column}. Save it first.")
    return key


def _boolean(field: forms.BooleanField, text: str) -> bool | None:
    if not text or (isinstance(field, forms.NullBooleanField) and text == "unknown"):
        return None
    try:
        return values.flag(text)
    except ValueError:
        raise BadValue("Write true or false.") from None


def _number(field: forms.IntegerField, text: str, *, typed: bool, iso_only: bool) -> str:
    whole = not isinstance(field, forms.FloatField | forms.DecimalField)
    if typed and not (_INTEGER if whole else _NUMBER).fullmatch(text):
        if iso_only:
            wanted = "a whole number in plain digits, such as 1500" if whole else "a number such as 1500 or 0.25"
            raise BadValue(f"Enter {wanted}.")
        return text
    may_be_local = typed and field.localize and not iso_only and _MAY_BE_THOUSANDS.fullmatch(text)
    if may_be_local and (local := formats.sanitize_separators(text)) != text:
        raise BadValue(f"In this language, {text!r} could also mean {local}. Pass a number in place of the text.")
    field.localize = False
    return text


def _date_or_time(field: Any, kind: _Temporal, value: Any, *, iso_only: bool) -> Any:
    if isinstance(value, datetime) and isinstance(field, forms.DateField):
        raise BadValue("It takes a date, and was given a time as well. Pass value.date().")
    if isinstance(value, kind.takes):
        return value
    text = texts.of(value)[0].strip()
    own_formats = vars(field).get("input_formats")  # Formats that the form names are the same in every language.
    for each in own_formats or ():
        with suppress(ValueError):
            return field.strptime(text, each)
    with suppress(ValueError):
        if re.fullmatch(kind.iso_pattern, text) and (parsed := kind.parse(text)):
            return parsed
    if iso_only:
        raise BadValue(f"Enter a valid value, written like {kind.example}.")
    return text


def _has_own_parser(field: forms.Field) -> bool:
    """Whether the site has changed how the field reads text, for example to accept "10k" or "yesterday"."""
    return not all(each.__module__.startswith("django.") for each in (type(field).to_python, type(field).clean))
