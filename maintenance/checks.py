"""System checks. docs/settings.md lists them, and each error uses the words of a heading in docs/troubleshooting.md.

Whatever would give a wrong result or lose data is an error. A warning means that work is slower, is less observed, or
does not start.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core import checks
from django.core.checks import CheckMessage, Error, Warning
from django.utils.module_loading import import_string

from maintenance import compat, conf, queues
from maintenance.declare import refusals, registry, validate
from maintenance.isolation import host
from maintenance.jobs import former_names
from maintenance.rules import labels, values
from maintenance.rules.signatures import accepts
from maintenance.store import database, schemas, vendors
from maintenance.watch import delivery, mail_backends, report

_MIDDLEWARE = "maintenance.middleware.MaintenanceMiddleware"

former_names.install()  # Every process imports this module when the app is ready.


@checks.register("maintenance")
def check_all(**kwargs: Any) -> list[CheckMessage]:
    groups = (
        _settings,
        _stray_files,
        _refused_tasks,
        _celery_tasks,
        _isolation,
        _throttles,
        _workers,
        _lock_cache,
        _requests,
        _database,
        _channels,
        _queue,
    )
    return [message for group in groups for message in group()]


def _wrong_setting(problem: str, hint: str | None, check_id: str) -> Error:
    return Error(f"{labels.of('misconfigured')}. {problem}", hint=hint, id=check_id)


def _will_not_run(name: str, problem: str, hint: str, check_id: str) -> Error:
    return Error(f"{name} will not run. {problem}", hint=hint, id=check_id)


def _settings() -> Iterator[CheckMessage]:
    given = conf.get()
    for key in given.unknown:
        yield _wrong_setting(f"MAINTENANCE has no key {key!r}.", values.suggest(key, conf.PARSERS), "maintenance.E001")
    for error in given.errors:
        meanwhile = "no request runs a task" if error == given.mode_error else "the default applies"
        yield _wrong_setting(error, f"Until it is corrected, {meanwhile}.", "maintenance.E002")
    for name in registry.unknown_names():
        message = f"MAINTENANCE['TASKS'] names {name!r}, but there is no such task."
        yield _wrong_setting(message, values.suggest(name, registry.tasks()), "maintenance.E003")
    for error in registry.override_errors():
        yield _wrong_setting(error, None, "maintenance.E004")


def _stray_files() -> Iterator[CheckMessage]:
    """Find files of tasks that Django never imports. Nothing else would show that their tasks are missing."""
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


def _refused_tasks() -> Iterator[CheckMessage]:
    for task in registry.tasks().values():
        found = list(registry.refused().get(task.name, ()))
        # A manager that needs a tenant or a request raises here. The purge asks it again when it runs.
        with suppress(Exception):
            if hidden := refusals.hidden_rows(getattr(task.body, "implied_manager", None)):
                found.append(hidden)
        # Switching a task off gets a site past a fault in an app that it cannot edit.
        for refusal in found if task.enabled else ():
            yield _will_not_run(task.name, refusal.problem, refusal.fix, refusal.check_id)


def _celery_tasks() -> Iterator[CheckMessage]:
    for task in registry.tasks().values():
        if advice := validate.queue_task_advice(task.body):
            message = f"{task.name} calls a Celery task in place: it is not enqueued, and Celery does not retry it."
            yield Warning(message, hint=advice, id="maintenance.W013")


def _isolation() -> Iterator[CheckMessage]:
    for task in registry.tasks().values():
        if host.isolates(task) and not host.settings_module():
            hint = "Set DJANGO_SETTINGS_MODULE in place of settings.configure(), or remove isolate=True."
            yield _will_not_run(task.name, f"It is isolated. {host.NO_SETTINGS}", hint, "maintenance.E007")


def _throttles() -> Iterator[CheckMessage]:
    for task in registry.tasks().values():
        for throttle in task.throttle or ():
            if (alias := getattr(throttle, "measured_database", None)) and alias not in settings.DATABASES:
                message = f"{task.name} never starts: its throttle measures {alias!r}, which is not in DATABASES."
                yield Warning(message, hint=values.suggest(str(alias), settings.DATABASES), id="maintenance.W017")


def _workers() -> Iterator[CheckMessage]:
    for task in registry.tasks().values():
        if task.workers == 1 or not task.enabled:
            continue
        start = f"{task.name} has workers={task.workers}, but"
        if database.vendor().one_writer and not compat.under_test():
            message = f"{start} SQLite lets one transaction write at a time, so they would only wait for each other."
            yield Warning(message, hint="Remove workers, or use PostgreSQL or MySQL.", id="maintenance.W030")
        if not report.needs_worker(task):
            message = f"{start} it is not heavy, so a pass that a request begins has one runner for its first slice."
            yield Warning(message, hint="Add heavy=True.", id="maintenance.W031")
        if (most := queues.get().worker_count(task.cluster)) and task.workers > most:
            message = f"{start} each process of the cluster {task.cluster!r} has only {most}."
            hint = "Raise Q_CLUSTER['workers'] or lower the task's. With that cluster on several hosts, silence this."
            yield Warning(message, hint=hint, id="maintenance.W032")


def _lock_cache() -> Iterator[CheckMessage]:
    alias = conf.get().LOCK_CACHE
    if alias and alias not in settings.CACHES:
        hint = values.suggest(alias, settings.CACHES)
        yield _wrong_setting(f"LOCK_CACHE is {alias!r}, which is not in CACHES.", hint, "maintenance.E005")
    elif alias and not conf.is_redis(alias):
        hint = "Name a django-redis or RedisCache cache, or set it to None. The database claim alone is safe."
        message = f"LOCK_CACHE is {alias!r}, which is not a Redis cache, so it is not used."
        yield Warning(message, hint=hint, id="maintenance.W002")


def _requests() -> Iterator[CheckMessage]:
    if conf.get().MODE != "off" and _MIDDLEWARE not in settings.MIDDLEWARE and not compat.under_test():
        hint = f'Add "{_MIDDLEWARE}" to MIDDLEWARE, or set MODE to "off" if that is what you want.'
        yield Warning("The middleware is missing, so no request runs a task.", hint=hint, id="maintenance.W001")


def _database() -> Iterator[CheckMessage]:
    if fault := schemas.misplaced():
        hint = 'List "maintenance" in SHARED_APPS alone, and run `manage.py migrate_schemas --shared`.'
        yield _wrong_setting(f"With django-tenants, this app {fault}.", hint, "maintenance.E010")
    if conf.mode() != "off" and not compat.under_test():
        for message, hint in sorted(
            {*filter(None, (vendors.of(alias).settings_warning() for alias in settings.DATABASES))}
        ):
            yield Warning(message, hint=hint, id="maintenance.W003")


def _channels() -> Iterator[CheckMessage]:
    for path in delivery.channels():
        try:
            fault = "" if accepts(import_string(path), None) else "it is not a callable that takes one alert"
        except ImportError as error:
            fault = str(error)
        if fault:
            hint = "Give the dotted path of a function such as `def send(alert): ...`."
            yield _wrong_setting(f"The alert channel {path!r} cannot be used: {fault}.", hint, "maintenance.E006")
    heard = any(path != delivery.LOG and not delivery.why_unused(path) for path in delivery.channels())
    chose_log = delivery.LOG in delivery.channels() and delivery.MAIL not in delivery.channels()
    if not (heard or chose_log or compat.under_test()):
        hint = f'Set ADMINS or WEBHOOK_URL. If someone watches the log, set ALERT_CHANNELS to ["{delivery.LOG}"].'
        yield Warning("Alerts would reach nobody.", hint=hint, id="maintenance.W005")
    if delivery.MAIL in delivery.usable_channels() and (problem := mail_backends.problem()):
        hint = "Alerts must not wait in a queue that they may report on. Correct that setting, or use another channel."
        yield Warning(f"Alerts cannot be mailed: {problem}.", hint=hint, id="maintenance.W005")


def _queue() -> Iterator[CheckMessage]:
    tasks = registry.tasks().values()
    return queues.get().checks(tasks, [task for task in tasks if report.needs_worker(task)])
