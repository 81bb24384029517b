"""The admin pages. They are on the default site; `register` adds them to another."""

from django.contrib import admin

from maintenance import models
from maintenance.admin import alerts, items, runs, tasks

__all__ = ["register"]


def register(site: admin.AdminSite) -> None:
    """Add tasks, runs, failed items and alerts to an admin site."""
    for model, pages in (
        (models.TaskState, tasks.TaskAdmin),
        (models.Run, runs.RunAdmin),
        (models.FailedItem, items.FailedItemAdmin),
        (models.Alert, alerts.AlertAdmin),
    ):
        if not site.is_registered(model):
            site.register(model, pages)


register(admin.site)
