"""Alerts: how each channel is faring, where each alert has got to, and the run or items that it is about."""

from typing import Any
from urllib.parse import urlencode

from django.contrib import admin, messages
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Value, When
from django.db.models.functions import Left
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.html import format_html, format_html_join
from django.utils.text import Truncator
from django.utils.translation import gettext_lazy as _

from maintenance import text
from maintenance.admin import context, display, filters
from maintenance.admin.base import ReadOnlyAdmin, column
from maintenance.declare import registry
from maintenance.models import Alert, ChannelFailure, Delivery, FailedItem
from maintenance.rules import labels
from maintenance.rules.health import Health
from maintenance.rules.options import WATCHDOG
from maintenance.store import clock, database, deliveries, history, jobs
from maintenance.watch import channel_health, delivery
from maintenance.watch.channel_health import ChannelReport

_KINDS = [
    *(each for each in Health if each.is_problem),
    *("redis_down", "cluster_down", "channel_failing", "misconfigured", "copy", "files_not_removed"),
    *("unverified", "recovered", "changed", "notice"),
]
_CLOSED = Q(delivered__isnull=False)
_SENT = Delivery.objects.filter(alert=OuterRef("pk"), status=deliveries.SENT)
_DISMISSED = Q(Exists(Delivery.objects.filter(alert=OuterRef("pk"), status=deliveries.DISMISSED)))
_REACHED_PEOPLE = Q(Exists(_SENT.exclude(channel=delivery.LOG)))
_FINISHED_WITH = Delivery.objects.filter(alert=OuterRef(OuterRef("pk")), channel=OuterRef("channel")).exclude(
    status=deliveries.REFUSED
)
_HELD_UP = Q(Exists(ChannelFailure.objects.exclude(channel=delivery.PING).filter(~Exists(_FINISHED_WITH))))
# Each alert meets exactly one of these, so the filter and the badge cannot disagree.
_OUTCOMES = {
    "undelivered": ~_CLOSED & _HELD_UP,
    "waiting": ~_CLOSED & ~_HELD_UP,
    "sent": _CLOSED & ~_DISMISSED & _REACHED_PEOPLE,
    "logged": _CLOSED & ~_DISMISSED & ~_REACHED_PEOPLE & Q(Exists(_SENT)),
    "dismissed": _CLOSED & _DISMISSED,
    "unsent": _CLOSED & ~_DISMISSED & ~Q(Exists(_SENT)),
}
_MEANINGS = {
    "undelivered": _("A channel that should send this alert is failing, so some people may not have been told."),
    "waiting": _("This alert has yet to be sent. That usually takes less than a minute."),
    "sent": _("Every channel that was set up has accepted this alert."),
    "logged": _("This alert was only written to the site's log. No mail or message was sent to anyone."),
    "dismissed": _("A channel would not accept this alert, and someone gave up on sending it there."),
    "unsent": _("This alert went nowhere, so nobody was told."),
}
_NO_RUN = _("That run is not in the history. It found nothing to do, is still going, or is too old to be kept.")
_NO_ITEMS = _("None. The task has no failed items now. Its action log shows whether anyone retried or dismissed them.")
_NONE_QUARANTINED = _("No item is quarantined now, but some have yet to succeed and will be tried again.")
_ITEMS_LISTED = 20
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
    change_form_template = "admin/maintenance/alert.html"

    when = column(_("raised"), lambda alert: display.relative(alert.raised))
    raised_at = column(_("raised"), lambda alert: display.exact(alert.raised))
    message = column(_("text"), lambda alert: display.prose(alert.text))
    outcome_badge = column(_("delivery"), lambda alert: display.badge(alert.outcome))

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        about = ["items"] if self._about(obj) == "faileditem" else ["about"] if self._about(obj) else []
        return ["task_link", "kind_badge", "message", *about, "raised_at", "by_channel"]

    def own_urls(self) -> list[URLPattern]:
        return [self.route("about", self.about_view)]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        self.require(request)
        channels = channel_health.read(clock.now())
        services = context.channels(channels, clock.now())
        services += [(path, display.badge("unconfigured"), why) for path, why in _unused_channels().items()]
        page = {
            "services": services,
            **self._hold_ups(request, channels),
        }
        return super().changelist_view(request, page)

    def render_change_form(self, request: HttpRequest, context: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        alert = context["original"]
        context |= {"title": labels.alert_title(alert.task, alert.kind), "subtitle": None}
        context |= {"badge": display.badge(alert.outcome), "meaning": _MEANINGS[alert.outcome]}
        if not alert.delivered:
            failing = [each for each in channel_health.read(clock.now()) if each.unwell and each.name != delivery.PING]
            waiting = [each for each in failing if deliveries.waiting_for(each.name).filter(pk=alert.pk).exists()]
            context |= self._hold_ups(request, waiting)
        return super().render_change_form(request, context, *args, **kwargs)

    def _hold_ups(self, request: HttpRequest, channels: list[ChannelReport]) -> dict[str, Any]:
        """Say what keeps alerts from being sent: the channels that are failing, or a watchdog that is switched off."""
        found: dict[str, Any] = {"failing": [display.prose(each.why(clock.now())) for each in channels if each.unwell]}
        state = jobs.read_named([WATCHDOG]).get(WATCHDOG)
        if not registry.get(WATCHDOG).enabled:
            found["watchdog"] = _(
                "No alerts are sent, because the task that sends them is switched off in the settings."
            )
        elif state and state.paused:
            found["watchdog"] = _("No alerts are sent, because someone has paused the task that sends them.")
        if self.may(request, "view_taskstate"):
            found["watchdog_url"] = self.url("maintenance_taskstate_change", WATCHDOG)
        return found

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        outcome = Case(*(When(condition, then=Value(name)) for name, condition in _OUTCOMES.items()))
        alerts: QuerySet[Any] = super().get_queryset(request).annotate(outcome=outcome)
        return alerts

    @admin.display(description=_("kind"))
    def kind_badge(self, alert: Any) -> str:
        if alert.kind == "recovered" and alert.outcome != "sent":  # Green would be read as "delivered".
            return format_html('<span class="mt-badge mt-plain">{}</span>', display.label(alert.kind))
        return display.badge(alert.kind)

    @admin.display(description=_("channels"))
    def by_channel(self, alert: Any) -> str:
        statuses = dict.fromkeys(_unused_channels(), "unconfigured")
        statuses |= dict.fromkeys(() if alert.delivered else delivery.usable_channels(), "waiting")
        statuses |= dict(deliveries.rows().filter(alert=alert).values_list("channel", "status"))
        lines = [(path, display.badge(status)) for path, status in sorted(statuses.items())]
        return format_html_join("", "<div>{} {}</div>", lines) or self.get_empty_value_display()

    @admin.display(description=_("about"))
    def about(self, alert: Any) -> str:
        if not (about := self._about(alert)):
            return self.get_empty_value_display()
        link = self.url("maintenance_alert_about", alert.pk)
        return format_html('<a href="{}">{}</a>', link, _("The run") if about == "run" else _("The items"))

    @admin.display(description=_("quarantined now"))
    def items(self, alert: Any) -> str:
        """An alert does not record its items, and it stands for those that follow too. So list what there is now."""
        held = _failed_items(alert).filter(retry_at=None).order_by("pk")
        links = [
            (self.url("maintenance_faileditem_change", pk), Truncator(text.readable_key(key)).chars(60) or '""', error)
            for pk, key, error in held.values_list("pk", "key", Left("error", 120))[:_ITEMS_LISTED]
        ]
        if not (links or _failed_items(alert).exists()):
            return str(_NO_ITEMS)
        label = _("List of quarantined items (%(n)d)") % {"n": held.count()} if links else _("List of failed items")
        listed = format_html_join("", '<div><a href="{}">{}</a> <span class="mt-quiet">{}</span></div>', links)
        link = self.url("maintenance_alert_about", alert.pk)
        return format_html('{} <a href="{}">{}</a>', listed or _NONE_QUARANTINED, link, label)

    def _about(self, alert: Any) -> str:
        """Return the model name of the rows that the alert is about, if it has any and the viewer may see them."""
        of_run = alert.run_id or (alert.task and alert.kind in _RAISED_IN_A_RUN)
        model = "faileditem" if alert.kind == Health.QUARANTINED else "run" if of_run else ""
        return model if model and self.may(alert.request, f"view_{model}") else ""

    def about_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Redirect to the alert's run or items. They are looked up only now, since they may have been deleted."""
        if not (alert := self.get_object(request, object_id)):
            raise Http404
        own_page = self.url("maintenance_alert_change", alert.pk)
        if alert.kind != Health.QUARANTINED:
            self.require(request, "view_run")
            if run := _run_of(alert).values_list("pk", flat=True).first():
                return HttpResponseRedirect(self.url("maintenance_run_change", run))
            return self.tell(request, messages.WARNING, _NO_RUN, own_page)
        self.require(request, "view_faileditem")
        items, page = _failed_items(alert), self.url("maintenance_faileditem_changelist")
        if items.filter(retry_at=None).exists():
            return HttpResponseRedirect(f"{page}?{urlencode({'task': alert.task, 'state': 'quarantined'})}")
        if items.exists():
            return self.tell(request, messages.WARNING, _NONE_QUARANTINED, f"{page}?{urlencode({'task': alert.task})}")
        return HttpResponseRedirect(own_page)


def _failed_items(alert: Alert) -> QuerySet[FailedItem]:
    return database.rows(FailedItem).filter(filters.of_task(alert.task, FailedItem))


def _run_of(alert: Alert) -> Any:
    if alert.run_id:
        return history.runs().filter(pk=alert.run_id)
    # A task raises its own alerts before its run has a row.
    during = Q(started__lte=alert.raised, duration__gte=alert.raised - 1 - F("started"))
    return history.runs().filter(during, task=alert.task).order_by("-started")


def _unused_channels() -> dict[str, str]:
    return {path: why for path in delivery.channels() if (why := delivery.why_unused(path))}
