from importlib import import_module
from typing import Any

from django.apps import AppConfig
from django.db import Error, connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

from maintenance import compat, conf, process, text


class MaintenanceConfig(AppConfig):
    name = "maintenance"
    verbose_name = _("Maintenance")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        _protect_sqlite_visitors()
        process.after_fork(import_module("maintenance.store.database").leave_pools_to_parent)
        import_module("maintenance.checks")
        import_module("maintenance.watch.watchdog")
        import_module("maintenance.watch.sentry")
        autodiscover_modules("maintenance_tasks")
        import_module("maintenance.triggers.presence").install()
        post_migrate.connect(_sync_after_migrate, sender=self)


def _protect_sqlite_visitors() -> None:
    from maintenance.store.vendors import sqlite_locks
    from maintenance.web import atomic_requests

    connection_created.connect(sqlite_locks.prepare)
    for each in connections.all(initialized_only=True):
        if each.connection is not None:  # Another app has connected while it was loading.
            sqlite_locks.prepare(each)
    atomic_requests.install()


def _sync_after_migrate(**kwargs: Any) -> None:
    from maintenance import operations
    from maintenance.store import database

    if compat.under_test() and conf.get().MODE is None:
        return  # a site's test database gets no rows that its tests did not ask for
    try:
        # Not only after migrating our own database: the queue's tables may be in another.
        if database.is_migrated():
            operations.sync()
    except Error as error:
        process.log.warning("Run `python manage.py maintenance sync` once all is migrated: %s", text.describe(error))
