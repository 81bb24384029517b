"""The run history: a list to filter and search, with nothing to act on."""

from functools import cached_property
from typing import Any

from django.core.paginator import Paginator
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display, filters
from maintenance.admin.base import ReadOnlyAdmin, column
from maintenance.rules import deletions, words
from maintenance.rules.admission import Trigger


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
    list_display = ("when", "task_link", "result", "took", "processed", "host", "release", "brief_error")
    list_filter = (
        filters.ByTime,
        filters.by_value("status", _("status"), ["failed", "partial", "skipped", "succeeded"]),
        filters.by_value("trigger", _("trigger"), Trigger),
        filters.Slices,
        filters.by_recent("host", _("host")),
        filters.by_recent("release", _("release")),
        filters.ByTask,
    )
    search_fields = ("task", "error", "host", "release")
    search_help_text = _("Searches the task, error, host and release. Idle runs are counted, but not stored.")
    fieldsets = (
        (None, {"fields": ("task_link", "result", "reason", "started_at", "took", "triggered_by")}),
        (_("Outcome"), {"fields": ("processed", "items_failed", "counters", "error", "traceback_text", "output_text")}),
        (_("Where it ran"), {"fields": ("host", "pid", "process_started_at", "release", "code")}),
    )

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        first, *others = self.fieldsets
        deleted = [(_("Deleted"), {"fields": ("deleted_rows", "blocked")})] if obj.deletes or obj.blocked else []
        return [first, *deleted, *others]

    deleted_rows = column(_("deleted rows"), lambda run: display.counts(deletions.largest_first(run.deletes)))
    when = column(_("started"), lambda run: display.moment(run.started))
    started_at = column(_("started"), lambda run: display.exact(run.started))
    process_started_at = column(_("process started"), lambda run: display.exact(run.process_started))
    result = column(_("status"), lambda run: display.badge(run.status))
    triggered_by = column(_("trigger"), lambda run: display.label(run.trigger))
    took = column(_("duration"), lambda run: words.span(run.duration))
    output_text = column(_("output"), lambda run: run.output and display.code(run.output))
