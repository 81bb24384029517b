"""Forget and rename, for what is stored of a task whose code is gone. Each says first what would be lost."""

from difflib import SequenceMatcher
from typing import Any

from django.contrib import messages
from django.contrib.admin.models import DELETION
from django.contrib.admin.utils import unquote
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern
from django.utils.text import format_lazy
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext

from maintenance import operations
from maintenance.admin.base import BUSY, NOT_DONE, ReadOnlyAdmin
from maintenance.declare import registry
from maintenance.rules.options import WATCHDOG

# Both can lose a cursor, and both take failed items away from their name.
_PERMISSIONS = ("rewind_task", "dismiss_faileditem")
_FORGET, _RENAME = gettext_lazy("Forget"), gettext_lazy("Rename")
_CHANGED = gettext_lazy("What is stored has changed since you were asked, so nothing was done.")


class LeftoverViews(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        return [self.route("tidy/<slug:verb>", self.tidy_view), *super().own_urls()]

    def may_tidy(self, request: HttpRequest) -> bool:
        return self.may(request, *_PERMISSIONS)

    def tidy_view(self, request: HttpRequest, object_id: str, verb: str) -> HttpResponse:
        self.require(request, *_PERMISSIONS)
        name = unquote(object_id)
        back, step = self.url("maintenance_taskstate_change", name), {"forget": self._forget, "rename": self._rename}
        if request.method != "POST" or verb not in step:
            return self.tell(request, messages.WARNING, NOT_DONE, back)
        try:
            return step[verb](request, name, back)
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

    def _rename(self, request: HttpRequest, old: str, back: str) -> HttpResponse:
        if not (new := request.POST.get("new")):
            declared = [name for name in registry.tasks() if name != WATCHDOG]
            likely = sorted(declared, key=lambda name: -SequenceMatcher(None, old, name).ratio())
            title = _("What is %(name)s called now?") % {"name": old}
            return self.render(request, "rename", title=title, original=_RENAME, choices=likely, back=back)
        plan, names = operations.would_rename(old, new), {"old": old, "new": new}
        if not self._confirmed(request, plan):
            lost = ngettext(
                "%(new)s has had %(n)d run that made no progress. Its totals will no longer count that.",
                "%(new)s has had %(n)d runs that made no progress. Its totals will no longer count those.",
                plan.replaced_runs,
            ) % {"new": new, "n": plan.replaced_runs}
            carried = _("%(new)s takes over %(stored)s.") % {"new": new, "stored": plan.carried}
            warning = f"{carried} {lost if plan.replaced_runs else _('Nothing is lost.')}"
            title = _("Rename %(old)s to %(new)s?") % names
            return self.ask(request, _RENAME, warning, back, title=title, shown=repr(plan.carried))
        operations.rename(old, new)
        self.log(request, [old, new], format_lazy("{}: {} → {}", _RENAME, old, new))
        page = self.url("maintenance_taskstate_change", new)
        return self.tell(request, messages.SUCCESS, _("“%(old)s” was renamed to “%(new)s”.") % names, page)

    def _confirmed(self, request: HttpRequest, plan: Any) -> bool:
        if "confirmed" not in request.POST:
            return False
        if not (same := request.POST.get("shown") == repr(getattr(plan, "carried", plan))):
            self.message_user(request, _CHANGED, messages.WARNING)
        return same

    def _list(self) -> str:
        return self.url("maintenance_taskstate_changelist")
