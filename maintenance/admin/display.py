"""Small pieces of markup that the pages share. Whatever they are given is escaped."""

import math
import re

from django.template.defaultfilters import date, floatformat
from django.utils import timezone
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy as _

from maintenance.rules import words
from maintenance.store import clock

# Each value's label and tone. The stylesheet gives a tone a sign as well as a colour.
_WORDS = {
    "stuck": (_("Stuck"), "bad"),
    "failing": (_("Failing"), "bad"),
    "needs_approval": (_("Needs approval"), "warn"),
    "overdue": (_("Overdue"), "warn"),
    "no_output": (_("No output"), "warn"),
    "quarantined": (_("Quarantined"), "warn"),
    "behind": (_("Behind"), "warn"),
    "stale_code": (_("Stale code"), "warn"),
    "disabled": (_("Disabled"), "plain"),
    "paused": (_("Paused"), "plain"),
    "new": (_("Never run"), "plain"),
    "done": (_("Done"), "good"),
    "ok": (_("OK"), "good"),
    "removed": (_("Code gone"), "plain"),
    "left": (_("Left"), "plain"),
    "off": (_("Off"), "warn"),
    "succeeded": (_("Succeeded"), "good"),
    "idle": (_("Idle"), "plain"),
    "skipped": (_("Skipped"), "warn"),
    "partial": (_("Partial"), "plain"),
    "failed": (_("Failed"), "bad"),
    "request": (_("Request"), "plain"),
    "schedule": (_("Schedule"), "plain"),
    "command": (_("Command"), "plain"),
    "manual": (_("Manual"), "plain"),
    "up": (_("Up"), "good"),
    "busy": (_("Busy"), "plain"),
    "down": (_("Down"), "bad"),
    "unconfigured": (_("Not configured"), "plain"),
    "unseen": (_("Never swept"), "warn"),
    "redis_down": (_("Redis down"), "bad"),
    "cluster_down": (_("Cluster down"), "bad"),
    "channel_failing": (_("Channel failing"), "bad"),
    "undelivered": (_("Not delivered"), "bad"),
    "misconfigured": (_("Misconfigured"), "warn"),
    "copy": (_("Copy of production"), "bad"),
    "files_not_removed": (_("Files not removed"), "bad"),
    "unverified": (_("Unverified"), "warn"),
    "recovered": (_("Recovered"), "good"),
    "changed": (_("Changed"), "plain"),
    "notice": (_("Notice"), "plain"),
    "waiting": (_("Waiting"), "warn"),
    "sent": (_("Delivered"), "good"),
    "logged": (_("Only logged"), "plain"),
    "unsent": (_("Not sent"), "warn"),
    "refused": (_("Refused"), "bad"),
    "dismissed": (_("Dismissed"), "warn"),
    "retrying": (_("To be retried"), "plain"),
}


def label(value: str) -> str:
    return str(_WORDS[value][0] if value in _WORDS else value)


def badge(value: str) -> str:
    tone = _WORDS[value][1] if value in _WORDS else "plain"
    return format_html('<span class="mt-badge mt-{}">{}</span>', tone, label(value))


def local(moment: float, pattern: str = "Y-m-d H:i:s T") -> str:
    at = clock.to_datetime(moment)
    return date(timezone.localtime(at) if timezone.is_aware(at) else at, pattern)


def relative(moment: float | None) -> str:
    """Such as "5 min ago", with the exact time as its tooltip."""
    said = words.relative(moment, clock.now())
    if moment is None:
        return said
    return format_html('<time datetime="{}" title="{}">{}</time>', local(moment, "Y-m-d\\TH:i:s"), local(moment), said)


def due(moment: float) -> str:
    if math.isinf(moment):
        return "\N{EN DASH}"
    return str(_("now")) if moment <= clock.now() else relative(moment)


def moment(at: float) -> str:
    """The local time, with how long ago that was as its tooltip."""
    stamp, ago = local(at, "Y-m-d\\TH:i:s"), words.relative(at, clock.now())
    return format_html('<time datetime="{}" title="{}"><span>{}</span> {}</time>', stamp, ago, *stamp.split("T"))


def some(names: list[str]) -> str:
    """The first few, and how many more there are. Quoted, since the admin capitalises a message."""
    more = _(" and %(n)d more") % {"n": len(names) - 3} if len(names) > 3 else ""
    return ", ".join(f"“{name}”" for name in names[:3]) + more


def exact(moment: float | None) -> str:
    return f"{local(moment)} ({words.relative(moment, clock.now())})" if moment else ""


def prose(text: str) -> str:
    """A sentence whose `commands` are set as code. The backticks stay, since they may be an error's own."""
    return mark_safe(re.sub(r"(`[^`]+`)", r"<code>\1</code>", escape(text)))


def counts(pairs: list[tuple[str, int]]) -> str:
    """A small table, with a name and a number in each row."""
    cells = ((name, floatformat(count, "0g")) for name, count in pairs)
    rows = format_html_join("", '<tr><th scope="row">{}</th><td>{}</td></tr>', cells)
    return rows and format_html('<table class="mt-counts">{}</table>', rows)


def code(text: str) -> str:
    """A block that scrolls, and so must be reachable by keyboard."""
    return format_html('<pre class="mt-code" tabindex="0">{}</pre>', text)
