"""Small pieces of markup that the pages share. Whatever they are given is escaped."""

import math
import re
from collections.abc import Iterable

from django.template.defaultfilters import date, floatformat
from django.utils import timezone
from django.utils.html import escape, format_html, format_html_join
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy as _
from django.utils.translation import ngettext

from maintenance.models import Run
from maintenance.rules import labels, words
from maintenance.rules.result import Status
from maintenance.store import clock

# The stylesheet gives each tone a sign as well as a colour. A value that is not listed has neither.
_TONES = {
    **dict.fromkeys(("ok", "done", "succeeded", "up", "recovered", "sent"), "good"),
    **dict.fromkeys(("needs_approval", "overdue", "no_output", "quarantined", "behind", "stale_code"), "warn"),
    **dict.fromkeys(("items_failed", "item_quarantined", "skipped", "off", "unseen", "misconfigured"), "warn"),
    **dict.fromkeys(("not_responding", "unverified", "waiting", "logged", "dismissed"), "warn"),
    **dict.fromkeys(("stuck", "failing", "last_run_failed", "failed", "down", "undelivered", "refused"), "bad"),
    **dict.fromkeys(("redis_down", "cluster_down", "channel_failing", "database_read_only"), "bad"),
    **dict.fromkeys(("copy", "files_not_removed", "unsent"), "bad"),
}


def label(value: str) -> str:
    return labels.of(value)


def badge(value: str, text: str = "") -> str:
    return format_html('<span class="mt-badge mt-{}">{}</span>', _TONES.get(value, "plain"), text or label(value))


def outcome(run: Run) -> str:
    """Return the badge of a run. If items failed in it, the badge counts them, and is never green."""
    if not run.items_failed:
        return badge(run.status)
    total = run.processed + run.items_failed
    counted = ngettext("%(n)s of %(total)s item failed", "%(n)s of %(total)s items failed", total)
    counted %= {"n": floatformat(run.items_failed, "0g"), "total": floatformat(total, "0g")}
    if run.status == Status.FAILED:
        return format_html('{} <span class="mt-quiet">{}</span>', badge(run.status), counted)
    return badge("items_failed", counted)


def local(moment: float, pattern: str = "Y-m-d H:i:s T") -> str:
    at = clock.to_datetime(moment)
    return date(timezone.localtime(at) if timezone.is_aware(at) else at, pattern)


def relative(moment: float | None) -> str:
    """Return a time such as "5 min ago", with the exact time as its tooltip."""
    said = words.relative(moment, clock.now())
    if moment is None:
        return said
    return format_html('<time datetime="{}" title="{}">{}</time>', local(moment, "Y-m-d\\TH:i:s"), local(moment), said)


def due(moment: float) -> str:
    if math.isinf(moment):
        return "\N{EN DASH}"
    return str(_("now")) if moment < clock.now() + 1 else relative(moment)


def moment(at: float) -> str:
    """Return the local time, with how long ago that was as its tooltip."""
    stamp, ago = local(at, "Y-m-d\\TH:i:s"), words.relative(at, clock.now())
    return format_html('<time datetime="{}" title="{}"><span>{}</span> {}</time>', stamp, ago, *stamp.split("T"))


def some(names: list[str]) -> str:
    """List the first few names and count the rest. They are quoted, because the admin capitalises a message."""
    more = _(" and %(n)d more") % {"n": len(names) - 3} if len(names) > 3 else ""
    return ", ".join(f"“{name}”" for name in names[:3]) + more


def exact(moment: float | None) -> str:
    return f"{local(moment)} ({words.relative(moment, clock.now())})" if moment else ""


def prose(text: str) -> str:
    """Set the `commands` in a sentence as code. The backticks stay, because they may be part of an error."""
    return mark_safe(re.sub(r"(`[^`]+`)", r"<code>\1</code>", escape(text)))


def counts(pairs: Iterable[tuple[str, float]]) -> str:
    """Return a small table, with a name and a number in each row."""
    cells = ((name, floatformat(count, "-2g")) for name, count in pairs)
    rows = format_html_join("", '<tr><th scope="row">{}</th><td>{}</td></tr>', cells)
    return rows and format_html('<table class="mt-counts">{}</table>', rows)


def code(text: str) -> str:
    """Return a block of code. It scrolls, so the keyboard must be able to reach it."""
    return format_html('<pre class="mt-code" tabindex="0">{}</pre>', text)
