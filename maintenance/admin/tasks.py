"""The task list, a task's page, and the URL behind its buttons.

Tasks are declared in code and may have no row yet, so these pages show the health report and not a queryset.
"""

from typing import Any

from django.contrib import messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import PermissionDenied
from django.db import OperationalError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern, path
from django.utils import translation
from django.utils.decorators import method_decorator
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from maintenance import operations
from maintenance.admin import charts, context, display
from maintenance.admin.actions import ACTIONS
from maintenance.admin.base import BUSY, ReadOnlyAdmin
from maintenance.declare import registry
from maintenance.models import TaskState
from maintenance.watch import report


class TaskAdmin(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.act_view)
        return [path("<str:object_id>/do/<slug:verb>/", view, name="maintenance_taskstate_do")]

    def get_object(self, request: HttpRequest, object_id: str, from_field: str | None = None) -> Any:
        stored = super().get_object(request, object_id)
        return stored or (TaskState(name=object_id) if object_id in registry.tasks() else None)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        snapshot = self._report(request)
        return self.render(
            request,
            "tasks",
            title=capfirst(self.opts.verbose_name_plural),
            cl={"opts": self.opts},  # for the breadcrumbs of Django's list template
            actions_on_top=True,  # without which that template adds an inline style
            rows=context.rows(snapshot),
            services=context.services(snapshot),
            site_problems=[display.prose(problem.why) for problem in snapshot.site_problems],
        )

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        name, snapshot = unquote(object_id), self._report(request)
        each = snapshot.tasks.get(name)
        state = each.state if each else next((state for state in snapshot.removed if state.name == name), None)
        if state is None:
            raise Http404
        of_runs, of_items = self.may(request, "view_run"), self.may(request, "view_faileditem")
        page: dict[str, Any] = {
            "row": context.row(state, each),
            "hourly": charts.by_hour(state),
            "by_trigger": [(display.label(trigger), runs) for trigger, runs in sorted(state.tallies.triggers.items())],
            "counters": sorted(state.tallies.counters.items()),
            "settled": state.progress.counts.done + state.progress.counts.failed,
            "runs": context.runs(name) if of_runs else None,
            "failed": context.items(name) if of_items else None,
            "traceback": context.last_traceback(name, of_runs=of_runs, of_items=of_items),
        }
        if each:
            page["doc"], page["options"] = each.task.body.__doc__, context.options(each.task)
            page["problems"] = [display.prose(why) for why in each.problems.values()]
            page["activity"] = display.prose(f"{each.activity} {each.advice}")
            page["buttons"] = [
                (verb, action)
                for verb, action in ACTIONS.items()
                if self.may(request, action.permission) and action.offered(each.task, state)
            ]
        return self.render(request, "task", title=name, original=name, **page)

    @method_decorator(require_POST)
    def act_view(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        action, task = ACTIONS.get(verb), registry.tasks().get(unquote(object_id))
        if action and not self.may(request, action.permission):
            raise PermissionDenied
        if not action or not task:
            raise Http404
        back = self.url("maintenance_taskstate_change", task.name)
        if action.warning and "confirmed" not in request.POST:
            title = _("%(action)s %(name)s?") % {"action": action.label, "name": task.name}
            return self.ask(request, action.label, action.warning, back, title=title)
        try:
            level, message = action.perform(task)
        except operations.Refused as refusal:
            level, message = messages.ERROR, str(refusal)
        except OperationalError:
            level, message = messages.ERROR, str(BUSY)
        else:
            with translation.override(None):  # the log is read by people of any language
                self.log_change(request, TaskState(name=task.name), str(action.label))
        self.message_user(request, message, level)
        return HttpResponseRedirect(back)

    def _report(self, request: HttpRequest) -> report.Report:
        if not self.has_view_permission(request) or request.method not in ("GET", "HEAD"):
            raise PermissionDenied
        return report.build()
