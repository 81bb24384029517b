"""The built-in alert channels, for ALERT_CHANNELS. Each takes one alert or several, which make one digest."""

import smtplib
import socket
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import mail as django_mail

from maintenance import conf, process, text
from maintenance.models import Alert
from maintenance.rules import labels
from maintenance.watch import chat, http, mail_backends

__all__ = ["log", "mail", "webhook"]

_SMTP_CLOSING, _SMTP_TOO_LARGE = 421, 552


def log(*alerts: Alert) -> None:
    for alert in alerts:
        write = process.log.warning if alert.kind in ("recovered", "changed", "notice") else process.log.error
        write("%s: %s", alert, text.line(alert.text, 2000))


def mail(*alerts: Alert) -> None:
    """Mail to ADMINS."""
    if not settings.ADMINS:
        return
    titles = [labels.alert_title(alert.task, alert.kind) for alert in alerts]
    subject = f"Maintenance: {titles[0]}" + (f", and {len(alerts) - 1} more" if len(alerts) > 1 else "")
    # Indented, so that a task's text cannot pose as another alert.
    texts = [alert.text.replace("\n", "\n  ") for alert in alerts]
    body = "\n\n".join(f"{title}\n  {said}" for title, said in zip(titles, texts, strict=True))
    if any(alert.kind == "notice" and alert.task for alert in alerts):
        body = f"A notice is for your information, and does not mean that the task has failed.\n\n{body}"
    recipients = [admin if isinstance(admin, str) else admin[1] for admin in settings.ADMINS]
    subject = f"{settings.EMAIL_SUBJECT_PREFIX}{text.line(subject, 200)}"
    message = django_mail.EmailMessage(subject, body, settings.SERVER_EMAIL, recipients)
    backend = mail_backends.for_alerts()
    if getattr(backend, "timeout", 0) is None:
        backend.timeout = http.TIMEOUT
    try:
        _send_mail(backend, message)
    finally:
        with suppress(OSError):
            backend.close()


def webhook(*alerts: Alert) -> None:
    """JSON to WEBHOOK_URL, with the `text` that chat services such as Slack and Mattermost show."""
    if not (url := conf.get().WEBHOOK_URL):
        return
    try:
        http.call(url, chat.message(alerts))
    except http.DeliveryError as error:
        # The caller splits a digest that is too long. A single alert cannot be split, so it is shortened here.
        if len(alerts) > 1 or error.status not in http.TOO_LONG or len(chat.message(alerts)) <= chat.SMALLEST_LIMIT:
            raise
        http.call(url, chat.short_message(alerts[0]))


def _send_mail(backend: Any, message: django_mail.EmailMessage) -> None:
    """The connection is opened as a step of its own, because an error in that step cannot be the message's fault."""
    connected = False
    try:
        backend.open()
        connected = True
        sent = backend.send_messages([message])
    except OSError as error:
        if connected and not _fails_any_mail(error):
            raise
        raise http.DeliveryError(text.describe(error), down=True) from error
    if not sent:
        raise http.DeliveryError("the mail backend sent nothing")


def _fails_any_mail(error: OSError) -> bool:
    """Every alert has the same sender and recipients, so a server that refuses those will take no alert."""
    code = getattr(error, "smtp_code", None)
    if isinstance(error, smtplib.SMTPSenderRefused):
        return code != _SMTP_TOO_LARGE
    unreachable = isinstance(error, ConnectionRefusedError | socket.gaierror | smtplib.SMTPConnectError)
    return unreachable or code == _SMTP_CLOSING or isinstance(error, smtplib.SMTPRecipientsRefused)
