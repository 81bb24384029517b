"""What Django and widely used apps say about cleaning up after them.

A line is live only if it runs the app's own clean-up, which reads the app's own settings each time. Any line that
has an age in it is a comment, because that age is the site's decision.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from django.conf import settings
from django.utils.module_loading import import_string


@dataclass(frozen=True)
class Command:
    """A call of run_command()."""

    line: str
    cron: str = ""


@dataclass(frozen=True)
class OldRows:
    """A call of delete_older_than()."""

    model: str
    date_field: str
    days: int
    where: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Code:
    """Any other declaration, with the name of its task."""

    name: str
    source: str
    imports: tuple[str, ...]


@dataclass(frozen=True)
class Advice:
    app: str  # As in INSTALLED_APPS.
    call: Command | OldRows | Code
    about: str
    live: bool = False
    models: tuple[str, ...] = ()  # A site that already deletes from one of these has a rule of its own.
    same_as: str = ""  # Another command that cleans up the same rows.
    applies: Callable[[], bool] = lambda: True


def _stores_sessions() -> bool:
    """Sessions in a cache or a cookie expire by themselves."""
    store = import_module(settings.SESSION_ENGINE).SessionStore
    return hasattr(store, "get_model_class") or store.__module__ == "django.contrib.sessions.backends.file"


def _celery_expires_results() -> bool:
    options = import_string("celery.current_app").conf
    in_database = str(options.result_backend).startswith(("django-db", "django_celery_results.backends"))
    return in_database and bool(options.result_expires)


def _celery_keeps_results() -> bool:
    return not _celery_expires_results()


def _silk_has_a_limit() -> bool:
    return getattr(settings, "SILKY_MAX_RECORDED_REQUESTS", 0) is not None


_SESSIONS = Code("sessions.clear_expired", "clear_sessions()", ("maintenance.contrib.clear_sessions",))
_CELERY = Code(
    "django_celery_results.cleanup",
    '@task(name="django_celery_results.cleanup", at_least_every="1d")\n'
    "def delete_expired_celery_results():\n"
    "    current_app.backend.cleanup()",
    ("celery.current_app", "maintenance.task"),
)


def advice() -> list[Advice]:
    return [
        Advice(
            "django.contrib.sessions",
            _SESSIONS,
            "Django: deletes expired sessions.",
            live=True,
            models=("sessions.Session",),
            same_as="clearsessions",
            applies=_stores_sessions,
        ),
        Advice(
            "oauth2_provider",
            Command("cleartokens"),
            "django-oauth-toolkit: deletes expired tokens and grants, as OAUTH2_PROVIDER's settings say.",
            live=True,
            models=("oauth2_provider.AccessToken", "oauth2_provider.RefreshToken"),
        ),
        Advice(
            "rest_framework_simplejwt.token_blacklist",
            Command("flushexpiredtokens"),
            "Simple JWT: deletes expired tokens from the outstanding list and the blacklist.",
            live=True,
            models=("token_blacklist.OutstandingToken",),
        ),
        Advice(
            "django_celery_results",
            _CELERY,
            "django-celery-results: deletes results older than Celery's result_expires, as Celery beat does.",
            live=True,
            models=("django_celery_results.TaskResult",),
            applies=_celery_expires_results,
        ),
        Advice(
            "django_celery_results",
            OldRows("django_celery_results.TaskResult", "date_done", 30),
            "django-celery-results: this site loads no Celery app that expires these results.",
            applies=_celery_keeps_results,
        ),
        Advice(
            "silk",
            Command("silk_request_garbage_collect"),
            "django-silk: deletes the oldest requests beyond SILKY_MAX_RECORDED_REQUESTS.",
            live=True,
            models=("silk.Request",),
            applies=_silk_has_a_limit,
        ),
        Advice(
            "axes",
            OldRows("axes.AccessLog", "attempt_time", 90),
            "django-axes: the log of logins. Lockouts are not affected.",
            same_as="axes_reset_logs",
        ),
        Advice(
            "axes",
            OldRows("axes.AccessFailureLog", "attempt_time", 90),
            "django-axes: the log of failed logins. Lockouts are not affected.",
            same_as="axes_reset_failure_logs",
        ),
        Advice(
            "simple_history",
            Command("clean_old_history --auto --days 365"),
            "django-simple-history: deletes every model's old history, even an object's only record.",
        ),
        Advice(
            "reversion",
            Command("deleterevisions --days 365 --keep 3"),
            "django-reversion: deletes old revisions, but keeps each object's three newest.",
            models=("reversion.Revision", "reversion.Version"),
        ),
        Advice(
            "auditlog",
            OldRows(getattr(settings, "AUDITLOG_LOGENTRY_MODEL", "auditlog.LogEntry"), "timestamp", 365),
            "django-auditlog: the audit history.",
            same_as="auditlogflush",
        ),
        Advice(
            "mailer",
            Command("purge_mail_log 30"),
            "django-mailer: deletes the log of mail that was sent over 30 days ago.",
            models=("mailer.MessageLog",),
        ),
        Advice(
            "mailer",
            Command("send_mail", cron="* * * * *"),
            "django-mailer: sends all mail in the queue, however old. Leave it out if cron or runmailer does that.",
        ),
        Advice(
            "mailer",
            Command("retry_deferred", cron="*/20 * * * *"),
            "django-mailer: puts mail that could not be sent back in the queue.",
        ),
        Advice(
            "post_office",
            # The app's own cleanup_mail would also delete mail that is still queued, or is scheduled for later.
            OldRows("post_office.Email", "created", 90, where={"status__in": [0, 1]}),
            "django-post_office: mail that was sent (0) or has failed (1), with its logs.",
            same_as="cleanup_mail",
        ),
        Advice(
            "post_office",
            Command("send_queued_mail", cron="* * * * *"),
            "django-post_office: sends all mail in the queue, however old. Leave it out if cron or Celery does that.",
        ),
    ]
