"""The built-in alert channels, for ALERT_CHANNELS. Each takes one alert or several, which make one digest."""

import html
import json
from typing import Any

import django
from django.conf import settings
from django.core import mail as django_mail

from maintenance import conf, process, text
from maintenance.models import Alert
from maintenance.watch import http

__all__ = ["log", "mail", "webhook"]


def log(*alerts: Alert) -> None:
    for alert in alerts:
        write = process.log.warning if alert.kind in ("recovered", "changed", "notice") else process.log.error
        write("%s: %s", alert, text.line(alert.text, 2000))


def mail(*alerts: Alert) -> None:
    """Mail to ADMINS."""
    if not settings.ADMINS:
        return
    subject = f"Maintenance: {alerts[0]}" + (f", and {len(alerts) - 1} more" if len(alerts) > 1 else "")
    # Indented, so that a task's text cannot pose as another alert.
    body = "\n\n".join(f"{alert}\n  " + alert.text.replace("\n", "\n  ") for alert in alerts)
    recipients = [admin if isinstance(admin, str) else admin[1] for admin in settings.ADMINS]
    subject = f"{settings.EMAIL_SUBJECT_PREFIX}{text.line(subject, 200)}"
    message = django_mail.EmailMessage(subject, body, settings.SERVER_EMAIL, recipients)
    backend: Any = django_mail.mailers.default if django.VERSION >= (6, 1) else django_mail.get_connection()  # type: ignore[attr-defined,unused-ignore]
    if getattr(backend, "timeout", 0) is None:
        backend.timeout = http.TIMEOUT
    if not backend.send_messages([message]):
        raise http.DeliveryError("the mail backend sent nothing")


def webhook(*alerts: Alert) -> None:
    """JSON to WEBHOOK_URL, with the `text` that Slack, Mattermost and their kin show."""
    if not (url := conf.get().WEBHOOK_URL):
        return
    listed = [{"task": alert.task, "kind": alert.kind, "text": _for_chat(alert.text)} for alert in alerts]
    lines = [_for_chat(f"{alert}: {text.line(alert.text, 2000)}") for alert in alerts]
    http.call(url, json.dumps({"text": "\n".join(lines), "mrkdwn": False, "alerts": listed}).encode())


def _for_chat(words: str) -> str:
    """Chat services read <...> as links and mentions. A zero-width space disarms @name and [text](url)."""
    return html.escape(words, quote=False).replace("@", "@\u200b").replace("](", "]\u200b(")
