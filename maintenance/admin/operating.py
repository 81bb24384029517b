"""The views behind a task's buttons, and the form from which a task is started."""

from dataclasses import replace
from typing import Any

from django.contrib import messages
from django.contrib.admin.helpers import AdminForm
from django.contrib.admin.utils import unquote
from django.db import OperationalError
from django.forms import BaseForm
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from maintenance import operations
from maintenance.admin import listing, previews, run_now
from maintenance.admin.actions import ACTIONS, NOTHING_TO_APPROVE, Answer, Message
from maintenance.admin.base import BUSY, NOT_DONE, ReadOnlyAdmin
from maintenance.declare import registry
from maintenance.jobs import names
from maintenance.rules.options import Task
from maintenance.run import parameters
from maintenance.watch import report
from maintenance.watch.task_report import TaskReport

_CONFIRMED = "_confirmed"  # A task's own form may well have a field that is called "confirmed".
ASKS_AGAIN = gettext_lazy("Something has changed since you were asked, so nothing was done. Please check again.")


def answer_in(request: HttpRequest, shown: str | None, button: str = "confirmed") -> Answer:
    return Answer(request.user.get_username(), shown, anyway=request.POST.getlist(button) == ["anyway"])


class ActionViews(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        own = [self.route("do/<slug:verb>", self.act_view), self.route("start", self.start_view)]
        return [*own, *super().own_urls()]

    def perform(self, request: HttpRequest, verb: str, task: Task, answer: Answer) -> Message:
        """Do the action and log it. If it cannot be done, the message says why and nothing is logged."""
        try:
            message = ACTIONS[verb].perform(task, answer)
        except operations.Refused as refusal:
            return messages.ERROR, str(refusal)
        except OperationalError:
            return messages.ERROR, str(BUSY)
        self.log(request, [task.name], ACTIONS["run_anyway" if verb == "run" and answer.anyway else verb].label)
        return message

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
        shown = request.POST.get("shown")
        if asks_again := shown is not None and action.must_ask_again(each, shown):
            self.message_user(request, ASKS_AGAIN, messages.WARNING)
        if (asks_again or "confirmed" not in request.POST) and (warnings := action.warnings(each)):
            return self._ask_about(request, verb, each, warnings, back)
        return self.tell(request, *self.perform(request, verb, each.task, answer_in(request, shown)), back)

    def _ask_about(
        self, request: HttpRequest, verb: str, each: TaskReport, warnings: list[str], back: str
    ) -> HttpResponse:
        action, task = ACTIONS[verb], each.task
        page: dict[str, Any] = {
            "title": _("%(action)s: %(name)s?") % {"action": action.label, "name": task.name},
            "yes": action.yes,
            "shown": action.shown(each),
            "throttled": verb == "run" and run_now.is_throttled(each),
        }
        if verb in ("run", "run_anyway") and previews.is_purge(task):
            page["previews"] = [previews.counted(request.user, task, previews.BEFORE_A_RUN)]
        elif verb == "approve":
            if not (waiting := operations.waiting_for_approval(task)):
                return self.tell(request, messages.ERROR, NOTHING_TO_APPROVE, back)
            page["previews"] = [previews.held(request.user, task, waiting)]
            page["shown"] = operations.approval_token(waiting)
        return self.ask(request, action.label, "", back, groups=[{"warnings": warnings}], **page)

    def start_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require(request, "run_task")
        task = registry.tasks().get(unquote(object_id))
        if not (task and task.form):
            raise Http404
        form: Any = parameters.submitted_form(task, request.POST) if request.method == "POST" else task.form()
        if form.is_valid():
            try:
                return self._start(request, task, form)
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

    def _start(self, request: HttpRequest, task: Task, form: BaseForm) -> HttpResponse:
        each = _job_to_start(task, form)
        page = self.url("maintenance_taskstate_change", each.task.name)
        if each.state.running:
            message = _("A job with these values is already running, so no other run was requested.")
            return self.tell(request, messages.WARNING, message, page)
        if _CONFIRMED not in request.POST and (warnings := run_now.warnings(each)):
            question: dict[str, Any] = {
                "title": _("Start %(name)s?") % {"name": task.name},
                "groups": [{"warnings": warnings}],
                "yes": _("Yes, start it"),
                "throttled": run_now.is_throttled(each),
            }
            if previews.is_purge(task):
                question["previews"] = [previews.counted(request.user, task, previews.BEFORE_A_RUN, form)]
            return self.ask(request, _("Start"), "", request.get_full_path(), _CONFIRMED, **question)
        job = names.to_run(task.name, form)
        return self.tell(request, *self.perform(request, "run", job, answer_in(request, None, _CONFIRMED)), page)


def _job_to_start(task: Task, form: BaseForm) -> TaskReport:
    """Report on the job that has the form's values, without storing that job."""
    ((job, state),), whole = names.would_run(task, form), report.build().tasks[task.name]
    if whole.state.throttled_since and not state.throttled_since:  # A throttle that holds one job will hold the next.
        state = replace(state, throttled_since=whole.state.throttled_since, throttle_reason=whole.state.throttle_reason)
    return TaskReport.of(job, state, whole.context)
