"""The webhook's message, in the form and the sizes that chat services take."""

import html
import json
from collections.abc import Callable, Sequence

from maintenance import text
from maintenance.models import Alert
from maintenance.rules import labels

SMALLEST_LIMIT = 2000  # Discord takes the shortest messages.


def message(alerts: Sequence[Alert], limit: int = 2000) -> bytes:
    """JSON in which each alert has at most `limit` characters of its text."""
    listed = [{"task": each.task, "kind": each.kind, "text": _escape(text.block(each.text, limit))} for each in alerts]
    lines = "\n".join(line(alert, limit) for alert in alerts)
    return json.dumps({"text": lines, "mrkdwn": False, "alerts": listed}).encode()


def short_message(alert: Alert) -> bytes:
    """Shorten one alert for a service that counts the whole request against its limit."""
    return message([alert], _longest(lambda limit: len(message([alert], limit)), SMALLEST_LIMIT))


def line(alert: Alert, limit: int = 2000) -> str:
    """One alert, which even after escaping fits in a message of any service."""

    def cut_to(length: int) -> str:
        return _escape(f"{labels.alert_title(alert.task, alert.kind)}: {text.line(alert.text, length)}")

    return cut_to(_longest(lambda length: size(cut_to(length)), limit))


def size(words: str) -> int:
    """The length as chat services count it, where an emoji is two characters."""
    return len(words.encode("utf-16-le", "surrogatepass")) // 2


def _longest(size_at: Callable[[int], int], length: int) -> int:
    """Lower `length` until the message that is cut to it fits the smallest limit."""
    while length > 20 and size_at(length) > SMALLEST_LIMIT:
        length = length * 9 // 10
    return length


def _escape(words: str) -> str:
    """Chat services read <...> as links and mentions. A zero-width space disarms @name and [text](url)."""
    return html.escape(words, quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")
