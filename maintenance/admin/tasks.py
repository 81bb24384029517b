"""The task list, and the page and action log of a task or a job."""

import json
from collections.abc import Collection, Sequence
from typing import Any

from django.contrib.admin.utils import unquote
from django.contrib.admin.views.main import PAGE_VAR, SEARCH_VAR
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.decorators import method_decorator
from django.utils.translation import gettext as _
from django.views.decorators.csrf import csrf_protect

from maintenance import operations
from maintenance.admin import charts, context, display, listing, log, past, previews, subjects
from maintenance.admin.actions import ACTIONS
from maintenance.admin.bulk import BulkViews
from maintenance.admin.copies import AdoptViews
from maintenance.declare import registry
from maintenance.models import TaskState
from maintenance.rules import commands
from maintenance.rules.health import Health
from maintenance.rules.job_id import JobId
from maintenance.rules.state import State, Tallies
from maintenance.watch.job_reports import JobsReport
from maintenance.watch.task_report import TaskReport

_JOBS_PER_PAGE = 25
_MOST_JOBS_CHARTED = 200  # A task's charts decode the tallies of each of its jobs.


class TaskAdmin(AdoptViews, BulkViews):
    list_filter = (listing.ByHealth, listing.ByApp)
    search_fields = ("name",)
    list_per_page = 100
    change_list_template = "admin/maintenance/tasks.html"
    ordering = ()  # get_queryset() puts the problems first.

    def get_queryset(self, request: HttpRequest) -> QuerySet[TaskState]:
        return listing.of(request).ordered(super().get_queryset(request))

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        stored = super().get_queryset(request).filter(name=object_id).first()
        return stored or (TaskState(name=object_id) if object_id in registry.tasks() else None)

    def prepare(self, request: HttpRequest, rows: Sequence[Any]) -> None:
        """The list has a template of its own, which takes its rows from the report."""

    def of_jobs(self, names: Collection[str]) -> Q:
        return Q(name__in={JobId.parse(name).task for name in names})

    @method_decorator(csrf_protect)
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        if request.method == "POST":
            return self.bulk_view(request)
        response = super().changelist_view(request)
        if isinstance(response, TemplateResponse) and (page := response.context_data) and (found := page.get("cl")):
            report, entries = listing.of(request)
            # A channel that fails is among the services, and a copy has its banner.
            problems = [each for each in report.site_problems if each.kind not in ("channel_failing", "copy")]
            rows = [context.list_row(*entries[row.name]) for row in found.result_list]
            for row in rows:  # A task that was found for the sake of its jobs leads straight to those jobs.
                if not all(word in row["label"].casefold() for word in found.query.casefold().split()):
                    row["job_search"] = row.get("jobs") and found.query.strip()
            page |= {
                "rows": rows,
                "services": context.services(report),
                "site_problems": [display.prose(each.why) for each in problems],
                "listed": json.dumps(list(found.queryset.values_list("name", flat=True))),
                **self.action_bar(request, len(found.result_list), found.result_count),
            }
        return response

    @method_decorator(csrf_protect)
    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        self.require(request)
        if request.method not in ("GET", "HEAD") and not self._asks_for_preview(request):
            raise PermissionDenied
        if not (entry := listing.find(unquote(object_id))):
            raise Http404
        state, each = entry.state, entry.report
        name, of_runs, of_items = state.name, self.may(request, "view_run"), self.may(request, "view_faileditem")
        many = isinstance(each, JobsReport) and len(each.census) > _MOST_JOBS_CHARTED
        tallies = Tallies() if many else each.tallies if each else state.tallies
        page: dict[str, Any] = {
            "row": context.row(*entry),
            "hourly": None if many else charts.by_hour(tallies, state.now),
            "by_trigger": [(display.label(trigger), runs) for trigger, runs in sorted(tallies.triggers.items())],
            "counters": sorted(tallies.counters.items()),
            "runs": past.runs(name) if of_runs else None,
            "failed": past.items(name) if of_items else None,
            "traceback": past.last_traceback(name, of_runs=of_runs, of_items=of_items),
            "leftover": (not each or state.left_at) and self.may_tidy(request),
        }
        if state.id.is_job:
            page["job"] = self._subjects(request, [state])[name]
        if each:
            page["doc"], page["options"] = each.task.body.__doc__, context.options(each.task)
            page["is_purge"], page["workers"] = previews.is_purge(each.task), context.workers(each)
            page["starts_from_form"] = each.task.form and not each.task.is_job and self.may(request, "run_task")
            page["preview"] = self._preview(request, each)
            page["buttons"] = [
                (verb, action.label, action.warning(each))
                for verb, action in ACTIONS.items()
                if self.may(request, action.permission) and action.offered(each)
            ]
            page["answers"] = _answers(each, page, may_retry=of_items and self.may(request, "retry_faileditem"))
        if isinstance(each, JobsReport):
            page["jobs"] = self._jobs(request, each)
        title = page["job"]["subject"].title if state.id.is_job else name
        return self.render(request, "task", title=title, original=title, **page)

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        """List what people have done to the task, its jobs and its failed items, with the newest first."""
        if not (task := self.get_object(request, unquote(object_id))):
            raise Http404
        page = self._page(request, log.entries(task.name), 100)
        rows = log.rows(task.name, page["page"], with_keys=self.may(request, "view_faileditem"))
        title = _("Action log: %(name)s") % {"name": task.name}
        return self.render(request, "log", title=title, original=_("Action log"), name=task.name, rows=rows, **page)

    def _asks_for_preview(self, request: HttpRequest) -> bool:
        return "preview" in request.POST and self.may(request, "run_task")

    def _preview(self, request: HttpRequest, each: TaskReport) -> dict[str, Any] | None:
        task = each.task
        if task.is_batch and (waiting := operations.waiting_for_approval(task)):
            token = operations.approval_token(waiting) if self.may(request, "approve_task") else ""
            return previews.held(request.user, task, waiting) | {"token": token}
        if not (previews.is_purge(task) and ACTIONS["run"].offered(each)):
            return None
        if self._asks_for_preview(request):
            return previews.counted(request.user, task, previews.BEFORE_A_RUN)
        if previews.is_shown_unasked(task):
            return previews.counted(request.user, task, previews.ON_A_PAGE)
        note = _("A preview enters this task's around_run(), so it is made only on request.")
        return {"notes": [note], "on_request": self.may(request, "run_task")}

    def _jobs(self, request: HttpRequest, parent: JobsReport) -> dict[str, Any]:
        query, names = request.GET.get(SEARCH_VAR, "").strip(), parent.census
        found = subjects.matching(query, parent.task.name) if query else set()
        page = self._page(request, [name for name in names[:] if name in found] if query else names, _JOBS_PER_PAGE)
        reports = parent.jobs(list(page["page"]))
        named = self._subjects(request, [each.state for each in reports])
        rows = [context.list_row(each.state, each, parent) | named[each.state.name] for each in reports]
        return page | {"query": query, "rows": rows, "verbs": self.bulk_verbs(request)}

    def _subjects(self, request: HttpRequest, states: list[State]) -> dict[str, dict[str, Any]]:
        return {
            name: {"subject": subject, "label": subject.label, "subject_link": subjects.link(self, request, subject)}
            for name, subject in subjects.described({state.name: state.subject for state in states}).items()
        }

    def _page(self, request: HttpRequest, rows: Any, size: int) -> dict[str, Any]:
        page = Paginator(rows, size).get_page(request.GET.get(PAGE_VAR))
        return {"page": page, "numbers": list(page.paginator.get_elided_page_range(page.number, on_each_side=2))}


def _answers(each: TaskReport, page: dict[str, Any], *, may_retry: bool) -> dict[str, Any]:
    """Answer the four questions at the top of the page. The advice names only buttons that this person is shown."""
    buttons = {verb: str(label) for verb, label, _asks in page["buttons"]}
    if page["preview"] and page["preview"].get("token"):
        buttons["approve"] = str(ACTIONS["approve"].label)
    well, advice = each.is_it_well, each.what_to_do(buttons)
    if may_retry:
        in_the_list = _("open “Failed items”, select the items and choose “Retry selected items”")
        advice = [it.replace(commands.step("retry", each.task.name), in_the_list) for it in advice]
    if (
        page["preview"]
        and page["preview"].get("counted")
        and (held := each.verdict.problems.get(Health.NEEDS_APPROVAL))
    ):
        # The preview on the same page has the numbers.
        well = [_("It needs approval for the work that is shown below.") if it == held.what else it for it in well]
    return {
        "well": [*map(display.prose, well)],
        "now": display.prose(each.doing_now),
        "next": display.prose(each.runs_next),
        "advice": [*map(display.prose, advice)],
    }
