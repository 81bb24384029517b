"""What a job works on: its subject from for_each."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from django.core.exceptions import FieldError, ValidationError
from django.db import router
from django.db.models import Model, QuerySet

from maintenance import compat
from maintenance.rules.options import Task
from maintenance.rules.state import State
from maintenance.run import clean_start
from maintenance.run.endings import RunFailed
from maintenance.store import primary, schemas

T = TypeVar("T")

LEFT = object()


def subjects(task: Task) -> dict[str, str]:
    """By key, what to store for each subject that for_each returns now."""
    return _ask(task, _stored_subjects)


def subject(task: Task, state: State) -> Any:
    """Return the job's subject as for_each gives it now, or LEFT if for_each no longer does."""
    key = json.loads(state.subject or stored_key(task.id.key))["key"]
    return _ask(task, lambda given: _find(given, key))


def _ask(task: Task, read: Callable[[Iterable[Any]], T]) -> T:
    """Call for_each, which must give the same answer whoever asks. QuerySets are lazy, so `read` is called here too."""

    def ask() -> T:
        with schemas.restored(start_in_public=True), primary.reads():
            given = task.for_each() if task.for_each else ()
            if isinstance(given, str | bytes) or not hasattr(given, "__iter__"):
                raise RunFailed(
                    f"for_each returned a {type(given).__name__}. Return a QuerySet, or a list of strings or integers."
                )
            # A QuerySet that for_each returns every time would otherwise answer from its cache.
            return read(given.all() if isinstance(given, QuerySet) else given)

    return clean_start.call(ask)


def _stored_subjects(given: Iterable[Any]) -> dict[str, str]:
    if isinstance(given, QuerySet) and compat.yields_models(given):
        table = _table(given.model, given.db)
        return {str(pk): json.dumps({"key": str(pk), **table}) for pk in given.values_list("pk", flat=True)}
    found: dict[str, str] = {}
    for each in given:
        if each is None or isinstance(each, dict) or _has_no_text(each):
            raise RunFailed(
                f"for_each gave a {type(each).__name__}, which has no key. Give instances, strings or integers."
            )
        details = {"value": each} if type(each) in (str, int) else {}
        if isinstance(each, Model):
            details = _table(each._meta.model, router.db_for_write(each._meta.model, instance=each))
        found.setdefault(key := key_of(each), json.dumps({"key": key, **details}))
    return found


def _table(model: type[Model], alias: str) -> dict[str, Any]:
    """Say where a subject's row is, so that the admin can show its name without calling for_each."""
    return {"model": model._meta.label, "database": alias}


def _has_no_text(value: Any) -> bool:
    return str(value) == object.__repr__(value)


def key_of(subject: Any) -> str:
    return str(subject.pk if isinstance(subject, Model) else subject)


def stored_key(key: str) -> str:
    return json.dumps({"key": key})


def _find(given: Iterable[Any], key: str) -> Any:
    """Ask a QuerySet for the one row where that is possible, since a task may have thousands of subjects."""
    if isinstance(given, QuerySet) and not (given.query.is_sliced or given.query.combinator):
        field = "pk" if compat.yields_models(given) else next(iter(given.query.values_select), None)
        narrowed = None
        if field and not given.query.distinct_fields:
            with suppress(ValueError, TypeError, ValidationError, NotImplementedError, FieldError):
                narrowed = given.filter(**{field: key})
        # A value's text may not select it in SQL, as with JSON. So only a primary key is taken to be gone at once.
        if narrowed is not None and ((found := _first(narrowed, key)) is not LEFT or field == "pk"):
            return found
    return _first(given, key)


def _first(given: Iterable[Any], key: str) -> Any:
    return next((each for each in given if key_of(each) == key), LEFT)
