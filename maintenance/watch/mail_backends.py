"""Finds the mail back end that really sends, on a site whose default one only puts mail in a queue.

An alert must not wait in such a queue. The task that empties the queue may be the very one that has failed.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import django
from django.conf import settings
from django.core import mail
from django.utils.module_loading import import_string

from maintenance import text
from maintenance.watch import http

_SMTP = "django.core.mail.backends.smtp.EmailBackend"
_KNOWN_TO_SEND = ("django.core.mail.", "anymail.", "django_ses")


class _Backend(NamedTuple):
    path: str = ""
    mailer: str | None = None  # Its key in the setting MAILERS, if it comes from there.
    setting: str = ""  # The setting that chose it, if it is behind a queue.


class OnlyQueues(http.DeliveryError):
    """The site's mail goes into a queue, and the back end behind that queue cannot be used."""


def _mailers() -> dict[str, Any] | None:
    return getattr(settings, "MAILERS", None) if django.VERSION >= (6, 1) else None


def _named_by(setting: str) -> Callable[[_Backend], _Backend]:
    return lambda queue: _Backend(getattr(settings, setting, _SMTP), setting=setting)


def _behind_post_office(queue: _Backend) -> _Backend:
    options = getattr(settings, "POST_OFFICE", {})
    alias = options.get("DEFAULT_MAILER") or "default"
    if _mailers() is not None:
        return _Backend(mailer=alias, setting="POST_OFFICE['DEFAULT_MAILER']")
    paths = options.get("BACKENDS") or {"default": options.get("EMAIL_BACKEND") or _SMTP}
    return _Backend(paths.get(alias, ""), setting=f"POST_OFFICE['BACKENDS'][{alias!r}]")


def _behind_django_q(queue: _Backend) -> _Backend:
    if queue.mailer is None:
        return _named_by("Q2_EMAIL_BACKEND")(queue)
    options = (_mailers() or {})[queue.mailer].get("OPTIONS", {})
    return _Backend(mailer=options.get("using", queue.mailer), setting=f"MAILERS[{queue.mailer!r}]['OPTIONS']['using']")


# For each back end that queues, how its app chooses the one that sends.
_QUEUES: dict[str, Callable[[_Backend], _Backend]] = {
    "mailer.backend.DbBackend": _named_by("MAILER_EMAIL_BACKEND"),
    "post_office.backends.EmailBackend": _behind_post_office,
    "djcelery_email.backends.CeleryEmailBackend": _named_by("CELERY_EMAIL_BACKEND"),
    "django_yubin.backends.QueuedEmailBackend": _named_by("MAILER_USE_BACKEND"),
    "django_q2_email_backend.backends.Q2EmailBackend": _behind_django_q,
}


def for_alerts() -> Any:
    """Return an instance of the back end that alerts are sent through. One queue can feed another."""
    instance = mail.mailers.default if django.VERSION >= (6, 1) else mail.get_connection()  # type: ignore[attr-defined,unused-ignore]
    default = backend = _Backend(_path(type(instance)), None if _mailers() is None else "default")
    seen = []
    try:
        while behind := _queue_rule(type(instance)):
            if backend in seen:
                raise ValueError("it leads back to a queue")
            seen.append(backend)
            backend = behind(backend)
            instance = import_string(backend.path)() if backend.mailer is None else mail.mailers[backend.mailer]  # type: ignore[attr-defined,unused-ignore]
    except Exception as error:
        message = f"{default.path} only queues mail, and {backend.setting} gives no back end that sends it"
        raise OnlyQueues(f"{message} ({text.describe(error)})", down=True) from error
    return instance


def problem() -> str:
    """Say why alerts could only be queued, or return "" if they can be sent."""
    # This runs with every management command, so a site that has none of these apps builds no back end.
    if any(path.partition(".")[0] in sys.modules for path in _QUEUES):
        with suppress(Exception):  # A default back end that is broken in another way is reported when it is used.
            try:
                for_alerts()
            except OnlyQueues as error:
                return str(error)
    return ""


def caveat() -> str:
    """Say what "sent" means with a back end that this package knows nothing about."""
    backend = for_alerts()
    if backend.send_messages.__module__.startswith(_KNOWN_TO_SEND):
        return ""
    return f"handed to {_path(type(backend))}. If that back end only queues mail, alerts wait in its queue"


def _queue_rule(kind: type) -> Callable[[_Backend], _Backend] | None:
    """A site's subclass of a queueing back end queues too."""
    return next((_QUEUES[path] for path in map(_path, kind.__mro__) if path in _QUEUES), None)


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
