"""What is stored for a form's job, and how a run reads it.

The JSON has "params" (each cleaned value, encoded), "fields" (those that the form had), "key" (the job's whole key)
and "labelled" (the values as the admin shows them).
Release 0.2 stored the text that was typed as "params", with a "language" and a "zone", and had no "fields".
"""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import chain, count
from typing import Any

from django import forms
from django.db.models import Model, QuerySet
from django.utils import timezone, translation
from django.utils.datastructures import MultiValueDict

from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run.endings import RunFailed
from maintenance.run.parameters import binding, codec, readable, texts
from maintenance.run.parameters.errors import BadValue, InvalidParams, refusal
from maintenance.store import jobs, parameters, subjects

_LONGEST = 100_000  # characters of JSON


def job_for(task: Task, given: binding.Given) -> tuple[str, str]:
    """Validate the values. Return the key of their job, which is the same for equal values, and the JSON to store."""
    if not task.form:
        raise InvalidParams(f"{task.name} has no form, so it takes no parameters.")
    form = binding.valid_form(task, given)
    stored = _to_store(task, form)
    # Different values can be spelt alike, as 1 and "1" are. They must not take over each other's job.
    keys = chain([stored["key"]], (f"{stored['key']}&~{number}" for number in count(2)))
    stored["key"] = next(key for key in keys if not _has_other_values(task, key, form, stored["params"]))
    return stored["key"], json.dumps(stored)


def read(task: Task, state: State) -> dict[str, Any]:
    """Return the job's values, with chosen rows fetched again. This writes nothing."""
    return _read(task, state)[0]


def for_run(task: Task, state: State) -> dict[str, Any]:
    """Return the job's values. A job that release 0.2 stored is converted, so that it is not validated again."""
    found, converted = _read(task, state)
    if converted:
        parameters.replace(task.name, state.subject, json.dumps(converted))
    return found


def whole_key(task: Task, state: State) -> str:
    """Return the job's key as it was before it was shortened to fit in a name."""
    stored = json.loads(state.subject or "{}")
    if "fields" not in stored:
        with suppress(InvalidParams):
            form = _validate_typed_text(task, stored)
            stored["key"] = texts.job_key(form.fields, form.cleaned_data)
    key = str(stored.get("key", state.key))
    # Text that is validated again can give another key, as when clean() reads the clock.
    return key if subjects.job_id(state.task, key) == state.id else state.key


def _read(task: Task, state: State) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Return the values, and what to store if the job has just been converted."""
    stored, converted = json.loads(state.subject or "{}"), None
    try:
        fields = binding.empty_form(task).fields
        if "fields" in stored:
            _refuse_new_required_fields(task, fields, stored["fields"])
        else:
            form = _validate_typed_text(task, stored)
            try:
                stored = converted = _to_store(task, form)
            except InvalidParams:  # Release 0.2 accepted values that cannot be stored, and its jobs must still finish.
                return dict(form.cleaned_data), None
        found = _decoded(task, stored["params"])
        return {name: _with_annotations(fields.get(name), value) for name, value in found.items()}, converted
    except InvalidParams as error:
        advice = "To use other values, cancel this job and start a new one."
        raise RunFailed(f"The job's parameters are no longer valid, so it did nothing. {error} {advice}") from None


def _to_store(task: Task, form: forms.BaseForm) -> dict[str, Any]:
    def encode(name: str, value: Any) -> Any:
        return codec.encode(value, binding.row_databases(form.fields.get(name)))

    encoded = json.dumps(_for_each_value(task, form.cleaned_data, encode))
    if len(encoded) > _LONGEST:
        raise InvalidParams(f"The parameters of {task.name} are past the limit of {_LONGEST:,} characters.")
    params = json.loads(encoded)
    # Reading the values back now refuses, at the start, whatever a run could not read.
    key = texts.job_key(form.fields, _decoded(task, params))
    fields = sorted({*form.fields, *binding.empty_form(task).fields})
    return {"params": params, "fields": fields, "key": key, "labelled": readable.labelled(form)}


def _decoded(task: Task, params: Mapping[str, Any]) -> dict[str, Any]:
    return _for_each_value(task, params, lambda name, value: codec.decode(value))


def _for_each_value(task: Task, given: Mapping[str, Any], convert: Callable[[str, Any], Any]) -> dict[str, Any]:
    converted = {}
    for name, value in given.items():
        try:
            converted[name] = convert(name, value)
        except BadValue as error:
            raise refusal(task.task_name, [f"{name}: {error}"]) from None
    return converted


def _has_other_values(task: Task, key: str, form: forms.BaseForm, params: Mapping[str, Any]) -> bool:
    """Whether a job is stored under this key whose values differ from `params`."""
    state = next(iter(jobs.read_named([subjects.job_id(task.name, key).name]).values()), None)
    stored = json.loads(state.subject) if state and state.subject else {}
    if "fields" not in stored or json.dumps(stored["params"]) == json.dumps(params):
        return False
    try:
        return not texts.are_equal(form.fields, _decoded(task, stored["params"]), _decoded(task, params))
    except InvalidParams:  # That job can no longer run, so starting it again repairs it.
        return False


def _with_annotations(field: forms.Field | None, value: Any) -> Any:
    """Fetch chosen rows through their field's QuerySet if that has annotations, and still has all of the rows."""
    offered = field.queryset if isinstance(field, forms.ModelChoiceField) else None
    if offered is None or not offered.query.annotations or not isinstance(value, Model | QuerySet):
        return value
    chosen = {value} if isinstance(value, Model) else set(value.all())
    if any(type(row) is not offered.model or row._state.db != offered.db for row in chosen):
        return value
    rows = offered.filter(pk__in=[row.pk for row in chosen])
    if set(rows) != chosen:
        return value
    return rows[0] if isinstance(value, Model) else rows.all()


def _refuse_new_required_fields(task: Task, fields: Mapping[str, forms.Field], known: list[str]) -> None:
    if added := [name for name, field in fields.items() if field.required and name not in known]:
        why = "The form has gained this required field since the job was started."
        raise refusal(task.task_name, [f"{name}: {why}" for name in added])


def _validate_typed_text(task: Task, stored: Mapping[str, Any]) -> forms.BaseForm:
    """Validate a job that release 0.2 stored, in the language and time zone in which it was typed."""
    data, zone = stored.get("params", {}), stored.get("zone")
    zone = timezone.get_fixed_timezone(zone) if isinstance(zone, int) else zone
    with translation.override(stored.get("language")), timezone.override(zone):
        form = binding.submitted_form(task, MultiValueDict(data))
        read_by_form: set[str] = set()
        for name, field in form.fields.items():
            inputs = set(binding.input_names(form, name))
            read_by_form |= inputs
            # Release 0.2 kept only these inputs, and silently dropped others, such as those of SelectDateWidget.
            kept = {name + part for part in getattr(field.widget, "widgets_names", [""])}
            if inputs - kept and not inputs & data.keys():
                why = "Release 0.2 did not store this kind of field, so a value that was entered may have been lost."
                raise refusal(task.task_name, [f"{name}: {why}"])
        if unread := sorted(data.keys() - read_by_form):
            raise refusal(task.task_name, [f"{name}: The form no longer has this field." for name in unread])
        return binding.valid_form(task, form)
