"""The views behind a task's buttons, and the form from which a task is started."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.helpers import AdminForm
from django.contrib.admin.utils import unquote
from django.db import OperationalError
from django.forms import BaseForm
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _

from maintenance import operations
from maintenance.admin import listing, previews
from maintenance.admin.actions import ACTIONS, CANNOT_BE_UNDONE
from maintenance.admin.base import BUSY, NOT_DONE, ReadOnlyAdmin
from maintenance.declare import registry
from maintenance.jobs import names
from maintenance.run import parameters
from maintenance.store import jobs

_CONFIRMED = "_confirmed"  # A task's own form may well have a field that is called "confirmed".


class ActionViews(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        own = [self.route("do/<slug:verb>", self.act_view), self.route("start", self.start_view)]
        return [*own, *super().own_urls()]

    def act_view(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        self.require(request)
        if not (action := ACTIONS.get(verb)):
            raise Http404
        self.require(request, action.permission)
        entry = listing.find(unquote(object_id))
        if not (entry and (each := entry.report)):
            raise Http404
        back = self.url("maintenance_taskstate_change", each.task.name)
        if request.method != "POST":  # A GET arrives after the user signs in again, or from a bookmark.
            return self.tell(request, messages.WARNING, NOT_DONE, back)
        if "confirmed" not in request.POST and (warning := action.warning(each)):
            title = _("%(action)s %(name)s?") % {"action": action.label, "name": each.task.name}
            page: dict[str, Any] = {"title": title, "shown": action.shown(each)}
            if verb == "run" and previews.is_purge(each.task):
                page["previews"] = [previews.counted(request.user, each.task, previews.BEFORE_A_RUN)]
            elif verb == "approve":
                if not (waiting := operations.waiting_for_approval(each.task)):
                    return self.tell(request, messages.ERROR, _("Nothing is waiting for approval."), back)
                page["previews"] = [previews.held(request.user, each.task, waiting)]
                page["shown"] = operations.approval_token(waiting)
            return self.ask(request, action.label, warning, back, **page)
        try:
            level, message = action.perform(each.task, request.POST.get("shown"))
        except operations.Refused as refusal:
            return self.tell(request, messages.ERROR, refusal, back)
        except OperationalError:
            return self.tell(request, messages.ERROR, BUSY, back)
        self.log(request, [each.task.name], action.label)
        return self.tell(request, level, message, back)

    def start_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require(request, "run_task")
        task = registry.tasks().get(unquote(object_id))
        if not (task and task.form):
            raise Http404
        form: Any = parameters.submitted_form(task, request.POST) if request.method == "POST" else task.form()
        if form.is_valid():
            if previews.is_purge(task) and _CONFIRMED not in request.POST:
                page: dict[str, Any] = {"title": _("Start %(name)s?") % {"name": task.name}}
                page["previews"] = [previews.counted(request.user, task, previews.BEFORE_A_RUN, form)]
                return self.ask(request, _("Start"), CANNOT_BE_UNDONE, request.get_full_path(), _CONFIRMED, **page)
            try:
                return self._start(request, task.name, form)
            except parameters.InvalidParams as error:
                form.add_error(None, str(error))
            except OperationalError:
                form.add_error(None, str(BUSY))
        return self.render(
            request,
            "start",
            title=_("Start %(name)s") % {"name": task.name},
            original=task.name,
            doc=task.body.__doc__,
            adminform=AdminForm(form, [(None, {"fields": list(form.fields)})], {}),
            media=self.media + form.media,
            back=self.url("maintenance_taskstate_change", task.name),
        )

    def _start(self, request: HttpRequest, name: str, form: BaseForm) -> HttpResponseRedirect:
        job = names.to_run(name, form)
        page = self.url("maintenance_taskstate_change", job.name)
        if jobs.read(job.name).running:
            message = _("A job with these values is already running, so no other run was requested.")
            return self.tell(request, messages.WARNING, message, page)
        level, message = ACTIONS["run"].perform(job, None)
        self.log(request, [job.name], ACTIONS["run"].label)
        return self.tell(request, level, message, page)
