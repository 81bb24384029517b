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
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator, smart_split
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext, ngettext_lazy

from maintenance import text
from maintenance.admin import display, filters, retries, shown
from maintenance.admin.base import BUSY, ReadOnlyAdmin, column
from maintenance.declare import registry
from maintenance.models import FailedItem
from maintenance.store import database, ledger

_RETRIED = ngettext_lazy(
    "%d item will be retried in its task's next run.", "%d items will be retried in their task's next run."
)
_DISMISSED = ngettext_lazy("%d item was dismissed.", "%d items were dismissed.")
_KEPT = ngettext_lazy(
    "%d item is left out, because it failed or changed after the page was loaded.",
    "%d items are left out, because they failed or changed after the page was loaded.",
)
_TOO_MANY = _("Only %d items can be dismissed at once. Repeat this for the rest.")
_DISMISS_ROWS = _(
    "Dismissing takes an item off this list and stops its retries. It changes nothing in the site's own data. If the "
    "item still needs handling the next time that the task goes through all of its items, it is tried again then."
)
_DISMISS_FEED_ITEMS = ngettext_lazy(
    "%d item came from an outside feed, and this list has the only copy. It would be lost for good, and never handled.",
    "%d items came from an outside feed, and this list has the only copy. "
    "They would be lost for good, and never handled.",
)
_STATES = {"quarantined": Q(retry_at=None), "retrying": ~Q(retry_at=None)}
_NAMED = 20


class FailedItemAdmin(ReadOnlyAdmin):
    actions = ("retry", "dismiss")
    action_form = shown.ListForm
    change_form_template = "admin/maintenance/item.html"
    list_display = ("brief_key", "task_link", "next_retry", "attempts", "object_link", "brief_error")
    show_full_result_count = False
    list_filter = (filters.by_condition("state", _("state"), _STATES, quarantined=_("Quarantined")), filters.ByTask)
    search_fields = ("task", "key", "error", "payload")
    search_help_text = _("Searches the task, the item and the error.")
    fieldsets = (
        (None, {"fields": ("task_link", "whole_key", "object_link", "error", "attempts", "first", "last")}),
        (_("Details"), {"fields": ("payload_text", "traceback_text")}),
    )

    brief_key = column(_("key"), lambda item: Truncator(text.readable_key(item.key)).chars(60) or '""')
    whole_key = column(_("key"), lambda item: text.readable_key(item.key))
    next_retry = column(_("next retry"), lambda item: item.next_try)
    first = column(_("first failed"), lambda item: display.exact(item.first_failed))
    last = column(_("last failed"), lambda item: display.exact(item.last_failed))
    payload_text = column(_("contents"), lambda item: item.payload and display.code(_indented(item.payload)))

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """A feed's item has contents and no object. Any other item's payload only repeats its key."""
        hidden = "payload_text" if obj.model else "object_link"
        return [
            (name, {"fields": [each for each in part["fields"] if each != hidden]}) for name, part in self.fieldsets
        ]

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Any], search_term: str) -> Any:
        """Feed items are stored as ASCII JSON, so a word in another alphabet is also looked for in its escaped form."""
        for word in smart_split(search_term):
            if word.isascii():
                queryset = super().get_search_results(request, queryset, word)[0]
                continue
            found = database.rows(FailedItem).none()
            for spelling in _spellings(word):
                found |= super().get_search_results(request, database.rows(FailedItem), spelling)[0]
            queryset = queryset.filter(pk__in=found.values("pk"))
        return queryset, False

    def response_action(self, request: HttpRequest, queryset: QuerySet[Any], *args: Any, **kwargs: Any) -> Any:
        """For any action, "Select all" means the items that had failed when the list was loaded."""
        if _selects_all(request):
            listed = shown.listed(queryset, request.POST.get("newest", ""))
            if (newer := queryset.count() - listed.count()) > 0:
                self.message_user(request, _KEPT % newer, messages.WARNING)
            queryset = listed
        return super().response_action(request, queryset, *args, **kwargs)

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
                self.message_user(request, self._not_yet(request, tasks, why), messages.WARNING)
        return HttpResponseRedirect(self.back(request))

    @admin.action(description=_("Dismiss selected items"), permissions=["dismiss"])
    def dismiss(self, request: HttpRequest, chosen: QuerySet[FailedItem]) -> HttpResponse:
        # A confirmation that names no items holds only for those that were ticked one by one.
        if "confirmed" not in request.POST or (_selects_all(request) and "shown" not in request.POST):
            return self._ask_to_dismiss(request, chosen)
        parts = self._still_as_shown(request, chosen) if "shown" in request.POST else [chosen]
        if (count := self._apply(request, parts, ledger.dismiss, DELETION, "Dismiss")) is not None:
            self.message_user(request, _DISMISSED % count, messages.SUCCESS if count else messages.WARNING)
        return HttpResponseRedirect(self.back(request))

    def _not_yet(self, request: HttpRequest, tasks: list[str], why: str) -> str:
        """The reason may name a button, so the message links to the pages that have it."""
        message = _("%(names)s will not run yet. %(why)s") % {"names": display.some(tasks), "why": why}
        pages = [(self.url("maintenance_taskstate_change", name), name) for name in tasks[:3] if registry.find(name)]
        links = [(url, _("Open %(name)s") % {"name": name}) for url, name in pages]
        offered = format_html_join("", ' <a href="{}">{}</a>', links if self.may(request, "view_taskstate") else [])
        return format_html("{}{}", display.prose(message), offered)

    def _ask_to_dismiss(self, request: HttpRequest, chosen: QuerySet[FailedItem]) -> HttpResponse:
        if not (found := shown.fingerprints(chosen[: shown.most()])):
            self.message_user(request, _DISMISSED % 0, messages.WARNING)
            return HttpResponseRedirect(self.back(request))
        if len(found) == shown.most() and chosen.count() > len(found):
            self.message_user(request, _TOO_MANY % len(found), messages.WARNING)
        of_feeds = list(chosen.values_list("model", flat=True)[: len(found)]).count("")
        warnings = [_DISMISS_FEED_ITEMS % of_feeds] * bool(of_feeds) + [str(_DISMISS_ROWS)] * (of_feeds < len(found))
        page: dict[str, Any] = {
            "title": ngettext("Dismiss %d item?", "Dismiss %d items?", len(found)) % len(found),
            "groups": [{"warnings": warnings}],
            "named": [
                _("%(task)s: item %(key)s") % {"task": task, "key": text.readable_key(key)}
                for task, key in chosen.values_list("task", "key")[:_NAMED]
            ],
            "more": max(len(found) - _NAMED, 0),
            "yes": ngettext("Yes, dismiss it", "Yes, dismiss them", len(found)),
        }
        return self.ask(request, _("Dismiss"), "", self.back(request), shown=" ".join(found), **page)

    def _still_as_shown(self, request: HttpRequest, chosen: QuerySet[FailedItem]) -> Iterator[QuerySet[FailedItem]]:
        """This is a generator, so that the rows are read and locked in the transaction that deletes them."""
        found, confirmed = shown.fingerprints(chosen.select_for_update()), set(request.POST["shown"].split())
        keys = [key for fingerprint, key in found.items() if fingerprint in confirmed]
        for start in range(0, len(keys), 500):
            yield chosen.filter(pk__in=keys[start : start + 500])
        if len(keys) < len(found) and len(confirmed) < shown.most():
            self.message_user(request, _KEPT % (len(found) - len(keys)), messages.WARNING)

    def _apply(
        self, request: HttpRequest, parts: Iterable[Any], change: Callable[[Any], int], flag: int, verb: str
    ) -> int | None:
        """Return how many items were changed, or None if the database was busy."""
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

    @admin.display(description=_("item"))
    def object_link(self, item: Any) -> str:
        if not item.model:
            return Truncator(text.readable_json(item.payload[:500])).chars(60) or self.get_empty_value_display()
        if item.model.startswith("("):  # Strings and files have a kind in place of a model.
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


def _selects_all(request: HttpRequest) -> bool:
    return bool(forms.BooleanField().to_python(request.POST.get("select_across")))


def _spellings(word: str) -> list[str]:
    """No database ignores the case of an escaped letter, and SQLite ignores case only for ASCII letters."""
    cases = {word, word.lower(), word.upper(), word.capitalize(), word.title()}
    escaped = {"".join(letter if letter.isascii() else json.dumps(letter)[1:-1] for letter in each) for each in cases}
    return sorted(cases | escaped)


def _indented(payload: str) -> str:
    with suppress(ValueError, RecursionError):
        payload = json.dumps(json.loads(payload), indent=2, ensure_ascii=False)
    return text.block(payload, 6 * len(payload) + 5)  # The limit leaves room for escapes, so that nothing is cut.
