"""List filters whose choices are known beforehand. Django's own would read the whole table to find them."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin import ListFilter, SimpleListFilter
from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone
from django.utils.dateparse import parse_date, parse_datetime
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display, subjects
from maintenance.declare import registry
from maintenance.models import Run, TaskState
from maintenance.rules.job_id import Kind
from maintenance.store import database, history, turns

SLICE = Q(status="partial", reason__in=("budget", "throttled"), items_failed=0)
_RECENT = 2000


def by_condition(parameter: str, heading: Any, conditions: dict[str, Q], **names: Any) -> type[SimpleListFilter]:
    """Offer each condition under the usual label of its value, unless `names` gives another."""

    class Filter(SimpleListFilter):
        title, parameter_name = heading, parameter

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            return [(value, names.get(value) or display.label(value)) for value in conditions]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            # An unknown value matches nothing, or "select all" would act on rows that nobody meant.
            return queryset.filter(conditions.get(value, Q(pk__in=[]))) if (value := self.value()) else queryset

    return Filter


def by_value(field: str, heading: Any, values: Iterable[str]) -> type[SimpleListFilter]:
    return by_condition(field, heading, {str(value): Q(**{field: str(value)}) for value in values})


def by_recent(field: str, heading: Any) -> type[SimpleListFilter]:
    """Offer the values that the latest runs have, and accept any other from the URL."""

    class Filter(SimpleListFilter):
        title, parameter_name = heading, field

        def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
            recent = history.runs().order_by("-pk").values_list(field, flat=True)[:_RECENT]
            return [(value, value) for value in sorted(filter(None, {*recent, self.value()}))]

        def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
            return queryset.filter(**{field: self.value()}) if self.value() else queryset

    return Filter


class ByTask(SimpleListFilter):
    """A task stands for its jobs too. A job is listed only once it is chosen, as from its own page."""

    title, parameter_name = _("task"), "task"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        stored = database.rows(TaskState).filter(kind=Kind.TASK.value).values_list("name", flat=True)
        jobs = subjects.of([self.value() or ""])
        names = sorted(filter(None, {*stored, *registry.tasks(), self.value()}))
        return [(name, jobs[name].title if name in jobs else name) for name in names]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.filter(of_task(name, queryset.model)) if (name := self.value()) else queryset


def of_task(name: str, model: Any) -> Q:
    """Pick the rows of a task and its jobs. A task with no jobs gets the simplest condition, which has an index."""
    if not turns.of(name).exists():
        return Q(task=name)
    return Q(task=name) | Q(parent=name) if model is Run else turns.with_jobs(name)


class Slices(SimpleListFilter):
    """Leaves out the runs that only did one part of a long piece of work, unless another filter asks for them."""

    title, parameter_name = _("runs that left the rest for later"), "slices"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        self.hides = not (self.value() or request.GET.get("status") or request.GET.get("trigger"))
        return [("shown", _("Shown"))]

    def choices(self, changelist: Any) -> Iterator[Any]:
        hidden, shown = super().choices(changelist)
        hide = changelist.get_query_string(remove=["slices", "status", "trigger"])
        yield {**hidden, "display": _("Hidden"), "selected": self.hides, "query_string": hide}
        yield {**shown, "selected": not self.hides}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        return queryset.exclude(SLICE) if self.hides else queryset


class ByTime(ListFilter):
    """Picks the runs that were under way at any moment of a period, which is given in the current time zone."""

    title, template = _("time"), "admin/maintenance/time_filter.html"

    def __init__(self, request: HttpRequest, params: Any, model: Any, model_admin: Any) -> None:
        super().__init__(request, params, model, model_admin)
        self.given = {name: params.pop(name, [""])[-1].strip() for name in self.expected_parameters()}
        self.zone, self.error = timezone.get_current_timezone_name(), ""

    def has_output(self) -> bool:
        return True

    def expected_parameters(self) -> list[Any]:
        return ["from", "to"]

    def choices(self, changelist: Any) -> Iterator[Any]:
        kept = [(name, value) for name, value in changelist.params.items() if name not in self.given]
        yield {"kept": kept, "query_string": changelist.get_query_string(dict.fromkeys(self.given))}

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        try:
            start = _moment(self.given["from"], last=False) if self.given["from"] else 0.0
            end = _moment(self.given["to"], last=True) if self.given["to"] else None
        except (ValidationError, ValueError, OverflowError):
            self.error = gettext("Give each time as 2026-03-31 02:00.")
        else:
            if end is None or start <= end:
                queryset = queryset if end is None else queryset.filter(started__lte=end)
                return queryset.filter(history.ended_since(start)) if start else queryset
            self.error = gettext("The end is before the start.")
        messages.error(request, self.error)
        return queryset.none()


def _moment(text: str, *, last: bool) -> float:
    """Read one end of a period. The period takes in all of a bare date, and both of the hours that autumn repeats."""
    day, zone = parse_date(text), timezone.get_current_timezone()
    at = datetime.combine(day, time.max if last else time.min) if day else parse_datetime(text)
    at = at or _TypedTime().clean(text)
    if at.tzinfo:
        return at.timestamp()
    first, second = (at.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    if first <= second:
        return second if last else first
    # The clocks went forward past this time, so it stands for the moment at which they did.
    seconds = range(int(second), int(first) + 1)
    return seconds[bisect_left(seconds, at, key=lambda each: datetime.fromtimestamp(each, zone).replace(tzinfo=None))]


class _TypedTime(forms.DateTimeField):
    """Reads a time as the viewer's language writes it. Django's own field refuses one that a clock change affects."""

    def to_python(self, value: Any) -> Any:
        return forms.fields.BaseTemporalField.to_python(self, value)
