"""Alerts: how each channel is faring, where each alert has got to, and the run or item that it is about."""

from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Value, When
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext_lazy as _

from maintenance.admin import context, display, filters
from maintenance.admin.base import ReadOnlyAdmin, column
from maintenance.models import Alert, Delivery, FailedItem
from maintenance.rules.health import Health
from maintenance.store import clock, database, deliveries, history
from maintenance.watch import channel_health, delivery

_KINDS = [
    *(each for each in Health if each.is_problem),
    *("redis_down", "cluster_down", "channel_failing", "misconfigured", "copy", "files_not_removed"),
    *("unverified", "recovered", "changed", "notice"),
]
_CLOSED = Q(delivered__isnull=False)
_SENT = Delivery.objects.filter(alert=OuterRef("pk"), status=deliveries.SENT)
_DISMISSED = Q(Exists(Delivery.objects.filter(alert=OuterRef("pk"), status=deliveries.DISMISSED)))
_REACHED_PEOPLE = Q(Exists(_SENT.exclude(channel=delivery.LOG)))
# Each alert meets exactly one of these, so the filter and the badge cannot disagree.
_OUTCOMES = {
    "waiting": ~_CLOSED,
    "sent": _CLOSED & ~_DISMISSED & _REACHED_PEOPLE,
    "logged": _CLOSED & ~_DISMISSED & ~_REACHED_PEOPLE & Q(Exists(_SENT)),
    "dismissed": _CLOSED & _DISMISSED,
    "unsent": _CLOSED & ~_DISMISSED & ~Q(Exists(_SENT)),
}
_RAISED_IN_A_RUN = ("changed", "notice")


class AlertAdmin(ReadOnlyAdmin):
    change_list_template = "admin/maintenance/alerts.html"
    list_display = ("when", "task_link", "kind_badge", "about", "outcome_badge", "message")
    list_filter = (
        filters.by_value("kind", _("kind"), _KINDS),
        filters.by_condition("delivery", _("delivery"), _OUTCOMES),
        filters.ByTask,
    )
    search_fields = ("task", "text")
    sortable_by = ()
    fields = ("task_link", "kind_badge", "message", "about", "raised_at", "outcome_badge", "held_by", "by_channel")

    when = column(_("raised"), lambda alert: display.relative(alert.raised))
    raised_at = column(_("raised"), lambda alert: display.exact(alert.raised))
    kind_badge = column(_("kind"), lambda alert: display.badge(alert.kind))
    message = column(_("text"), lambda alert: display.prose(alert.text))
    held_by = column(_("waits for"), lambda alert: " ".join(each.why(clock.now()) for each in alert.failing))

    def own_urls(self) -> list[URLPattern]:
        return [self.route("about", self.about_view)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        services = context.channels(channel_health.read(clock.now()), clock.now())
        services += [(path, display.badge("unconfigured"), why) for path, why in _unused_channels().items()]
        return super().changelist_view(request, {"services": services})

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        outcome = Case(*(When(condition, then=Value(name)) for name, condition in _OUTCOMES.items()))
        alerts: QuerySet[Any] = super().get_queryset(request).annotate(outcome=outcome)
        return alerts

    def prepare(self, request: HttpRequest, rows: Sequence[Any]) -> None:
        super().prepare(request, rows)
        failing = [each for each in channel_health.read(clock.now()) if each.failures and each.name != delivery.PING]
        shown = [alert.pk for alert in rows]
        waiting = {each.name: deliveries.waiting_for(each.name).in_bulk(shown) for each in failing}
        for alert in rows:
            alert.failing = [each for each in failing if alert.pk in waiting[each.name]]

    @admin.display(description=_("delivery"))
    def outcome_badge(self, alert: Any) -> str:
        badge = display.badge("undelivered" if alert.failing else alert.outcome)
        return format_html("{} {}", badge, display.relative(alert.delivered)) if alert.delivered else badge

    @admin.display(description=_("channels"))
    def by_channel(self, alert: Any) -> str:
        statuses = dict.fromkeys(_unused_channels(), "unconfigured")
        statuses |= dict.fromkeys(() if alert.delivered else delivery.usable_channels(), "waiting")
        statuses |= dict(deliveries.rows().filter(alert=alert).values_list("channel", "status"))
        lines = [(path, display.badge(status)) for path, status in sorted(statuses.items())]
        return format_html_join("", "<div>{} {}</div>", lines) or self.get_empty_value_display()

    @admin.display(description=_("about"))
    def about(self, alert: Any) -> str:
        of_run = alert.run_id or (alert.task and alert.kind in _RAISED_IN_A_RUN)
        if not (alert.item_id or of_run) or not self.may(alert.request, "view_run" if of_run else "view_faileditem"):
            return self.get_empty_value_display()
        link = self.url("maintenance_alert_about", alert.pk)
        return format_html('<a href="{}">{}</a>', link, _("The run") if of_run else _("The item"))

    def about_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Redirect to the alert's run or item. It is looked up only now, since it may have been deleted."""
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


def _unused_channels() -> dict[str, str]:
    return {path: why for path in delivery.channels() if (why := delivery.why_unused(path))}
