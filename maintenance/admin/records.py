"""Runs and alerts: lists to filter and search, with nothing to act on."""

from functools import cached_property
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display, filters
from maintenance.admin.base import ReadOnlyAdmin
from maintenance.models import Alert, Run
from maintenance.rules import words
from maintenance.rules.admission import Trigger
from maintenance.rules.health import Health

_PROBLEMS = [each for each in Health if each not in (Health.PAUSED, Health.NEW, Health.OK)]
_KINDS = [*_PROBLEMS, "redis_down", "cluster_down", "misconfigured", "unverified", "recovered", "changed", "notice"]


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """Stops counting at `cap`, so that a page costs the same however long the history is."""

    cap = 5000

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[: self.cap].count())


class RunAdmin(ReadOnlyAdmin):
    paginator = CappedPaginator
    show_full_result_count = False
    change_list_template = "admin/maintenance/runs.html"
    sortable_by = ()  # no other order has an index
    list_display = ("when", "task_link", "result", "took", "processed", "brief_error")
    list_filter = (
        filters.by_value("status", _("status"), ["failed", "partial", "succeeded"]),
        filters.by_value("trigger", _("trigger"), Trigger),
        filters.ByTask,
    )
    search_fields = ("task", "error", "host", "release")
    search_help_text = _("Searches the task, error, host and release. Idle runs are counted, but not stored.")
    fieldsets = (
        (None, {"fields": ("task_link", "result", "reason", "started_at", "took", "triggered_by")}),
        (_("Outcome"), {"fields": ("processed", "items_failed", "counters", "error", "traceback_text", "output_text")}),
        (_("Where it ran"), {"fields": ("host", "pid", "process_started_at", "release", "code")}),
    )

    @admin.display(description=_("started"))
    def when(self, run: Run) -> str:
        return display.relative(run.started)

    @admin.display(description=_("started"))
    def started_at(self, run: Run) -> str:
        return display.exact(run.started)

    @admin.display(description=_("process started"))
    def process_started_at(self, run: Run) -> str:
        return display.exact(run.process_started) if run.process_started else self.get_empty_value_display()

    @admin.display(description=_("status"))
    def result(self, run: Run) -> str:
        return display.badge(run.status)

    @admin.display(description=_("trigger"))
    def triggered_by(self, run: Run) -> str:
        return display.label(run.trigger)

    @admin.display(description=_("duration"))
    def took(self, run: Run) -> str:
        return words.span(run.duration)

    @admin.display(description=_("output"))
    def output_text(self, run: Run) -> str:
        return display.code(run.output) if run.output else self.get_empty_value_display()


class AlertAdmin(ReadOnlyAdmin):
    list_display = ("when", "task_link", "kind_badge", "message", "delivery")
    list_filter = (
        filters.by_value("kind", _("kind"), _KINDS),
        filters.by_condition("delivery", _("delivery"), {"waiting": Q(delivered=None), "sent": ~Q(delivered=None)}),
        filters.ByTask,
    )
    search_fields = ("task", "text")
    sortable_by = ()
    fields = ("task_link", "kind_badge", "message", "raised_at", "delivery", "sent_to")

    @admin.display(description=_("raised"))
    def when(self, alert: Alert) -> str:
        return display.relative(alert.raised)

    @admin.display(description=_("raised"))
    def raised_at(self, alert: Alert) -> str:
        return display.exact(alert.raised)

    @admin.display(description=_("kind"))
    def kind_badge(self, alert: Alert) -> str:
        return display.badge(alert.kind)

    @admin.display(description=_("text"))
    def message(self, alert: Alert) -> str:
        return display.prose(alert.text)

    @admin.display(description=_("delivered"))
    def delivery(self, alert: Alert) -> str:
        return display.relative(alert.delivered) if alert.delivered else display.badge("waiting")
