"""What a job works on: its subject from for_each."""

import json
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet

from maintenance import compat
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import parameters
from maintenance.run.endings import RunFailed

LEFT = object()
params, InvalidParams = parameters.for_run, parameters.InvalidParams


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
