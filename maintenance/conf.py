"""The MAINTENANCE setting, read lazily.

A wrong value is listed in `errors`, and its key keeps the default. A wrong MODE acts as "off".
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from typing import Annotated, Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.urls import get_script_prefix
from django.utils.module_loading import import_string

from maintenance import compat, process
from maintenance.rules import values

MODES = ("thread", "inline", "queue", "off")
_QUEUES = {"djangoq": "django_q", "djangoq2": "django_q", "djangotasks": "django.tasks", "celery": "celery"}


def _mode(value: Any) -> str | None:
    if value is None:  # The text "none" is an error, because it may be meant as "off".
        return None
    if not isinstance(value, str) or value.strip().lower() not in MODES:
        raise ValueError(f"is not a mode. {values.suggest(str(value).strip(), MODES).rstrip('.')}")
    return value.strip().lower()


def _queue(value: Any) -> str:
    if name := _QUEUES.get("djangoq" if value is None else re.sub(r"[\s._-]", "", str(value).lower())):
        return name
    raise ValueError('is not a queue. Write "django_q", "django.tasks" or "celery"')


def _text(value: Any) -> str:
    return "" if value is None or value == "" else values.word(value).strip()


def _label(value: Any) -> str:
    label = str(value) if isinstance(value, int) else _text(value)
    if len(label) > 100 or not label.isprintable():
        raise ValueError("must be one line of at most 100 characters")
    return label


def _url(value: Any) -> str:
    host = r"[\w.:@%~!$&'()*+,;=-]+|([\w.:%~!$&'()*+,;=-]+@)?\[[\da-fA-F:.]+\](:\d+)?"
    if (url := _text(value)) and not re.fullmatch(rf"https?://({host})([/?][!-~]*)?", url, re.ASCII):
        raise ValueError("must be an http:// or https:// URL with no spaces")
    try:
        urlsplit(url)
    except ValueError:
        raise ValueError("has no IPv6 address between its brackets") from None
    return url


def _sentry(value: Any) -> bool:
    if (chosen := values.flag(value)) and not find_spec("sentry_sdk"):
        raise ValueError('needs sentry-sdk: pip install "django-random-cron[sentry]"')
    return chosen


def _retention(value: Any) -> float:
    """A number of days that is read as seconds would erase failed runs, and departed jobs' state, at once."""
    if (seconds := values.positive_seconds(value)) < 3600:
        raise ValueError('is less than an hour. A plain number is seconds: for days, write "30d" or timedelta(days=30)')
    return seconds


def _mapping(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError('must be a dict by task name, such as {"shop.expire_carts": {"probability": 0.01}}')
    return value


def _paths(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple) or not all(isinstance(path, str) for path in value):
        raise ValueError('must be a list of dotted paths, such as ["maintenance.channels.log"]')
    return tuple(dict.fromkeys(value))


@dataclass(frozen=True, kw_only=True)
class Settings:
    MODE: Annotated[str | None, _mode] = None
    QUEUE: Annotated[str, _queue] = "django_q"
    LOCK_CACHE: Annotated[str | None, values.optional(values.word)]
    EXCLUDE_PATHS: Annotated[tuple[re.Pattern[str], ...], values.patterns]
    TASKS: Annotated[Mapping[str, Any], _mapping] = field(default_factory=dict)
    RELEASE: Annotated[str, _label] = ""
    ALERT_CHANNELS: Annotated[tuple[str, ...], _paths] = ("maintenance.channels.log", "maintenance.channels.mail")
    WEBHOOK_URL: Annotated[str, _url] = ""
    PING_URL: Annotated[str, _url] = ""
    PROBE_TOKEN: Annotated[str, _text] = ""
    SENTRY: Annotated[bool, _sentry] = False
    KEEP_RUNS: Annotated[int, values.count] = 100
    KEEP_FAILURES: Annotated[float, _retention] = 30 * 86400.0

    unknown: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    mode_error: str = ""  # Why MODE could not be read.


PARSERS = values.declared(Settings)
_SECRETS = ("WEBHOOK_URL", "PING_URL", "PROBE_TOKEN")


@cache
def get() -> Settings:
    given = getattr(settings, "MAINTENANCE", None) or {}
    errors, mode_error = [], ""
    if not isinstance(given, Mapping):
        mode_error = 'MAINTENANCE must be a dict, such as {"MODE": "thread"}.'
        errors.append(mode_error)
        given = {}
    parsed: dict[str, Any] = {"LOCK_CACHE": "default" if is_redis("default") else None, "EXCLUDE_PATHS": _file_paths()}
    for key, value in given.items():
        if key in PARSERS:
            try:
                parsed[key] = PARSERS[key](value)
            except ValueError as error:
                shown = "" if key in _SECRETS else f" = {value!r}"
                errors.append(f"MAINTENANCE[{key!r}]{shown} {error}.".replace("?.", "?"))
                if key == "MODE":
                    mode_error = errors[-1]
        elif get_close_matches(str(key).strip().upper(), ["MODE"], cutoff=0.75):
            mode_error = f"MAINTENANCE has no key {key!r}. Did you mean 'MODE'?"
    if mode_error:
        # It may have been meant as "off", on a copy of the site that must not send mail or charge cards.
        parsed["MODE"] = "off"
        process.log.error("No request runs a task until this is corrected: %s", mode_error)
    unknown = tuple(key for key in given if key not in PARSERS)
    return Settings(**parsed, unknown=unknown, errors=tuple(errors), mode_error=mode_error)


def mode() -> str:
    return get().MODE or ("off" if compat.under_test() else "thread")


def is_redis(alias: str) -> bool:
    try:
        backend = import_string(settings.CACHES[alias]["BACKEND"])
    except (KeyError, ImportError):
        return False
    known = ("django_redis.cache", "django.core.cache.backends.redis")
    return any(base.__module__ in known for base in getattr(backend, "__mro__", ()))


def _file_paths() -> tuple[re.Pattern[str], ...]:
    urls = [urlsplit(str(url or "")) for url in (settings.STATIC_URL, settings.MEDIA_URL)]
    root = get_script_prefix()
    # An unset MEDIA_URL reads as the site's root, and files on another host never pass through here.
    paths = [url.path for url in urls if not url.netloc and url.path.strip("/") and url.path != root]
    return values.patterns([f"^{re.escape('/' + path.removeprefix(root).lstrip('/'))}" for path in paths])


@receiver(setting_changed)
def _forget(**kwargs: object) -> None:
    get.cache_clear()
