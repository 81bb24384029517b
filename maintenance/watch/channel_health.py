"""How each alert channel, and the ping, is faring."""

from dataclasses import dataclass

from django.db.models import Min
from django.utils.translation import gettext as _

from maintenance.models import ChannelFailure
from maintenance.rules import commands, words
from maintenance.rules.health import GRACE
from maintenance.store import deliveries
from maintenance.watch import delivery

_MOST_PINGS_MISSED = 10


@dataclass(frozen=True)
class ChannelReport:
    name: str  # A dotted path, or "PING_URL".
    failure: ChannelFailure | None = None
    lasting: bool = False  # It has failed for long enough to be worth an alert.
    has_refused: bool = False  # Alerts that it refused wait for a retry.
    next_try: float | None = None  # None if no alert waits for it.

    @property
    def failures(self) -> int:
        return self.failure.failures if self.failure else 0

    @property
    def unwell(self) -> bool:
        """One missed ping loses nothing, whereas a channel that has failed once holds an alert back."""
        return self.lasting if self.name == delivery.PING else bool(self.failure)

    def details(self, now: float) -> str:
        """The last error, and when the channel is tried next."""
        if not self.failure:
            return ""
        if self.next_try is None:
            when = _("with the next alert")
        else:
            when = words.relative(self.next_try, now) if self.next_try > now else _("within a minute")
        return _("%(error)s. Next try: %(when)s.") % {"error": self.failure.error.rstrip("."), "when": when}

    def why(self, now: float) -> str:
        if self.name == delivery.PING:
            message = _("The monitoring service at PING_URL cannot be reached: %(details)s")
        else:
            message = _("Alerts cannot be sent through %(name)s: %(details)s")
        message += " " + _("Fix the cause, then %(test)s.")
        if self.has_refused:
            message += " " + _(
                "Its alerts are sent once it works, and you can read them now under Alerts in the admin. To give up "
                "sending those that it has refused, %(dismiss)s."
            )
        steps = {"test": commands.step("test-alert"), "dismiss": commands.step("dismiss-alerts")}
        return message % {"name": self.name, "details": self.details(now), **steps}


def read(now: float) -> list[ChannelReport]:
    """Report on each usable channel, and on the ping."""
    failures = deliveries.failures().in_bulk()
    return [_failing(failures[name], now) if name in failures else ChannelReport(name) for name in delivery.watched()]


def _failing(failure: ChannelFailure, now: float) -> ChannelReport:
    name = failure.channel
    if name == delivery.PING:
        # Pings stop while the site is unwell, so their failures are counted and not timed.
        return ChannelReport(name, failure, lasting=failure.failures >= _MOST_PINGS_MISSED, next_try=now)
    first_retry = deliveries.refused_by(name).aggregate(at=Min("retry_at"))["at"]
    next_try = (failure.retry_at or first_retry or now) if deliveries.waiting_for(name).exists() else None
    return ChannelReport(name, failure, now - failure.since >= GRACE, first_retry is not None, next_try)
