"""What all four admins share: nobody edits a row, and each page reads the database that state is written to."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, ClassVar, cast

from django.contrib import admin, messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.utils import quote
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.template.response import TemplateResponse
from django.urls import NoReverseMatch, URLPattern, path, reverse
from django.utils import translation
from django.utils.encoding import escape_uri_path
from django.utils.html import format_html
from django.utils.text import Truncator, capfirst
from django.utils.translation import gettext_lazy as _

from maintenance.admin import display, subjects
from maintenance.models import TaskState
from maintenance.rules import words
from maintenance.store import copies, database

BUSY = _("The database is busy, probably with a run of this task. Try again in a moment.")
NOT_DONE = _("Nothing was done. If you had to sign in again, repeat the action.")
ADOPT_PERMISSION = "pause_task"  # To adopt a copy is to resume all of its tasks.
_EXPIRED = "_not_done"


def column(heading: Any, show: Callable[[Any], object]) -> Any:
    """Return a computed field for a list or a page. A row with nothing to show gets the admin's dash."""
    return admin.display(lambda self, row: show(row) or self.get_empty_value_display(), description=heading)


class PreparedList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        cast(ReadOnlyAdmin, self.model_admin).prepare(request, list(self.result_list))


class ReadOnlyAdmin(admin.ModelAdmin):  # type: ignore[type-arg]  # not subscriptable at run time
    actions: Any = None
    ordering: ClassVar[tuple[str, ...]] = ("-pk",)
    list_per_page = 50
    show_facets = admin.ShowFacets.NEVER

    brief_error = column(_("error"), lambda row: format_html("<span>{}</span>", Truncator(row.error).chars(120)))
    traceback_text = column(_("traceback"), lambda row: row.traceback and display.code(row.traceback))

    class Media:
        css = {"all": ("maintenance/admin.css",)}  # noqa: RUF012

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_add_permission = has_delete_permission = has_change_permission

    def may(self, request: HttpRequest, *codenames: str) -> bool:
        return self.has_view_permission(request) and request.user.has_perms(f"maintenance.{each}" for each in codenames)

    def require(self, request: HttpRequest, *codenames: str) -> None:
        if not self.may(request, *codenames):
            raise PermissionDenied

    def prepare(self, request: HttpRequest, rows: Sequence[Any]) -> None:
        """Give rows what their columns need. Django tells a column nothing of who is looking."""
        jobs = subjects.of(row.task for row in rows)
        for row in rows:
            row.request, row.task_title = request, jobs[row.task].title if row.task in jobs else row.task

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> Any:
        """Also find a job by the name that the list shows for it, such as its tenant's."""
        found, may_have_duplicates = super().get_search_results(request, queryset, search_term)
        if search_term.strip() and (jobs := subjects.matching(search_term.strip())):
            found |= queryset.filter(self.of_jobs(jobs))
        return found, may_have_duplicates

    def of_jobs(self, names: Collection[str]) -> Q:
        return Q(task__in=names)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        title = capfirst(self.opts.verbose_name_plural)
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> Any:
        return PreparedList

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        if row := super().get_object(request, object_id, from_field):
            self.prepare(request, [row])
        return row

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        # Django looks a row up before it checks permissions, which would tell anyone which rows exist.
        self.require(request)
        return super().get_queryset(request).using(database.alias())

    def get_urls(self) -> list[URLPattern]:
        """The pages are exempt from ATOMIC_REQUESTS, because a request to run must commit before a worker looks."""
        patterns = [*self.own_urls(), *super().get_urls()]
        for pattern in patterns:
            pattern.callback = self._telling_of_sign_in(self._with_copy_banner(pattern.callback))
            for alias in connections:
                pattern.callback = transaction.non_atomic_requests(alias)(pattern.callback)
        return patterns

    def own_urls(self) -> list[URLPattern]:
        return []

    def route(self, tail: str, view: Callable[..., HttpResponse]) -> URLPattern:
        name = f"maintenance_{self.opts.model_name}_{tail.partition('/')[0]}"
        return path(f"<str:object_id>/{tail}/", self.admin_site.admin_view(view), name=name)

    def _with_copy_banner(self, view: Callable[..., Any]) -> Callable[..., Any]:
        """The banner's template extends the page's own, so that Django's stock pages get the banner too."""

        @wraps(view)
        def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            response = view(request, *args, **kwargs)
            if isinstance(response, TemplateResponse) and (copy := copies.current()):
                response.context_data = (response.context_data or {}) | {
                    "page_under_banner": response.resolve_template(response.template_name),
                    "why_copy": display.prose(words.why_copy(copy.differences)),
                    "may_adopt": self.may(request, "view_taskstate", ADOPT_PERMISSION),
                }
                response.template_name = "admin/maintenance/copy_banner.html"
            return response

        return wrapper

    def _telling_of_sign_in(self, view: Callable[..., Any]) -> Callable[..., Any]:
        """Signing in turns an action's POST into a GET, and a list would then look as if the action were done."""

        @wraps(view)
        def wrapper(request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
            query, signed_in = request.GET.copy(), self.admin_site.has_permission(request)
            if signed_in and _EXPIRED in query:
                del query[_EXPIRED]
                page = f"{escape_uri_path(request.path)}?{query.urlencode()}".rstrip("?")
                return self.tell(request, messages.WARNING, "" if "verb" in kwargs else NOT_DONE, page)
            if request.method == "POST" and not signed_in:
                query[_EXPIRED] = "1"
                request.META["QUERY_STRING"] = query.urlencode()  # from which Django makes the address to return to
            return view(request, *args, **kwargs)

        return wrapper

    def tell(self, request: HttpRequest, level: int, message: object, then: str) -> HttpResponseRedirect:
        # The admin capitalises a message, which would misspell a name at its start.
        quoted = re.sub(r"^[a-z]\S*[._/]\S*", r"“\g<0>”", str(message))
        self.message_user(request, display.prose(quoted), level)
        return HttpResponseRedirect(then)

    def log(self, request: HttpRequest, names: Iterable[str], action: object, flag: int = CHANGE) -> None:
        with translation.override(None):  # the log is read by people of any language
            tasks: Any = [TaskState(name=name) for name in names]
            LogEntry.objects.log_actions(cast(int, request.user.pk), tasks, flag, str(action))

    def back(self, request: HttpRequest) -> str:
        """A list's action that was sent from another page leads on to a task's page."""
        if (task := request.POST.get("then_task")) and self.may(request, "view_taskstate"):
            with suppress(NoReverseMatch):
                query = QueryDict(request.POST.get("then_query", "")).urlencode()
                return f"{self.url('maintenance_taskstate_change', task)}?{query}".rstrip("?")
        return request.get_full_path()

    def url(self, page: str, *keys: object) -> str:
        return reverse(f"admin:{page}", args=[quote(str(key)) for key in keys], current_app=self.admin_site.name)

    def render(self, request: HttpRequest, template: str, **context: Any) -> TemplateResponse:
        shared = {"opts": self.opts, "media": self.media, "has_view_permission": True}
        context = self.admin_site.each_context(request) | shared | context
        request.current_app = self.admin_site.name
        return TemplateResponse(request, f"admin/maintenance/{template}.html", context)

    def ask(
        self, request: HttpRequest, verb: object, warning: object, back: str, button: str = "confirmed", **context: Any
    ) -> TemplateResponse:
        """Return a page that asks, and then sends the same POST again with one more field, named after `button`."""
        own = {"csrfmiddlewaretoken", button, *context.keys() & {"shown"}}
        sent = [(key, value) for key, values in request.POST.lists() for value in values if key not in own]
        return self.render(
            request, "confirm", original=verb, warning=warning, back=back, sent=sent, button=button, **context
        )

    @admin.display(description=_("task"), ordering="task")
    def task_link(self, row: Any) -> str:
        if not (row.task and self.may(row.request, "view_taskstate")):
            return row.task_title or self.get_empty_value_display()
        return format_html('<a href="{}">{}</a>', self.url("maintenance_taskstate_change", row.task), row.task_title)
