"""Ready-made purges."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any, Unpack

from django.apps import apps
from django.conf import settings
from django.core.exceptions import FieldError, ImproperlyConfigured
from django.db.models import (
    CharField,
    DateField,
    DateTimeField,
    F,
    JSONField,
    Lookup,
    Manager,
    Model,
    Q,
    QuerySet,
    Subquery,
    TextField,
)
from django.db.models.functions import MD5
from django.db.models.sql import Query
from django.utils import timezone
from django.utils.tree import Node

from maintenance import compat
from maintenance.batch.sources import rankings
from maintenance.contrib import conditions, places
from maintenance.contrib.defaults import PurgeOptions, declare, declare_purge, task_options
from maintenance.declare.refusals import Refusal, hidden_rows
from maintenance.rules import values
from maintenance.run.context import RunContext
from maintenance.store import clock

_Rows = type[Model] | str | QuerySet[Any]


def clear_sessions(**options: Unpack[PurgeOptions]) -> None:
    """Declare `sessions.clear_expired`, which does what `clearsessions` does, a page at a time."""

    def store() -> Any:
        return import_module(settings.SESSION_ENGINE).SessionStore

    class ClearExpired(places.SubjectPurge):
        order_by = "expire_date"
        page_size = 20_000
        confirm_over = None  # An expired session is of no use to anyone, however many there are.

        def items(self) -> QuerySet[Any]:
            sessions: Manager[Any] = store().get_model_class()._default_manager
            expired = sessions.filter(expire_date__lt=clock.to_datetime(clock.now()))
            return self.place.rows(expired).only("expire_date")

    def clear_expired(run: RunContext) -> None:
        """Has the session engine drop its expired sessions."""
        with places.entered(run.subject) as place:
            if place.is_database:
                raise places.refusal(run.subject, f"{settings.SESSION_ENGINE} keeps no sessions in a database.")
            store().clear_expired()

    if hasattr(store(), "get_model_class"):
        declare_purge(ClearExpired, "sessions.clear_expired", "Deletes expired sessions.", options)
    else:
        declare(clear_expired, "sessions.clear_expired", task_options(options))


def delete_older_than(
    model: _Rows, field: str, age: timedelta | str, *, where: Q | None = None, **options: Unpack[PurgeOptions]
) -> None:
    """Declare `<app>.delete_old_<model>`, which deletes the rows whose date in `field` is older than `age`."""
    call = f"delete_older_than({_shown(model)}, {field!r}, {age!r})"
    meta, matching, scope = _source(call, model, where)
    dates = {each.name: each for each in meta.concrete_fields if isinstance(each, DateField)}
    if field not in dates:
        advice = values.suggest(field, dates) if dates else "It has none."
        raise ImproperlyConfigured(f"{call}: {field!r} is not a date or datetime field of {meta.label}. {advice}")
    try:
        seconds = values.age(age)
    except ValueError as error:
        raise ImproperlyConfigured(f"{call}: the age {error}.") from None

    class DeleteOld(places.SubjectPurge):
        implied_manager = _implied_manager(model, meta)
        refusal = _frozen_time(model, meta, where)

        def items(self) -> QuerySet[Any]:
            cutoff = clock.to_datetime(clock.now() - seconds)
            local = timezone.localtime(cutoff) if settings.USE_TZ else cutoff
            edge = cutoff if isinstance(dates[field], DateTimeField) else local.date()
            return self.place.rows(matching()).filter(**{f"{field}__lt": edge}).order_by("pk")

    rule = f"Deletes rows of {meta.label} whose {field} is more than {conditions.exact_span(seconds)} ago."
    rule += f" It only deletes {scope}." if scope else ""
    declare_purge(DeleteOld, f"{meta.app_label}.delete_old_{meta.model_name}", rule, options, "where")


def keep_newest(
    model: _Rows,
    field: str,
    count: int | str,
    *,
    per: str | Sequence[str] | None = None,
    where: Q | None = None,
    **options: Unpack[PurgeOptions],
) -> None:
    """Declare `<app>.keep_newest_<model>`, which deletes all but the `count` rows that are highest in `field`.

    The higher primary key wins a tie. A row whose `field` is NULL has no known age: it is kept, and not counted.
    With `per`, it keeps that many for each value of those fields. NULL is a value like any other.
    """
    call = f"keep_newest({_shown(model)}, {field!r}, {count!r})"
    meta, matching, scope = _source(call, model, where)
    key = [each.attname for each in meta.pk_fields]
    known = {each.name: [each.attname] for each in meta.concrete_fields if not each.is_relation} | {"pk": key}
    if not isinstance(field, str) or field not in known:
        advice = values.suggest(field, known)
        raise ImproperlyConfigured(f"{call}: {field!r} is not a plain field of {meta.label}. {advice}")
    try:
        kept = values.positive_count(count)
    except ValueError as error:
        raise ImproperlyConfigured(f"{call}: the count {error}.") from None
    columns = list(dict.fromkeys(known[field] + key))

    grouped_by = _groups(call, meta, per)
    if field in grouped_by:
        raise ImproperlyConfigured(f"{call}: per has {field!r}, so no row of a group would be newer. Remove it.")

    class KeepNewest(places.SubjectPurge):
        implied_manager = _implied_manager(model, meta)
        refusal = _frozen_time(model, meta, where)

        def candidates(self) -> QuerySet[Any]:
            return self.place.rows(matching()).filter(**{f"{columns[0]}__isnull": False})

    class InTable(KeepNewest):
        def items(self) -> QuerySet[Any]:
            rows = self.candidates()
            last_kept = rankings.each_once(rows).order_by(*(f"-{column}" for column in columns))[kept - 1 : kept]
            # Subqueries, so that each statement finds the edge anew, whatever visitors have deleted since the last.
            # With too few rows the edge is NULL, and nothing matches.
            older = Q()
            for column in reversed(columns):
                edge = Subquery(last_kept.values(column))
                below = Q(**{f"{column}__lt": edge})
                older = below | (Q(**{column: edge}) & older) if older else below
            return rows.filter(older).order_by("pk")

    class InGroups(KeepNewest, rankings.GroupPurge):
        ranking = rankings.Ranking([*grouped_by.values()], [F(column).desc() for column in columns], kept)

    spared = "the newest row" if kept == 1 else f"the {kept:,} newest rows"
    for_each = f" for each {' and '.join(grouped_by).replace('__', '.')}" if grouped_by else ""
    rule = f"Deletes all but {spared} of {meta.label}{for_each}, by {field}."
    rule += f" It only counts and deletes {scope}." if scope else ""
    name = f"{meta.app_label}.keep_newest_{meta.model_name}"
    declare_purge(InGroups if grouped_by else InTable, name, rule, options, "where", "per")


def _groups(call: str, meta: Any, per: Any) -> dict[str, Any]:
    """Return the expression to group by for each name in `per`."""
    if per is None:
        return {}
    names = per.split(",") if isinstance(per, str) else per
    if not (isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)):
        raise ImproperlyConfigured(f"{call}: per must be the name of a field, or a list of such names.")
    return {name: _group(call, meta, name) for name in map(str.strip, names)}


def _group(call: str, meta: Any, path: str) -> Any:
    """A path such as "page__site" may follow foreign keys."""
    found: Any = None
    for name in path.split("__"):
        if found and not found.is_relation:
            raise ImproperlyConfigured(f"{call}: in per={path!r}, {found.name!r} is not a foreign key.")
        meta = found.related_model._meta if found else meta
        known = {spelling: each for each in meta.concrete_fields for spelling in (each.name, each.attname)}
        if (found := known.get(name)) is None or isinstance(found, JSONField):
            advice = values.suggest(name, {each.name for each in known.values() if not isinstance(each, JSONField)})
            raise ImproperlyConfigured(f"{call}: per must name plain fields or foreign keys of {meta.label}. {advice}")
    # MySQL sorts long text by its start, and would take two groups for one.
    is_long_text = isinstance(found, TextField) or (isinstance(found, CharField) and (found.max_length or 0) > 255)
    return MD5(path) if is_long_text else F(path)


def _implied_manager(model: _Rows, meta: Any) -> Any:
    """Return the model's default manager, or None if the caller chose a manager or a QuerySet."""
    return None if isinstance(model, QuerySet | Manager) else meta.default_manager


def _frozen_time(model: _Rows, meta: Any, where: Q | None) -> Refusal | None:
    """Refuse a filter on timezone.now(), which would keep the time at which the process started."""
    if not _has_clock_reading([model, where]):
        return None
    return Refusal(
        "maintenance.E018",
        f"Its filter on {meta.label} holds a time that was read from the clock at start-up, and would never move on.",
        "Use django.db.models.functions.Now() in place of timezone.now(). If the filter comes from a manager, pass "
        "the manager without .all(). If the time is meant to be fixed, write it without microseconds.",
    )


def _has_clock_reading(value: Any) -> bool:
    """Search a filter for a datetime with microseconds, which people do not write by hand, except as time.max."""
    if isinstance(value, datetime):
        return value.microsecond not in (0, 999_999)
    if isinstance(value, list | tuple):
        return any(map(_has_clock_reading, value))
    parts = {QuerySet: "query", Query: "where", Node: "children", Lookup: "rhs"}
    return any(_has_clock_reading(getattr(value, part)) for kind, part in parts.items() if isinstance(value, kind))


def _shown(model: Any) -> str:
    if isinstance(model, QuerySet | Manager):  # repr() would run the query
        return f"<QuerySet of {model.model.__name__}>"
    return repr(getattr(model, "__name__", model))


def _source(call: str, model: Any, where: Q | None) -> tuple[Any, Callable[[], QuerySet[Any]], str]:
    """The model's options, a function that gives the rows which the task may delete, and those rows in words."""
    given = model if isinstance(model, QuerySet | Manager) else None
    try:
        chosen: Any = apps.get_model(model) if isinstance(model, str) else model if given is None else given.model
        meta = chosen._meta
    except (LookupError, ValueError, AttributeError):
        advice = values.suggest(model, [each._meta.label for each in apps.get_models()])
        raise ImproperlyConfigured(f"{call}: pass a model, its 'app.Model' label or a QuerySet. {advice}") from None
    manager = f" that the manager {given.name!r} gives" if isinstance(given, Manager) else ""
    try:
        sample: Any = chosen._base_manager.all() if given is None else given.all()
    except Exception:  # A manager that needs a tenant works only during a run.
        sample = QuerySet(chosen)
    query = sample.query
    if query.is_sliced or query.combinator or not query.standard_ordering or not compat.yields_models(sample):
        raise ImproperlyConfigured(f"{call}: pass a QuerySet with no slice, union(), reverse() or values().")
    try:
        filtered = sample.filter(where or Q())
    except (FieldError, TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"{call}: where must be a Q object that fits {meta.label}. {error}") from None

    def matching() -> QuerySet[Any]:
        # A manager's filter can depend on the tenant or the time, so the system check alone is not enough.
        if refusal := hidden_rows(_implied_manager(model, meta)):
            raise ImproperlyConfigured(f"Nothing was deleted. {refusal}")
        rows: QuerySet[Any] = (chosen._default_manager if given is None else given).filter(where or Q())
        return rows

    condition, alias = conditions.describe(filtered.query), compat.chosen_alias(sample)
    scope = manager + (f" in the database {alias!r}" if alias else "") + (f" where {condition}" if condition else "")
    return meta, matching, scope and f"rows{scope}"
