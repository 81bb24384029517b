"""List filters whose choices are known beforehand. Django's own would read the whole table to find them."""

from collections.abc import Iterable
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display
from maintenance.declare import registry
from maintenance.models import TaskState
from maintenance.store import database


def by_condition(parameter: str, heading: Any, conditions: dict[str, Q]) -> type[SimpleListFilter]:
    class Filter(SimpleListFilter):
        title, parameter_name = heading, parameter

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(value, display.label(value)) for value in conditions]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            # An unknown value matches nothing, or "select all" would act on rows that nobody meant.
            return queryset.filter(conditions.get(value, Q(pk__in=[]))) if (value := self.value()) else queryset

    return Filter


def by_value(field: str, heading: Any, values: Iterable[str]) -> type[SimpleListFilter]:
    return by_condition(field, heading, {str(value): Q(**{field: str(value)}) for value in values})


class ByTask(SimpleListFilter):
    title, parameter_name = _("task"), "task"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        stored = TaskState.objects.using(database.alias()).values_list("name", flat=True)
        return [(name, name) for name in sorted({*stored, *registry.tasks()})]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(task=self.value()) if self.value() else queryset
