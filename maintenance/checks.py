"""System checks for what would otherwise break in silence. docs/settings.md lists them."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning
from django.db import connections
from django.utils.module_loading import import_string

from maintenance import conf, process
from maintenance.declare import registry
from maintenance.rules import values
from maintenance.rules.expect import accepts, parameters
from maintenance.rules.options import Options
from maintenance.store import database
from maintenance.watch import delivery, report

_MIDDLEWARE = "maintenance.middleware.MaintenanceMiddleware"


@checks.register("maintenance")
def check_all(**kwargs: Any) -> list[CheckMessage]:
    groups = (
        _settings,
        _stray_files,
        _signatures,
        _lock_cache,
        _requests,
        _sqlite,
        _channels,
        _django_q,
        _cluster_limits,
    )
    return [message for group in groups for message in group()]


def _settings() -> Iterator[CheckMessage]:
    given = conf.get()
    for key in given.unknown:
        yield Error(f"MAINTENANCE has no key {key!r}.", hint=values.suggest(key, conf.PARSERS), id="maintenance.E001")
    for error in given.errors:
        meanwhile = "no request runs a task" if error == given.mode_error else "the default applies"
        yield Error(error, hint=f"Until it is corrected, {meanwhile}.", id="maintenance.E002")
    for name in given.TASKS:
        if name not in registry.tasks():
            message = f"MAINTENANCE['TASKS'] names {name!r}, but there is no such task."
            yield Error(message, hint=values.suggest(name, registry.tasks()), id="maintenance.E003")
    for error in registry.errors():
        yield Error(error, hint="Until it is corrected, the task keeps its declared options.", id="maintenance.E004")
    if given.KEEP_FAILURES < 3600:
        message = f"KEEP_FAILURES is {given.KEEP_FAILURES:g} seconds, so failures vanish before anyone reads them."
        yield Warning(
            message, hint="A plain number is seconds. For days, use timedelta(days=30).", id="maintenance.W009"
        )


def _stray_files() -> Iterator[CheckMessage]:
    """Tasks that are never found make no other sign."""
    folders = {Path(app.path) for app in apps.get_app_configs()}
    if urls := sys.modules.get(str(getattr(settings, "ROOT_URLCONF", "")).partition(".")[0]):
        folders.update(map(Path, getattr(urls, "__path__", ())))
    if base := getattr(settings, "BASE_DIR", None):
        folders.add(Path(base))
    ours = [module for name, module in list(sys.modules.items()) if "maintenance_task" in name]
    loaded = {Path(file).resolve() for module in ours if (file := getattr(module, "__file__", None))}
    for folder in sorted({folder.resolve() for folder in folders}):
        for path in (folder / "maintenance_tasks.py", folder / "maintenance_task.py"):
            if path.is_file() and path.resolve() not in loaded:
                hint = "Name it maintenance_tasks.py, in an app of INSTALLED_APPS. The project's package can be one."
                yield Warning(f"{path} is never imported, so its tasks never run.", hint=hint, id="maintenance.W011")


def _signatures() -> Iterator[CheckMessage]:
    """`def digest(period)` is given the run as its period, and may well succeed with it."""
    for task in registry.tasks().values():
        for role, function, name, kind in (
            ("function", None if task.is_batch else task.body, "run", "RunContext"),
            ("when", task.when, "run", "RunContext"),
            ("Expect check", task.expect.check if task.expect else None, "result", "Result"),
        ):
            for each in parameters(function) if function else ():
                if each.default is not each.empty or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                    continue
                if each.annotation in (each.empty, Any, object, "Any", "object"):
                    fits = each.name in (name, "_", f"_{name}")
                else:
                    fits = bool(re.search(rf"\b{kind}\b", str(each.annotation)))
                if not fits:
                    yield Warning(
                        f"The {role} of {task.name} requires `{each}`, but all that it is given is a {kind}.",
                        hint=f"If that is what it wants, write `{name}` or `{each.name}: {kind}`. "
                        "Otherwise give the parameter a default, or bind it with functools.partial().",
                        id="maintenance.W012",
                    )


def _lock_cache() -> Iterator[CheckMessage]:
    alias = conf.get().LOCK_CACHE
    if alias and alias not in settings.CACHES:
        yield Error(
            f"LOCK_CACHE is {alias!r}, which is not in CACHES.",
            hint=values.suggest(alias, settings.CACHES),
            id="maintenance.E005",
        )
    elif alias and not conf.is_redis(alias):
        hint = "Name a django-redis or RedisCache cache, or set it to None. The database claim alone is safe."
        yield Warning(
            f"LOCK_CACHE is {alias!r}, which is not a Redis cache, so it is not used.", hint=hint, id="maintenance.W002"
        )


def _requests() -> Iterator[CheckMessage]:
    if conf.get().MODE != "off" and _MIDDLEWARE not in settings.MIDDLEWARE and not process.under_test():
        hint = f'Add "{_MIDDLEWARE}" to MIDDLEWARE, or set MODE to "off" if that is what you want.'
        yield Warning("The middleware is missing, so no request runs a task.", hint=hint, id="maintenance.W001")
    gevent = sys.modules.get("gevent.monkey")
    if gevent and gevent.is_module_patched("threading") and conf.mode() == "thread":
        message = "gevent has patched threading, so a CPU-bound task would block requests."
        yield Warning(message, hint='Set MODE to "queue" and run `manage.py qcluster`.', id="maintenance.W004")


def _sqlite() -> Iterator[CheckMessage]:
    connection: Any = connections[database.alias()]
    if connection.vendor != "sqlite" or conf.mode() == "off" or process.under_test():
        return
    options = connection.settings_dict["OPTIONS"]
    if str(options.get("transaction_mode")).upper() not in ("IMMEDIATE", "EXCLUSIVE") or options.get("timeout", 5) < 1:
        yield Warning(
            "With these SQLite settings, a visitor can get 'database is locked' when a task writes.",
            hint="Set the database's OPTIONS to "
            '{"transaction_mode": "IMMEDIATE", "timeout": 5, "init_command": "PRAGMA journal_mode=WAL"}.',
            id="maintenance.W003",
        )


def _channels() -> Iterator[CheckMessage]:
    for path in delivery.channels():
        try:
            fault = "" if accepts(import_string(path), None) else "it is not a callable that takes one alert"
        except ImportError as error:
            fault = str(error)
        if fault:
            hint = "Give the dotted path of a function such as `def send(alert): ...`."
            yield Error(f"The alert channel {path!r} cannot be used: {fault}.", hint=hint, id="maintenance.E006")
    heard = any(path != delivery.LOG and not delivery.why_unused(path) for path in delivery.channels())
    chose_log = delivery.LOG in delivery.channels() and delivery.MAIL not in delivery.channels()
    if not (heard or chose_log or process.under_test()):
        hint = f'Set ADMINS or WEBHOOK_URL. If someone watches the log, set ALERT_CHANNELS to ["{delivery.LOG}"].'
        yield Warning("Alerts would reach nobody.", hint=hint, id="maintenance.W005")


def _django_q() -> Iterator[CheckMessage]:
    given = getattr(settings, "Q_CLUSTER", None) or {}
    heavy = [task.name for task in registry.tasks().values() if report.needs_worker(task)]
    if heavy and not (given and apps.is_installed("django_q")):
        hint = 'Add "django_q" to INSTALLED_APPS, set Q_CLUSTER and run `manage.py qcluster`.'
        yield Warning(
            f"These tasks wait for django-q2, which is not set up: {', '.join(heavy)}.",
            hint=hint,
            id="maintenance.W006",
        )
    if not given or not apps.is_installed("django_q"):
        return
    if given.get("sync") and not process.under_test():
        message = "Q_CLUSTER has sync=True, which would run queued work in the caller, so nothing is queued."
        yield Warning(message, hint="Remove sync, and run `manage.py qcluster`.", id="maintenance.W007")
    known = [conf.default_cluster(), *(given.get("ALT_CLUSTERS") or {})]
    for task in registry.tasks().values():
        if task.cluster not in known:
            hint = f"Add it to Q_CLUSTER['ALT_CLUSTERS']. {values.suggest(task.cluster, known)}"
            yield Warning(
                f"{task.name} names the cluster {task.cluster!r}, which is not configured.",
                hint=hint,
                id="maintenance.W010",
            )


def _cluster_limits() -> Iterator[CheckMessage]:
    found: dict[tuple[str, str], float | None] = {}
    for task in registry.tasks().values():
        found[task.cluster, f"The cluster {task.cluster!r}"] = None
        # The default hour is only a backstop, so just a timeout that someone chose is held against retry.
        if report.needs_worker(task) and not task.is_batch and task.timeout not in (None, Options.timeout):
            found[task.cluster, task.name] = task.timeout
    for (name, subject), timeout in found.items():
        if (
            (cluster := conf.cluster(name))
            and (timeout := timeout or cluster["timeout"])
            and cluster["retry"] < timeout
        ):
            yield Warning(
                f"{subject} has a timeout of {timeout:g} s, but django-q2 redelivers at retry={cluster['retry']:g}.",
                hint=f"Raise Q_CLUSTER['retry'] above {timeout:g}, or messages pile up behind a long run.",
                id="maintenance.W008",
            )
