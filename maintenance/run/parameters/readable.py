"""A form's values as people read them. They are stored with the job, so that a list of jobs need fetch no rows."""

import json
from collections.abc import Iterable, Mapping
from datetime import date, datetime, time
from itertools import islice
from typing import Any, cast

from django import forms
from django.db.models import Model
from django.forms.utils import pretty_name
from django.utils import timezone
from django.utils.choices import flatten_choices
from django.utils.translation import gettext as _

from maintenance.run.parameters import texts

_MOST_LISTED = 100


def labelled(form: forms.BaseForm) -> list[tuple[str, str]]:
    """Return the label and the text of each value of a valid form, in the form's order."""
    return [
        (str(getattr(form.fields.get(name), "label", "") or pretty_name(name)), _text(form.fields.get(name), value))
        for name, value in form.cleaned_data.items()
    ]


def _text(field: forms.Field | None, value: Any) -> str:
    if isinstance(value, dict) or (isinstance(field, forms.JSONField) and value is not None):
        try:
            return json.dumps(value, ensure_ascii=False, default=str)
        except TypeError:  # JSON has no such keys.
            return str(value)
    choices = {}
    if isinstance(field, forms.ChoiceField) and not isinstance(field, forms.ModelChoiceField):
        pairs: Iterable[tuple[Any, Any]] = flatten_choices(cast(Any, field.choices))
        choices = {str(key): str(label) for key, label in pairs if key != ""}
    many = list(value) if texts.is_many(value) else [value]
    listed = ", ".join(_one(field, each, choices) for each in islice(many, _MOST_LISTED))
    more = len(many) - _MOST_LISTED
    return _("%(values)s and %(n)d more") % {"values": listed, "n": more} if more > 0 else listed


def _one(field: forms.Field | None, value: Any, choices: Mapping[str, str]) -> str:
    if isinstance(value, Model):
        try:
            return str(field.label_from_instance(value) if isinstance(field, forms.ModelChoiceField) else value)
        except Exception:  # A row whose name cannot be worked out must not keep the job from starting.
            return str(value.pk)
    if str(value) in choices:
        return choices[str(value)]
    if isinstance(value, bool):
        return _("Yes") if value else _("No")
    if isinstance(value, datetime):
        return f"{value.replace(tzinfo=None)} {value.tzname()}" if timezone.is_aware(value) else str(value)
    return value.isoformat() if isinstance(value, date | time) else "" if value is None else str(value)
