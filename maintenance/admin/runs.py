"""The run history: a list to filter and search, with nothing to act on."""

from functools import cached_property
from typing import Any

from django.contrib import admin
from django.core.paginator import Paginator
from django.db.models import Q
from django.http import HttpRequest
from django.template.defaultfilters import floatformat
from django.utils.html import format_html
from django.utils.http import urlencode
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display, filters
from maintenance.admin.base import ReadOnlyAdmin, column
from maintenance.models import FailedItem, Run
from maintenance.rules import deletions, labels, words
from maintenance.rules.admission import Trigger
from maintenance.store import database, history


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """Stops counting at `cap`, so that a page costs the same however long the history is."""

    cap = 5000

    @cached_property
    def count(self) -> int:
        rows: Any = self.object_list
        return int(rows.order_by().values("pk")[: self.cap].count())


_BY_STATUS = {
    "failed": history.WENT_WRONG,
    "partial": Q(status="partial"),
    "skipped": Q(status="skipped"),
    "succeeded": Q(status="succeeded", items_failed=0),
}
# These fields of a run's page are left out when the column that each one shows is empty.
_ONLY_WITH = {
    "deleted_rows": "deletes",
    "kept_rows": "blocked",
    "failed_items": "items_failed",
    "counted": "counters",
    "error": "error",
    "traceback_text": "traceback",
    "output_text": "output",
    "release": "release",
    "code_version": "code",
}


def _started_by(run: Run) -> str:
    return _("%(user)s, in the admin") % {"user": run.started_by} if run.started_by else display.label(run.trigger)


def _explained(value: object, meaning: object) -> str:
    return format_html('{} <span class="mt-quiet">{}</span>', value, meaning)


class RunAdmin(ReadOnlyAdmin):
    paginator = CappedPaginator
    show_full_result_count = False
    change_list_template = "admin/maintenance/runs.html"
    sortable_by = ()  # No other order has an index.
    list_display = ("when", "task_and_user", "result", "took", "done", "host", "release", "brief_error")
    list_filter = (
        filters.ByTime,
        filters.by_condition("status", _("result"), _BY_STATUS, failed=_("Failed, or had failed items")),
        filters.by_value("trigger", _("what started it"), Trigger),
        filters.Slices,
        filters.by_recent("host", _("host")),
        filters.by_recent("release", _("release")),
        filters.ByTask,
    )
    search_fields = ("task", "error", "host", "release", "started_by")
    search_help_text = _("Searches the task, job, error, host, release and user. Runs with nothing to do are not kept.")
    fieldsets = (
        (None, {"fields": ("task_link", "result", "why_it_ended", "starter", "started_at", "ended_at", "took")}),
        (_("Deleted"), {"fields": ("deleted_rows", "kept_rows")}),
        (_("Outcome"), {"fields": ("done", "failed_items", "counted", "error", "traceback_text", "output_text")}),
        (_("Where it ran"), {"fields": ("host", "process_id", "process_started_at", "release", "code_version")}),
    )

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        empty = {field for field, source in _ONLY_WITH.items() if not getattr(obj, source)}
        kept = [(title, [each for each in part["fields"] if each not in empty]) for title, part in self.fieldsets]
        return [(title, {"fields": fields}) for title, fields in kept if fields]

    @admin.display(description=_("task"))
    def task_and_user(self, run: Run) -> str:
        if not run.started_by:
            return self.task_link(run)
        by = _("Started by %(user)s") % {"user": run.started_by}
        return format_html('{}<div class="mt-quiet">{}</div>', self.task_link(run), by)

    @admin.display(description=_("items that failed"))
    def failed_items(self, run: Any) -> str:
        count = floatformat(run.items_failed, "0g")
        if not (self.may(run.request, "view_faileditem") and database.rows(FailedItem).filter(task=run.task).exists()):
            return count
        link = f"{self.url('maintenance_faileditem_changelist')}?{urlencode({'task': run.task})}"
        return format_html('{} &nbsp;<a href="{}">{}</a>', count, link, _("See the items that are still failing"))

    when = column(_("started"), lambda run: display.moment(run.started))
    result = column(_("result"), display.outcome)
    why_it_ended = column(_("why it ended"), lambda run: capfirst(labels.reason(run.reason)))
    starter = column(_("started by"), _started_by)
    started_at = column(_("started"), lambda run: display.exact(run.started))
    ended_at = column(_("ended"), lambda run: display.exact(run.started + run.duration))
    took = column(_("duration"), lambda run: words.span(run.duration))
    deleted_rows = column(_("deleted rows"), lambda run: display.counts(deletions.largest_first(run.deletes)))
    kept_rows = column(
        _("protected rows"),
        lambda run: _explained(floatformat(run.blocked, "0g"), _("These were kept, because other rows need them.")),
    )
    done = column(_("items done"), lambda run: floatformat(run.processed, "0g"))
    counted = column(_("counts that it reported"), lambda run: display.counts(sorted(run.counters.items())))
    output_text = column(_("output"), lambda run: display.code(run.output))
    process_id = column(_("process ID"), lambda run: run.pid and str(run.pid))
    process_started_at = column(_("process started"), lambda run: display.exact(run.process_started))
    code_version = column(
        _("code version"),
        lambda run: _explained(run.code, _("A checksum of the task's source file. It changes when that file does.")),
    )
