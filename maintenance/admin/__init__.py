"""The admin pages. They are on the default site; `register` adds them to another."""

from django.contrib import admin

from maintenance import models
from maintenance.admin import items, records, tasks

__all__ = ["register"]


def register(site: admin.AdminSite) -> None:
    """Add tasks, runs, failed items and alerts to an admin site."""
    for model, pages in (
        (models.TaskState, tasks.TaskAdmin),
        (models.Run, records.RunAdmin),
        (models.FailedItem, items.FailedItemAdmin),
        (models.Alert, records.AlertAdmin),
    ):
        if not site.is_registered(model):
            site.register(model, pages)


register(admin.site)
