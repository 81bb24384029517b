"""Past runs, and the items that failed in them."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from maintenance import text


class Run(models.Model):
    task = models.CharField(_("task"), max_length=150)  # The name of the task or the job.
    parent = models.CharField(max_length=150, default="")  # For the run of a job, the name of its task.
    started = models.FloatField(_("started"))
    duration = models.FloatField(_("duration"))
    status = models.CharField(_("status"), max_length=20)
    reason = models.CharField(_("reason"), max_length=20)
    trigger = models.CharField(_("trigger"), max_length=20)
    started_by = models.CharField(_("started by"), max_length=255, default="")  # A user name, if started in the admin.
    processed = models.BigIntegerField(_("processed"), default=0)
    items_failed = models.BigIntegerField(_("items failed"), default=0)
    counters = models.JSONField(_("counters"), default=dict)
    deletes = models.JSONField(_("deleted rows"), default=dict)  # A purge's counts, by model label.
    blocked = models.BigIntegerField(_("protected rows"), default=0)
    error = models.TextField(_("error"), default="")
    traceback = models.TextField(_("traceback"), default="")
    output = models.TextField(_("output"), default="")
    host = models.CharField(_("host"), max_length=255, default="")
    pid = models.BigIntegerField(_("process"), default=0)
    process_started = models.FloatField(_("process started"), default=0)
    release = models.CharField(_("release"), max_length=100, default="")
    code = models.CharField(_("code"), max_length=20, default="")

    class Meta:
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        default_permissions = ("view",)
        indexes = (
            models.Index(fields=("task", "id"), name="maintenance_run_task"),
            models.Index(fields=("parent", "id"), name="maintenance_run_parent"),
            models.Index(fields=("task", "status", "started"), name="maintenance_run_status"),
            # For the admin's filters.
            models.Index(fields=("started",), name="maintenance_run_started"),
            models.Index(fields=("status", "id"), name="maintenance_run_outcome"),
            models.Index(fields=("host", "id"), name="maintenance_run_host"),
            models.Index(fields=("release", "id"), name="maintenance_run_release"),
            models.Index(fields=("items_failed",), name="maintenance_run_items_failed"),
            models.Index(fields=("duration",), name="maintenance_run_duration"),
        )

    def __str__(self) -> str:
        return f"{self.task} #{self.pk}"


class FailedItem(models.Model):
    """An item that waits for a retry or for a person. The code calls this table the ledger."""

    class Cause(models.TextChoices):
        ERROR = "error"  # Its handler raised.
        DIED = "died"  # Its process died or hung.
        CONFLICT = "conflict"  # Its write would have undone a visitor's, and its outside effect cannot be repeated.
        POSTPONED = "postponed"  # It has never failed, and only gave way to another transaction.

    task = models.CharField(_("task"), max_length=150)
    digest = models.CharField(max_length=64)  # of the exact key, whatever its length or the collation
    key = models.TextField(_("key"))
    model = models.CharField(_("model"), max_length=255, default="")  # empty for a feed
    payload = models.TextField(_("payload"))  # ASCII JSON: a feed's item, or the parts of a primary key
    attempts = models.IntegerField(_("attempts"), default=0)  # the failures that were charged
    tries = models.IntegerField(_("tries"), default=0)
    first_failed = models.FloatField(_("first failed"))
    last_failed = models.FloatField(_("last failed"))
    retry_at = models.FloatField(_("next retry"), null=True)  # None: quarantined
    fence = models.BigIntegerField(default=0)  # of the last run that tried it
    cause = models.CharField(max_length=10, default="error")
    postponements = models.IntegerField(default=0)  # How often in a row it has given way.
    released_at = models.FloatField(null=True)  # When a person let it out of quarantine, until it is back there.
    error = models.TextField(_("error"), default="")
    traceback = models.TextField(_("traceback"), default="")
    # What `run` said on the item's first attempt. Both are None in an item that release 0.2 stored.
    scheduled_for = models.FloatField(null=True)
    last_success = models.FloatField(null=True)  # 0 if the task had never succeeded.
    # The period that the item is owed. `until` is None if the task has read no period.
    since = models.FloatField(null=True)
    until = models.FloatField(null=True)

    class Meta:
        verbose_name = _("failed item")
        verbose_name_plural = _("failed items")
        default_permissions = ("view",)
        permissions = (("retry_faileditem", "Can retry failed item"), ("dismiss_faileditem", "Can dismiss failed item"))
        constraints = (models.UniqueConstraint(fields=("task", "digest"), name="maintenance_item_once"),)
        indexes = (
            models.Index(fields=("task", "retry_at"), name="maintenance_item_retry"),
            models.Index(fields=("task", "released_at"), name="maintenance_item_released"),
            models.Index(fields=("last_failed",), name="maintenance_item_failed"),
        )

    def __str__(self) -> str:
        return f"{self.task}: {text.readable_key(self.key)}"
