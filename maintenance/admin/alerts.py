"""Alerts: how each channel is faring, where each alert has got to, and the run or item that it is about."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.db.models import F, Q
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext_lazy as _

from maintenance.admin import context, display, filters
from maintenance.admin.base import ReadOnlyAdmin, column
from maintenance.models import Alert, FailedItem
from maintenance.rules.health import Health
from maintenance.store import clock, database, history, key_values
from maintenance.store.key_values import Kind
from maintenance.watch.channel_health import ChannelReport
from maintenance.watch.delivery import PING, watched

_WELL = (Health.DISABLED, Health.PAUSED, Health.NEW, Health.DONE, Health.OK)
_KINDS = [
    *(each for each in Health if each not in _WELL),
    *("redis_down", "cluster_down", "channel_failing", "misconfigured", "unverified", "recovered", "changed", "notice"),
]
_RAISED_IN_A_RUN = ("changed", "notice")


class AlertAdmin(ReadOnlyAdmin):
    change_list_template = "admin/maintenance/alerts.html"
    list_display = ("when", "task_link", "kind_badge", "about", "delivery", "message")
    list_filter = (
        filters.by_value("kind", _("kind"), _KINDS),
        filters.by_condition("delivery", _("delivery"), {"waiting": Q(delivered=None), "sent": ~Q(delivered=None)}),
        filters.ByTask,
    )
    search_fields = ("task", "text")
    sortable_by = ()
    fields = ("task_link", "kind_badge", "message", "about", "raised_at", "delivery", "held_by", "sent_to")

    when = column(_("raised"), lambda alert: display.relative(alert.raised))
    raised_at = column(_("raised"), lambda alert: display.exact(alert.raised))
    kind_badge = column(_("kind"), lambda alert: display.badge(alert.kind))
    message = column(_("text"), lambda alert: display.prose(alert.text))
    held_by = column(_("waits for"), lambda alert: " ".join(each.why(clock.now()) for each in alert.failing))

    def own_urls(self) -> list[URLPattern]:
        return [self.route("about", self.about_view)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        return super().changelist_view(request, {"services": context.channels(_channels(), clock.now())})

    def prepare(self, request: HttpRequest, rows: Sequence[Any]) -> None:
        super().prepare(request, rows)
        failing = [each for each in _channels() if each.failures and each.name != PING]
        for alert in rows:
            alert.failing = [each for each in failing if not alert.delivered and f" {each.name} " not in alert.sent_to]

    @admin.display(description=_("delivered"))
    def delivery(self, alert: Any) -> str:
        if alert.delivered:
            return display.relative(alert.delivered)
        return display.badge("undelivered" if alert.failing else "waiting")

    @admin.display(description=_("about"))
    def about(self, alert: Any) -> str:
        of_run = alert.run_id or (alert.task and alert.kind in _RAISED_IN_A_RUN)
        if not (alert.item_id or of_run) or not self.may(alert.request, "view_run" if of_run else "view_faileditem"):
            return self.get_empty_value_display()
        link = self.url("maintenance_alert_about", alert.pk)
        return format_html('<a href="{}">{}</a>', link, _("The run") if of_run else _("The item"))

    def about_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Looked up only when it is followed, since runs are pruned and items come and go."""
        if not (alert := self.get_object(request, object_id)):
            raise Http404
        self.require(request, "view_faileditem" if alert.item_id else "view_run")
        if alert.item_id:
            page, key = "faileditem", database.rows(FailedItem).filter(pk=alert.item_id)
            gone = _("That item has since succeeded, or been dismissed.")
        else:
            page, key = "run", _run_of(alert)
            gone = _("That run is not in the history: it was idle, is still going, or has been pruned.")
        if found := key.values_list("pk", flat=True).first():
            return HttpResponseRedirect(self.url(f"maintenance_{page}_change", found))
        return self.tell(request, messages.WARNING, gone, self.url("maintenance_alert_change", alert.pk))


def _run_of(alert: Alert) -> Any:
    if alert.run_id:
        return history.runs().filter(pk=alert.run_id)
    # A task raises its own alerts before its run has a row.
    during = Q(started__lte=alert.raised, duration__gte=alert.raised - 1 - F("started"))
    return history.runs().filter(during, task=alert.task).order_by("-started")


def _channels() -> list[ChannelReport]:
    stored = key_values.get(Kind.CHANNELS)
    failing = stored.value if stored else {}
    return [ChannelReport.of(name, failing.get(name, {}), clock.now()) for name in watched()]
