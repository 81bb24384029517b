"""Failed items, and the two things that a person can do with one."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, cast

from django import forms
from django.apps import apps
from django.contrib import admin, messages
from django.contrib.admin.exceptions import NotRegistered
from django.contrib.admin.models import CHANGE, DELETION, LogEntry
from django.db import OperationalError
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import NoReverseMatch
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext_lazy

from maintenance.admin import display, filters, retries, shown
from maintenance.admin.base import BUSY, ReadOnlyAdmin, column
from maintenance.models import FailedItem
from maintenance.store import database, ledger

_RETRIED = ngettext_lazy(
    "%d item will be retried in its task's next run.", "%d items will be retried in their task's next run."
)
_HELD = _("%(names)s will not run yet. %(why)s")
_DISMISSED = ngettext_lazy("%d item was dismissed.", "%d items were dismissed.")
_KEPT = ngettext_lazy(
    "%d item is left out: it failed or changed after it was shown.",
    "%d items are left out: they failed or changed after they were shown.",
)
_TOO_MANY = _("Only %d items can be dismissed at once. Repeat this for the rest.")
_WARNING = _(
    "A dismissed item is forgotten, and its object is left alone. A batch meets the object again in its next pass, "
    "if it still matches. A feed's item is lost for good."
)
_STATES = {"quarantined": Q(retry_at=None), "retrying": ~Q(retry_at=None)}


class FailedItemAdmin(ReadOnlyAdmin):
    actions = ("retry", "dismiss")
    action_form = shown.ListForm
    change_form_template = "admin/maintenance/item.html"
    list_display = ("brief_key", "task_link", "next_retry", "attempts", "object_link", "brief_error")
    show_full_result_count = False
    list_filter = (filters.by_condition("state", _("state"), _STATES), filters.ByTask)
    search_fields = ("task", "key", "error")
    fieldsets = (
        (None, {"fields": ("task_link", "key", "object_link", "error", "next_retry", "attempts", "first", "last")}),
        (_("Details"), {"fields": ("traceback_text", "payload_text")}),
    )

    brief_key = column(_("key"), lambda item: Truncator(item.key).chars(60) or '""')
    next_retry = column(_("next retry"), lambda item: item.next_try)
    first = column(_("first failed"), lambda item: display.exact(item.first_failed))
    last = column(_("last failed"), lambda item: display.exact(item.last_failed))
    payload_text = column(_("payload"), lambda item: display.code(item.payload))

    def prepare(self, request: HttpRequest, rows: Sequence[Any]) -> None:
        super().prepare(request, rows)
        for item, next_try in zip(rows, retries.next_tries(rows), strict=True):
            item.next_try = next_try

    def has_retry_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "retry_faileditem")

    def has_dismiss_permission(self, request: HttpRequest) -> bool:
        return self.may(request, "dismiss_faileditem")

    @admin.action(description=_("Retry selected items"), permissions=["retry"])
    def retry(self, request: HttpRequest, chosen: QuerySet[FailedItem]) -> HttpResponse:
        names = set(chosen.order_by().values_list("task", flat=True).distinct())
        if (count := self._apply(request, [chosen], ledger.retry_now, CHANGE, "Retry")) is not None:
            held = retries.wake(names) if count else {}
            self.message_user(request, _RETRIED % count, messages.SUCCESS if count and not held else messages.WARNING)
            for why, tasks in held.items():
                self.message_user(request, _HELD % {"names": display.some(tasks), "why": why}, messages.WARNING)
        return HttpResponseRedirect(self.back(request))

    @admin.action(description=_("Dismiss selected items"), permissions=["dismiss"])
    def dismiss(self, request: HttpRequest, chosen: QuerySet[FailedItem]) -> HttpResponse:
        # A confirmation that names no items holds only for those that were ticked one by one.
        ticked = not forms.BooleanField().to_python(request.POST.get("select_across"))
        if "confirmed" not in request.POST or not (ticked or "shown" in request.POST):
            return self._ask_to_dismiss(request, chosen, ticked=ticked)
        parts = self._still_as_shown(request, chosen) if "shown" in request.POST else [chosen]
        if (count := self._apply(request, parts, ledger.dismiss, DELETION, "Dismiss")) is not None:
            self.message_user(request, _DISMISSED % count, messages.SUCCESS if count else messages.WARNING)
        return HttpResponseRedirect(self.back(request))

    def _ask_to_dismiss(self, request: HttpRequest, chosen: QuerySet[FailedItem], *, ticked: bool) -> HttpResponse:
        listed = chosen if ticked else shown.listed(chosen, request.POST.get("newest", ""))
        found = shown.fingerprints(listed[: shown.most()])
        if len(found) == shown.most() and listed.count() > len(found):
            self.message_user(request, _TOO_MANY % len(found), messages.WARNING)
        elif (newer := chosen.count() - len(found)) > 0:
            self.message_user(request, _KEPT % newer, messages.WARNING)
        if not found:
            self.message_user(request, _DISMISSED % 0, messages.WARNING)
            return HttpResponseRedirect(self.back(request))
        title = ngettext_lazy("Dismiss %d item?", "Dismiss %d items?") % len(found)
        named: Any = {"named": chosen.filter(pk__in=list(found.values())[:20]), "more": max(len(found) - 20, 0)}
        return self.ask(
            request, _("Dismiss"), _WARNING, self.back(request), title=title, shown=" ".join(found), **named
        )

    def _still_as_shown(self, request: HttpRequest, chosen: QuerySet[FailedItem]) -> Iterator[QuerySet[FailedItem]]:
        """A generator, so that the rows are read and locked in the transaction that deletes them."""
        found, confirmed = shown.fingerprints(chosen.select_for_update()), set(request.POST["shown"].split())
        keys = [key for fingerprint, key in found.items() if fingerprint in confirmed]
        for start in range(0, len(keys), 500):
            yield chosen.filter(pk__in=keys[start : start + 500])
        if len(keys) < len(found) and len(confirmed) < shown.most():
            self.message_user(request, _KEPT % (len(found) - len(keys)), messages.WARNING)

    def _apply(
        self, request: HttpRequest, parts: Iterable[Any], change: Callable[[Any], int], flag: int, verb: str
    ) -> int | None:
        """How many items were changed, or None if the database was busy."""
        count = 0
        try:
            with database.writing():
                for rows in parts:
                    # Logged first: afterwards the rows are gone, or no longer match the list's filter.
                    LogEntry.objects.log_actions(cast(int, request.user.pk), rows.only("task", "key"), flag, verb)
                    count += change(rows)
        except OperationalError:
            self.message_user(request, BUSY, messages.ERROR)
            return None
        return count

    @admin.display(description=_("object"))
    def object_link(self, item: Any) -> str:
        if not item.model or item.model.startswith("("):  # Strings and files have a kind in place of a model.
            return self.get_empty_value_display()
        # The key is shortened and escaped for display. The payload has it exactly.
        with suppress(NoReverseMatch, ValueError, LookupError, NotRegistered):
            pages = self.admin_site.get_model_admin(apps.get_model(item.model))
            if not pages.has_view_or_change_permission(item.request):
                return str(item.model)
            (key,) = json.loads(item.payload)
            url = self.url(f"{item.model.replace('.', '_')}_change", key)
            return format_html('<a href="{}">{} {}</a>', url, item.model, self.brief_key(item))
        return str(item.model)
