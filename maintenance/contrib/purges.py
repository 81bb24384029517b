"""Ready-made purges."""

from datetime import timedelta
from importlib import import_module
from typing import Any, Unpack

from django.apps import apps
from django.conf import settings
from django.core.exceptions import FieldError, ImproperlyConfigured
from django.db.models import DateField, DateTimeField, Model, Q, QuerySet
from django.utils import timezone

from maintenance.contrib.defaults import with_defaults
from maintenance.declare.batch import Purge
from maintenance.declare.decorator import TaskOptions, task
from maintenance.rules import values, words
from maintenance.store import clock

_HOURLY = 3600


def clear_sessions(**options: Unpack[TaskOptions]) -> None:
    """Declare `sessions.clear_expired`, which does what `clearsessions` does, a page at a time."""

    def store() -> Any:
        return import_module(settings.SESSION_ENGINE).SessionStore

    class ClearExpired(Purge):
        """Deletes expired sessions."""

        order_by = "expire_date"
        page_size = 20_000

        def items(self) -> QuerySet[Any]:
            rows: QuerySet[Any] = (
                store().get_model_class()._default_manager.filter(expire_date__lt=clock.to_datetime(clock.now()))
            )
            return rows.only("expire_date")

    def clear_expired() -> None:
        """Has the session engine drop its expired sessions."""
        store().clear_expired()

    body = ClearExpired if hasattr(store(), "get_model_class") else clear_expired
    task(**with_defaults(options, "sessions.clear_expired", _HOURLY))(body)


def delete_older_than(
    model: type[Model] | str,
    field: str,
    age: timedelta,
    *,
    where: Q | None = None,
    **options: Unpack[TaskOptions],
) -> None:
    """Declare `<app>.delete_old_<model>`, which deletes the rows whose date in `field` is older than `age`."""
    call = f"delete_older_than({getattr(model, '__name__', model)!r}, {field!r}, {age!r})"
    try:
        chosen: Any = apps.get_model(model) if isinstance(model, str) else model
        meta = chosen._meta
    except (LookupError, ValueError, AttributeError):
        advice = values.suggest(model, [each._meta.label for each in apps.get_models()])
        raise ImproperlyConfigured(f"{call}: pass a model or its 'app.Model' label. {advice}") from None
    dates = {each.name: each for each in meta.concrete_fields if isinstance(each, DateField)}
    if field not in dates:
        advice = values.suggest(field, dates) if dates else "It has none."
        raise ImproperlyConfigured(f"{call}: {field!r} is not a date or datetime field of {meta.label}. {advice}")
    if not isinstance(age, timedelta) or age < timedelta():
        # Read as seconds, a number that was meant as days would delete nearly everything.
        raise ImproperlyConfigured(
            f"{call}: the age must be a timedelta, such as timedelta(days=30), and not negative."
        )
    seconds = age.total_seconds()
    try:
        chosen._base_manager.filter(where or Q())
    except (FieldError, TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"{call}: where must be a Q object that fits {meta.label}. {error}") from None

    class DeleteOld(Purge):
        def items(self) -> QuerySet[Any]:
            cutoff = clock.to_datetime(clock.now() - seconds)
            local = timezone.localtime(cutoff) if settings.USE_TZ else cutoff
            edge = cutoff if isinstance(dates[field], DateTimeField) else local.date()
            rows: QuerySet[Any] = chosen._default_manager.filter(where or Q(), **{f"{field}__lt": edge})
            return rows.order_by("pk")

    DeleteOld.__doc__ = f"Deletes rows of {meta.label} whose {field} is more than {words.span(seconds)} ago."
    task(**with_defaults(options, f"{meta.app_label}.delete_old_{meta.model_name}", _HOURLY))(DeleteOld)
