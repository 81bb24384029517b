"""How each alert channel, and the ping, is faring."""

from dataclasses import dataclass

from django.utils.translation import gettext as _

from maintenance.rules import words
from maintenance.rules.health import GRACE
from maintenance.watch.delivery import PING, Failure

_PINGS_MISSED = 10


@dataclass(frozen=True)
class ChannelReport:
    name: str  # its dotted path, or "PING_URL"
    failures: int  # since it last had nothing left to retry
    error: str
    next_try: float | None
    refused: int  # alerts that are retried on their own
    lasting: bool  # it has failed for long enough to be worth an alert

    @classmethod
    def of(cls, name: str, failure: Failure, now: float) -> "ChannelReport":
        if not failure:
            return cls(name, 0, "", None, 0, lasting=False)
        retries = [at for _failures, at in failure.get("refused", {}).values()]
        next_try = max(failure["retry_at"] or min(retries, default=now), now)
        # Pings pause while the site is unwell, so their failures are counted and not timed.
        lasting = failure["failures"] >= _PINGS_MISSED if name == PING else now - failure.get("since", now) >= GRACE
        return cls(name, failure["failures"], failure["error"], next_try, len(retries), lasting)

    @property
    def unwell(self) -> bool:
        """A missed ping loses nothing, while a channel that has failed holds an alert back."""
        return self.lasting if self.name == PING else self.failures > 0

    def why(self, now: float) -> str:
        message = _("%(name)s is failing: %(error)s. Next try: %(when)s. Run `manage.py maintenance test-alert`.")
        if self.refused:
            message += " " + _("To give up on the alerts that it refuses, run `manage.py maintenance dismiss-alerts`.")
        when = words.relative(self.next_try, now) if self.next_try and self.next_try > now else _("within a minute")
        return message % {"name": self.name, "error": self.error.rstrip("."), "when": when}
