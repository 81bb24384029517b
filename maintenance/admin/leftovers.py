"""Forgets what is stored of tasks whose code is gone. It says first what would be lost."""

from django.contrib import messages
from django.contrib.admin.models import DELETION
from django.contrib.admin.utils import unquote
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from maintenance import operations, text
from maintenance.admin import display
from maintenance.admin.base import BUSY, NOT_DONE, ReadOnlyAdmin
from maintenance.admin.operating import ASKS_AGAIN
from maintenance.declare import registry
from maintenance.jobs.removed import Stored

# Forgetting a task loses its cursor and its failed items.
_PERMISSIONS = ("rewind_task", "dismiss_faileditem")
_FORGET = gettext_lazy("Forget")


class LeftoverViews(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        return [self.route("tidy/<slug:verb>", self.tidy_view), *super().own_urls()]

    def may_tidy(self, request: HttpRequest) -> bool:
        return self.may(request, *_PERMISSIONS)

    def tidy_view(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        self.require(request, *_PERMISSIONS)
        name, tasks = unquote(object_id), self.url("maintenance_taskstate_changelist")
        back = self.url("maintenance_taskstate_change", name) if self.get_object(request, name) else tasks
        if request.method != "POST" or verb != "forget":
            return self.tell(request, messages.WARNING, NOT_DONE, back)
        return self.forget(request, [name], back, tasks)

    def forget(self, request: HttpRequest, names: list[str], back: str, afterwards: str) -> HttpResponse:
        self.require(request, *_PERMISSIONS)
        try:
            if not (lost := self._would_forget(request, names)):
                return HttpResponseRedirect(back)
            shown = text.digest(repr(lost))
            if "confirmed" not in request.POST or request.POST.get("shown") != shown:
                return self._ask_to_forget(request, lost, shown, back)
            names = [each.name for each in operations.forget([each.name for each in lost])]
        except operations.Refused as refusal:
            return self.tell(request, messages.ERROR, refusal, back)
        except OperationalError:
            return self.tell(request, messages.ERROR, BUSY, back)
        self.log(request, names, _FORGET, DELETION)
        message = ngettext("%(names)s was forgotten.", "%(names)s were forgotten.", len(names))
        return self.tell(request, messages.SUCCESS, message % {"names": display.some(names)}, afterwards)

    def _would_forget(self, request: HttpRequest, names: list[str]) -> list[Stored]:
        """Return what would be lost under each name that can be forgotten, and say why the others cannot."""
        lost, declared = [], registry.tasks()
        if in_use := [name for name in names if name in declared]:
            message = ngettext(
                "%(names)s is still in the site's code, so it cannot be forgotten.",
                "%(names)s are still in the site's code, so they cannot be forgotten.",
                len(in_use),
            )
            self.message_user(request, message % {"names": display.some(in_use)}, messages.WARNING)
        for name in (name for name in names if name not in declared):
            try:
                lost.append(operations.would_forget(name))
            except operations.Refused as refusal:
                self.tell(request, messages.ERROR, refusal, "")
        return lost

    def _ask_to_forget(self, request: HttpRequest, lost: list[Stored], shown: str, back: str) -> HttpResponse:
        if "confirmed" in request.POST:
            self.message_user(request, ASKS_AGAIN, messages.WARNING)
        title = ngettext("Forget %(name)s?", "Forget %(n)d tasks?", len(lost)) % {"name": lost[0].name, "n": len(lost)}
        groups = [
            {"names": [each.name], "warnings": [_("This deletes, for good: %(stored)s.") % {"stored": each}]}
            for each in lost
        ]
        warning = _(
            "Only the records listed here are deleted. The site's own data, the alerts and the action log stay. "
            "If a task was only renamed, do not forget it: add its old name to `former_names` in the task's code."
        )
        yes = ngettext("Yes, forget it", "Yes, forget them", len(lost))
        return self.ask(
            request, _FORGET, display.prose(warning), back, title=title, groups=groups, shown=shown, yes=yes
        )
