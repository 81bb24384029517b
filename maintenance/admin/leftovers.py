"""Forgets what is stored of a task whose code is gone. It says first what would be lost."""

from typing import Any

from django.contrib import messages
from django.contrib.admin.models import DELETION
from django.contrib.admin.utils import unquote
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from maintenance import operations
from maintenance.admin.base import BUSY, NOT_DONE, ReadOnlyAdmin

# Forgetting a task loses its cursor and its failed items.
_PERMISSIONS = ("rewind_task", "dismiss_faileditem")
_FORGET = gettext_lazy("Forget")
_CHANGED = gettext_lazy("What is stored has changed since you were asked, so nothing was done.")


class LeftoverViews(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        return [self.route("tidy/<slug:verb>", self.tidy_view), *super().own_urls()]

    def may_tidy(self, request: HttpRequest) -> bool:
        return self.may(request, *_PERMISSIONS)

    def tidy_view(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        self.require(request, *_PERMISSIONS)
        name = unquote(object_id)
        back = self.url("maintenance_taskstate_change", name)
        if request.method != "POST" or verb != "forget":
            return self.tell(request, messages.WARNING, NOT_DONE, back)
        try:
            return self._forget(request, name, back)
        except operations.Refused as refusal:
            still_there = self.get_object(request, name)
            return self.tell(request, messages.ERROR, refusal, back if still_there else self._list())
        except OperationalError:
            return self.tell(request, messages.ERROR, BUSY, back)

    def _forget(self, request: HttpRequest, name: str, back: str) -> HttpResponse:
        lost = operations.would_forget(name)
        if not self._confirmed(request, lost):
            warning = _("This deletes, for good: %(stored)s. Its alerts and its action log stay.") % {"stored": lost}
            title = _("Forget %(name)s?") % {"name": name}
            return self.ask(request, _FORGET, warning, back, title=title, shown=repr(lost))
        operations.forget([name])
        self.log(request, [name], _FORGET, DELETION)
        return self.tell(request, messages.SUCCESS, _("“%(name)s” was forgotten.") % {"name": name}, self._list())

    def _confirmed(self, request: HttpRequest, plan: Any) -> bool:
        if "confirmed" not in request.POST:
            return False
        if not (same := request.POST.get("shown") == repr(plan)):
            self.message_user(request, _CHANGED, messages.WARNING)
        return same

    def _list(self) -> str:
        return self.url("maintenance_taskstate_changelist")
