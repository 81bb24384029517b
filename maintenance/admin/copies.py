"""The page that adopts a copy of production. The banner that leads to it is on every page: see admin.base."""

from django.contrib import messages
from django.db import OperationalError
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from maintenance import operations
from maintenance.admin.base import ADOPT_PERMISSION, BUSY, NOT_DONE, ReadOnlyAdmin
from maintenance.rules.options import WATCHDOG
from maintenance.store import copies

_ADOPT = gettext_lazy("Adopt this copy as the real site")


class AdoptViews(ReadOnlyAdmin):
    def own_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.adopt_view)
        return [path("site/adopt/", view, name="maintenance_taskstate_adopt"), *super().own_urls()]

    def adopt_view(self, request: HttpRequest) -> HttpResponse:
        self.require(request, ADOPT_PERMISSION)
        back = self.url("maintenance_taskstate_changelist")
        if request.method != "POST":
            return self.tell(request, messages.WARNING, NOT_DONE, back)
        if "confirmed" not in request.POST and copies.current():
            warning = _(
                "Every task that is due starts at once, on this data and with this site's settings. That can send "
                "mail to real people, charge them or delete their files. Runs that had been requested, and alerts "
                "that were still unsent when the data was copied, go ahead too. "
                "If the original site is still running, both sites will do the same work."
            )
            title = _("Adopt this copy as the real site?")
            return self.ask(request, _ADOPT, warning, back, title=title, yes=_("Yes, make it the real site"))
        try:
            adopted = "confirmed" in request.POST and operations.adopt()
        except OperationalError:
            return self.tell(request, messages.ERROR, BUSY, back)
        if not adopted:
            return self.tell(request, messages.WARNING, _("This site is not a copy, so nothing was done."), back)
        # An entry of the admin's log needs an object, and the watchdog is the task that every site has.
        self.log(request, [WATCHDOG], _ADOPT)
        return self.tell(request, messages.SUCCESS, _("This is now the real site. Its tasks run by themselves."), back)
