"""What all four admins share: nobody edits a row, and each page reads the database that state is written to."""

from collections.abc import Callable
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.db.models import QuerySet
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import URLPattern, reverse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display
from maintenance.store import database

BUSY = _("The database is busy, probably with a run of this task. Try again in a moment.")


def column(heading: Any, show: Callable[[Any], object]) -> Any:
    """A computed field for a list or a page. A row with nothing to show gets the admin's dash."""
    return admin.display(lambda self, row: show(row) or self.get_empty_value_display(), description=heading)


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]  # not subscriptable at run time
    actions: Any = None
    ordering = ("-pk",)
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER

    brief_error = column(_("error"), lambda row: format_html("<span>{}</span>", Truncator(row.error).chars(120)))
    traceback_text = column(_("traceback"), lambda row: row.traceback and display.code(row.traceback))

    class Media:
        css = {"all": ("maintenance/admin.css",)}  # noqa: RUF012

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def may(self, request: HttpRequest, codename: str) -> bool:
        return self.has_view_permission(request) and request.user.has_perm(f"maintenance.{codename}")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # Django looks a row up before it checks permissions, which would tell anyone which rows exist.
        if not self.has_view_permission(request):
            raise PermissionDenied
        return super().get_queryset(request).using(database.alias())

    def get_urls(self) -> list[URLPattern]:
        """Exempt from ATOMIC_REQUESTS: a request to a task must commit before a thread or worker looks for it."""
        patterns = [*self.own_urls(), *super().get_urls()]
        for pattern in patterns:
            for alias in connections:
                pattern.callback = transaction.non_atomic_requests(alias)(pattern.callback)
        return patterns

    def own_urls(self) -> list[URLPattern]:
        return []

    def url(self, page: str, *keys: object) -> str:
        return reverse(f"admin:{page}", args=[quote(str(key)) for key in keys], current_app=self.admin_site.name)

    def render(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        shared = {"opts": self.opts, "media": self.media, "has_view_permission": True}
        context = self.admin_site.each_context(request) | shared | context
        return TemplateResponse(request, f"admin/maintenance/{template}.html", context)

    def ask(self, request: HttpRequest, verb: object, warning: object, back: str, **context: Any) -> TemplateResponse:
        """A page that sends the same POST again, with `confirmed` added."""
        sent = [(key, value) for key, values in request.POST.lists() for value in values if "csrf" not in key]
        return self.render(request, "confirm", original=verb, warning=warning, back=back, sent=sent, **context)

    @admin.display(description=_("task"), ordering="task")
    def task_link(self, row: Any) -> str:
        if not row.task:
            return self.get_empty_value_display()
        return format_html('<a href="{}">{}</a>', self.url("maintenance_taskstate_change", row.task), row.task)
