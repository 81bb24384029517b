"""Fills in a task's form, from a browser's POST, from Python values or from the command line."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from django import forms
from django.core.exceptions import NON_FIELD_ERRORS
from django.utils.datastructures import MultiValueDict

from maintenance import compat
from maintenance.rules import values
from maintenance.rules.options import Task
from maintenance.run.parameters import fields, texts
from maintenance.run.parameters.errors import BadValue, refusal

Given = Mapping[str, Any] | forms.BaseForm


class CommandLine(dict[str, list[str]]):
    """The texts given to --param, by name. They are read in the same way whatever the site's language is."""


class _FixedValue(forms.Widget):
    """Stands in for a field's widget, and gives the field a value that needs no parsing."""

    def __init__(self, value: Any) -> None:
        super().__init__()
        self.value = value

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        return self.value

    def value_omitted_from_data(self, data: Any, files: Any, name: str) -> bool:
        return False


class _KeyRecorder(dict[str, str]):
    """Empty form data that notes which keys a widget asks for."""

    def __init__(self) -> None:
        super().__init__()
        self.asked: dict[str, None] = {}

    def __contains__(self, key: object) -> bool:
        self.asked[str(key)] = None
        return False

    def __missing__(self, key: str) -> str:
        self.asked[key] = None
        return ""

    def get(self, key: str, default: Any = None) -> Any:
        self.asked[key] = None
        return default

    def getlist(self, key: str, default: Any = None) -> list[str]:
        self.asked[key] = None
        return []


def submitted_form(task: Task, data: "MultiValueDict[str, str]") -> forms.BaseForm:
    """Bind the form to what a browser sent. Its fields look for chosen rows on the primary database."""
    form: forms.BaseForm = task.form(data=data)
    for field in _row_fields(form.fields.values()):
        field.queryset = field.queryset.using(compat.write_alias(field.queryset))
    return form


def empty_form(task: Task) -> forms.BaseForm:
    return submitted_form(task, MultiValueDict())


def row_databases(field: forms.Field | None) -> set[str]:
    return {each.queryset.db for each in _row_fields([field])}


def input_names(form: forms.BaseForm, name: str) -> list[str]:
    """Return the names under which a browser sends the field, such as day_year, day_month and day_day."""
    recorder = _KeyRecorder()
    with suppress(ValueError):  # The widget may try to parse the empty text.
        form.fields[name].widget.value_from_datadict(recorder, MultiValueDict(), form.add_prefix(name))
    return list(recorder.asked)


def valid_form(task: Task, given: Given) -> forms.BaseForm:
    """Return the validated form, or raise InvalidParams. A form that is validated already is not cleaned again."""
    form, faults = (given, {}) if isinstance(given, forms.BaseForm) else _fill_in(task, given)
    for name, field in form.fields.items():
        if isinstance(field, forms.FileField):
            faults[name] = "A file cannot be stored. Remove this field from the form."
    faults |= {name: " ".join(map(str, errors)) for name, errors in form.errors.items() if name not in faults}
    if faults:
        raise refusal(
            task.task_name, [why if name == NON_FIELD_ERRORS else f"{name}: {why}" for name, why in faults.items()]
        )
    return form


def _fill_in(task: Task, given: Mapping[str, Any]) -> tuple[forms.BaseForm, dict[str, str]]:
    """Return the bound form, and what is wrong with each parameter that cannot be given to it."""
    iso_only, are_lists = isinstance(given, CommandLine), isinstance(given, CommandLine | MultiValueDict)
    pairs = given.lists() if isinstance(given, MultiValueDict) else given.items()
    named = {str(name): _unwrapped(value, are_lists) for name, value in pairs}
    data: MultiValueDict[str, str] = MultiValueDict()
    faults, add_prefix = {}, empty_form(task).add_prefix
    for name, value in named.items():
        try:
            data.setlist(add_prefix(name), texts.of(value))
        except BadValue as error:
            faults[name] = str(error)
    form, known = submitted_form(task, data), list[str]()
    for name, field in form.fields.items():
        html_name = form.add_prefix(name)
        parts = {name + key.removeprefix(html_name): key for key in input_names(form, name) if key != html_name}
        known += [name, *parts]
        try:
            if are_lists and isinstance(field, forms.JSONField):  # Several texts are not one JSON array.
                fields.require_one(named.get(name))
            _give(form, name, parts, named, iso_only=iso_only)
        except BadValue as error:
            faults[name] = str(error)
    for name in named:
        if name not in known:
            faults[name] = f"There is no such parameter. {values.suggest(name, known)}"
    return form, faults


def _give(form: forms.BaseForm, name: str, parts: dict[str, str], named: dict[str, Any], *, iso_only: bool) -> None:
    """Arrange for one field to get its value. `parts` maps the name of each of its parts to the key in form.data."""
    field, value = form.fields[name], named.get(name)
    in_parts = any(part in named for part in parts)
    if not (in_parts or name in named):
        return
    if field.disabled:
        raise BadValue("The field is disabled, so it takes no value.")
    if in_parts and name in named:
        raise BadValue("Give it whole or in parts, but not both.")
    if in_parts and isinstance(field, forms.MultiValueField) and len(parts) == len(field.fields):
        value = [named.get(part) for part in parts]
        value = value if texts.of(value) else None
    elif in_parts:
        for part, key in parts.items():
            fields.require_one(named.get(part))
            # SelectDateWidget takes a missing part to mean no date at all, but reports an empty part as an error.
            form.data.setdefault(key, "")  # type: ignore[attr-defined]
        return
    elif isinstance(field, forms.MultiValueField) and isinstance(value, str) and parts:
        raise BadValue(f"Give it in parts, as {' and '.join(parts)}.")
    elif not (parts or fields.bypasses_widget(field, value)):
        if not isinstance(read := form[name].data, list) or len(read) < len(texts.of(value)):
            fields.require_one(value)
        return
    field.widget = _FixedValue(fields.prepare(field, value, iso_only=iso_only))


def _unwrapped(value: Any, is_list: bool) -> Any:
    if isinstance(value, Iterator):  # It is read more than once.
        return list(value)
    return value[0] if is_list and len(value) == 1 else value


def _row_fields(among: Iterable[forms.Field | None]) -> Iterator[Any]:
    for field in among:
        if isinstance(field, forms.ModelChoiceField) and field.queryset is not None:
            yield field
        elif isinstance(field, forms.MultiValueField | forms.ComboField):
            yield from _row_fields(field.fields)
