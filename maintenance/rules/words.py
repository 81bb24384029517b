"""Durations and triggers, in plain words."""

import math
from collections.abc import Iterable

from django.utils.translation import gettext as _

from maintenance.rules import commands
from maintenance.rules.copies import Difference
from maintenance.rules.options import Task


def span(seconds: float) -> str:
    seconds = max(seconds, 0.0)
    if seconds < 1:
        return _("%(n)d ms") % {"n": round(seconds * 1000)}
    if seconds < 120:
        return _("%(n)s s") % {"n": f"{seconds:.2g}" if seconds < 10 else round(seconds)}
    if seconds < 7200:
        return _("%(n)d min") % {"n": round(seconds / 60)}
    if seconds < 2 * 86400:
        return _("%(n)d h") % {"n": round(seconds / 3600)}
    return _("%(n)d days") % {"n": round(seconds / 86400)}


def relative(moment: float | None, now: float) -> str:
    if moment is None or math.isinf(moment):
        return _("never")
    if abs(now - moment) < 1:
        return _("just now")
    return (_("%(span)s ago") if moment < now else _("in %(span)s")) % {"span": span(round(abs(now - moment)))}


def every(seconds: float) -> str:
    return _("about every %(span)s") % {"span": span(max(round(seconds), 1))}


def sentence(text: str) -> str:
    """End an error or a reason with a full stop, so that the next sentence does not run into it."""
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."


def joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def share_of_requests(task: Task) -> str:
    message = _("%(share)s%% of requests to certain pages") if task.paths else _("%(share)s%% of requests")
    return message % {"share": f"{task.probability * 100:.3g}"}


def triggers(task: Task) -> str:
    parts = [share_of_requests(task)] if task.probability else []
    if task.at_least_every:
        named = {3600.0: _("at least hourly"), 86400.0: _("at least daily"), 604800.0: _("at least weekly")}
        parts.append(
            named.get(task.at_least_every) or _("at least every %(span)s") % {"span": span(task.at_least_every)}
        )
    if task.cron:
        parts.append(_("cron %(cron)s (%(zone)s)") % {"cron": task.cron, "zone": task.timezone})
    parts = [_("once")] if task.once else parts
    if task.window:
        parts.append(_("within %(windows)s") % {"windows": "; ".join(each.text for each in task.window)})
    parts = parts or [_("only when asked")]
    if task.workers > 1:
        return ", ".join([*parts, _("on up to %(n)d workers") % {"n": task.workers}])
    return ", ".join([*parts, _("on a queue worker")] if task.heavy else parts)


def why_copy(differences: Iterable[Difference]) -> str:
    sentences = {
        Difference.KEY: _("Its SECRET_KEY is different."),
        Difference.HOSTS: _("Its ALLOWED_HOSTS have no host in common with the original's."),
        Difference.DEBUG: _("It has DEBUG on, and the original had it off."),
    }
    message = _(
        "This site looks like a copy of another, so no task runs by itself. Its data came from another database. "
        "%(differences)s On a test or staging site, leave it so. If it is meant to do the original's work, %(adopt)s."
    )
    return message % {"differences": " ".join(sentences[each] for each in differences), "adopt": commands.step("adopt")}
