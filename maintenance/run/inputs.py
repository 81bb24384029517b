"""What a job works on: its subject from for_each, or the values for its form."""

import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.utils import timezone, translation
from django.utils.datastructures import MultiValueDict
from django.utils.duration import duration_string

from maintenance import compat
from maintenance.rules import values
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run.endings import RunFailed

LEFT = object()
_MOST_PARAMS = 100_000  # characters of JSON


class InvalidParams(ValueError):
    """The values do not satisfy the task's form."""


def subjects(task: Task) -> dict[str, str]:
    """By key, what to store for each subject that for_each returns now."""
    given = task.for_each() if task.for_each else ()
    if isinstance(given, str | bytes) or not hasattr(given, "__iter__"):
        raise RunFailed(
            f"for_each returned a {type(given).__name__}. Return a QuerySet, or a list of strings or integers."
        )
    if isinstance(given, QuerySet) and compat.yields_models(given):
        return {str(pk): stored_key(str(pk)) for pk in given.values_list("pk", flat=True)}
    found: dict[str, str] = {}
    for each in given:
        if each is None or isinstance(each, dict) or _has_no_text(each):
            raise RunFailed(
                f"for_each gave a {type(each).__name__}, which has no key. Give instances, strings or integers."
            )
        key = key_of(each)
        found.setdefault(key, json.dumps({"key": key, "value": each}) if type(each) in (str, int) else stored_key(key))
    return found


def _has_no_text(value: Any) -> bool:
    return str(value) == object.__repr__(value)


def key_of(subject: Any) -> str:
    return str(subject.pk if isinstance(subject, Model) else subject)


def stored_key(key: str) -> str:
    return json.dumps({"key": key})


def subject(task: Task, state: State) -> Any:
    """A fresh copy of the job's subject, or LEFT."""
    stored = json.loads(state.subject or stored_key(task.id.key))
    if "value" in stored and not state.left_at:
        return stored["value"]
    given: Any = task.for_each() if task.for_each else ()
    if isinstance(given, QuerySet) and compat.yields_models(given) and not given.query.is_sliced:
        with suppress(ValueError, TypeError, ValidationError, NotImplementedError):
            if not given.query.combinator:
                given = given.filter(pk=stored["key"])
    return next((each for each in given if key_of(each) == stored["key"]), LEFT)


def job_for(task: Task, given: Mapping[str, Any]) -> tuple[str, str]:
    """The key of the job for these values, which is the same for equal ones, and what to store for it."""
    if not task.form:
        raise InvalidParams(f"{task.name} has no form, so it takes no parameters.")
    lists = given.lists() if isinstance(given, MultiValueDict) else given.items()
    fields, many = task.form(data=MultiValueDict()).fields, isinstance(given, MultiValueDict)
    data = {str(name): _sent(fields.get(name), value if many else [value]) for name, value in lists}
    # Dates are typed in a language and a time zone, which the run has to read them in again.
    stored = {"params": data, "language": translation.get_language(), "zone": _current_zone()}
    if len(json.dumps(stored)) > _MOST_PARAMS:
        raise InvalidParams(f"The parameters of {task.name} are past the limit of {_MOST_PARAMS:,} characters.")
    cleaned = _clean(task, data)
    parts = {name: _escaped(fields.get(name), cleaned[name]) for name in sorted(cleaned)}
    return "&".join(f"{name}={part}" for name, part in parts.items() if part) or "default", json.dumps(stored)


def params(task: Task, state: State) -> dict[str, Any]:
    stored = json.loads(state.subject or "{}")
    zone = timezone.get_fixed_timezone(zone) if isinstance(zone := stored.get("zone"), int) else zone
    with translation.override(stored.get("language")), timezone.override(zone):
        try:
            return _clean(task, stored.get("params", {}))
        except InvalidParams as error:
            raise RunFailed(f"Its parameters are no longer valid. Cancel this job. {error}") from None


def _clean(task: Task, data: dict[str, list[str]]) -> dict[str, Any]:
    form = task.form(data=MultiValueDict(data))
    # A field that is made of several widgets takes its values as name_0, name_1 and so on.
    parts = {
        name: [name + part for part in getattr(each.widget, "widgets_names", [""])]
        for name, each in form.fields.items()
    }
    known = [part for each in parts.values() for part in each]
    faults = []
    for name in data:
        if name in parts and name not in known:
            faults.append(f"{name}: Give it in parts, as {' and '.join(parts[name])}.")
        elif name not in known:
            faults.append(f"{name}: There is no such parameter. {values.suggest(name, known)}")
    for name, each in form.fields.items():
        sent = data.get(name, [])
        if len(set(sent)) > 1 and not isinstance(form[name].data, list):
            faults.append(f"{name}: It takes one value, and was given {len(sent)}.")
        elif isinstance(each, forms.BooleanField) and set(sent) - {"true", "false", "unknown", ""}:
            faults.append(f"{name}: Write true or false.")
    faults += [f"{name}: {' '.join(map(str, errors))}" for name, errors in form.errors.items()]
    if faults:
        raise InvalidParams(f"Wrong parameters for {task.task_name}. {' '.join(faults)}".replace("__all__: ", ""))
    return dict(form.cleaned_data)


def _current_zone() -> str | int:
    """Its name, or for a fixed offset, which has none, its minutes."""
    offset = timezone.get_current_timezone().utcoffset(None)
    return int(offset.total_seconds() // 60) if offset else getattr(timezone.get_current_timezone(), "key", "UTC")


def _sent(field: forms.Field | None, given: list[Any]) -> list[str]:
    """The texts that this field would read as those values."""
    if isinstance(field, forms.JSONField):
        return [each if isinstance(each, str) else json.dumps(each, cls=field.encoder) for each in given]
    if isinstance(field, forms.ModelChoiceField):  # which may choose by another column than the primary key
        return _texts([field.prepare_value(each) for each in given])
    if isinstance(field, forms.BooleanField):  # a checkbox would read "no" and "0" as ticked
        with suppress(ValueError):
            return [each and str(values.flag(each)).lower() for each in _texts(given)]
    return _texts(given)


def _texts(value: Any) -> list[str]:
    """As a form would be sent it."""
    if isinstance(value, list | tuple | set | frozenset | QuerySet):
        return [each for item in value for each in _texts(item)]
    if isinstance(value, dict):
        return [json.dumps(value, sort_keys=True)]
    if isinstance(value, date | time | timedelta):
        return [duration_string(value) if isinstance(value, timedelta) else value.isoformat()]
    return [] if value is None else [key_of(value)]


def _escaped(field: forms.Field | None, value: Any) -> str:
    if isinstance(field, forms.JSONField) and value is not None:
        value = json.dumps(value, sort_keys=True, default=str)
    if isinstance(value, datetime) and timezone.is_aware(value):
        value = value.astimezone(UTC)
    texts = _texts(format(value.normalize(), "f") if isinstance(value, Decimal) else value)
    if isinstance(value, set | frozenset | QuerySet) or isinstance(field, forms.MultipleChoiceField):
        texts = sorted(set(texts))
    return ",".join(each.replace("%", "%25").replace("&", "%26").replace(",", "%2C") for each in texts)
