"""The tables. They are not a public interface: use the command, the admin or the probes.

Times are seconds since the epoch, so that neither USE_TZ nor a session's zone can shift them.
Nothing has a foreign key to the state row: on MySQL each insert would share-lock it.
"""

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import models
from django.utils.translation import gettext_lazy as _

if not apps.is_installed("maintenance"):  # Django's own error would speak of an app_label
    raise ImproperlyConfigured('Add "maintenance" to INSTALLED_APPS, then run `manage.py migrate`.')


class TaskState(models.Model):
    """Written only by a task's holder, or by whoever ends its run. See rules.state.Record."""

    name = models.CharField(primary_key=True, max_length=150)
    first_seen = models.FloatField()
    revision = models.BigIntegerField(default=0)
    fence = models.BigIntegerField(default=0)
    lease_until = models.FloatField(null=True)
    holder = models.TextField(default="")
    hung = models.BooleanField(default=False)
    place = models.TextField(default="")
    slot = models.FloatField(null=True)
    calendar_at = models.FloatField(null=True)
    served_at = models.FloatField(null=True)
    nudges_served = models.BigIntegerField(default=0)
    force_served = models.FloatField(default=0)
    rest_until = models.FloatField(default=0)
    wait_until = models.FloatField(default=0)
    watermark = models.FloatField(null=True)
    last_run = models.FloatField(null=True)
    last_duration = models.FloatField(default=0)
    last_success = models.FloatField(null=True)
    last_status = models.CharField(max_length=20, default="")
    last_reason = models.CharField(max_length=20, default="")
    last_error = models.TextField(default="")
    streak = models.BigIntegerField(default=0)
    overruns = models.BigIntegerField(default=0)
    runs = models.BigIntegerField(default=0)
    failures = models.BigIntegerField(default=0)
    processed = models.BigIntegerField(default=0)
    items_failed = models.BigIntegerField(default=0)
    tallies = models.TextField(default="")
    finished_at = models.FloatField(null=True)
    held_since = models.FloatField(null=True)
    held_why = models.TextField(null=True)
    split = models.TextField(null=True)

    class Meta:
        verbose_name = _("task")
        verbose_name_plural = _("tasks")
        default_permissions = ("view",)
        permissions = (
            ("run_task", "Can run task"),
            ("pause_task", "Can pause and resume task"),
            ("unlock_task", "Can unlock task"),
            ("rewind_task", "Can rewind task"),
        )

    def __str__(self) -> str:
        return self.name


class Control(models.Model):
    """What others write while a run is under way.

    It is a row of its own because, at REPEATABLE READ, any write to the state row would fail the
    run's open transaction, and because a visitor's nudge must not wait for that row.
    """

    name = models.CharField(primary_key=True, max_length=150)
    paused = models.BooleanField(default=False)
    resumed_at = models.FloatField(default=0)
    nudges = models.BigIntegerField(default=0)
    nudged_at = models.FloatField(default=0)
    forced_at = models.FloatField(default=0)
    queued_until = models.FloatField(default=0)
    beat_fence = models.BigIntegerField(default=0)
    beat_until = models.FloatField(default=0)
    beat_hung = models.BooleanField(default=False)
    # For one of a task's several jobs. See rules.state.State.
    parent = models.CharField(max_length=150, null=True)
    subject = models.TextField(null=True)
    round_slot = models.FloatField(null=True)
    left_at = models.FloatField(null=True)
    ready_at = models.FloatField(null=True)
    last_turn = models.FloatField(null=True)

    class Meta:
        default_permissions = ()
        indexes = (models.Index(fields=("parent", "ready_at"), name="maintenance_control_ready"),)


class Run(models.Model):
    task = models.CharField(_("task"), max_length=150)
    started = models.FloatField(_("started"))
    duration = models.FloatField(_("duration"))
    status = models.CharField(_("status"), max_length=20)
    reason = models.CharField(_("reason"), max_length=20)
    trigger = models.CharField(_("trigger"), max_length=20)
    processed = models.BigIntegerField(_("processed"), default=0)
    items_failed = models.BigIntegerField(_("items failed"), default=0)
    counters = models.JSONField(_("counters"), default=dict)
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
            models.Index(fields=("task", "status", "started"), name="maintenance_run_status"),
            # For the admin's filters.
            models.Index(fields=("started",), name="maintenance_run_started"),
            models.Index(fields=("status", "id"), name="maintenance_run_outcome"),
            models.Index(fields=("host", "id"), name="maintenance_run_host"),
            models.Index(fields=("release", "id"), name="maintenance_run_release"),
        )

    def __str__(self) -> str:
        return f"{self.task} #{self.pk}"


class FailedItem(models.Model):
    """The ledger."""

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
    error = models.TextField(_("error"), default="")
    traceback = models.TextField(_("traceback"), default="")

    class Meta:
        verbose_name = _("failed item")
        verbose_name_plural = _("failed items")
        default_permissions = ("view",)
        permissions = (("retry_faileditem", "Can retry failed item"), ("dismiss_faileditem", "Can dismiss failed item"))
        constraints = (models.UniqueConstraint(fields=("task", "digest"), name="maintenance_item_once"),)
        indexes = (
            models.Index(fields=("task", "retry_at"), name="maintenance_item_retry"),
            models.Index(fields=("last_failed",), name="maintenance_item_failed"),
        )

    def __str__(self) -> str:
        return f"{self.task}: {self.key}"


class Fact(models.Model):
    """The last known value of something: an observed state, a notice given, a cluster's stamp."""

    kind = models.CharField(max_length=20)
    task = models.CharField(max_length=150, default="")
    digest = models.CharField(max_length=64)
    value = models.TextField(default="")  # ASCII JSON
    seen = models.FloatField()

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("kind", "task", "digest"), name="maintenance_fact_once"),)
        indexes = (models.Index(fields=("seen",), name="maintenance_fact_seen"),)


class Alert(models.Model):
    """The outbox. A channel reads `task`, `kind` and `text`."""

    task = models.CharField(_("task"), max_length=150, default="")  # empty when it is about the site
    kind = models.CharField(_("kind"), max_length=20)
    text = models.TextField(_("text"))
    raised = models.FloatField(_("raised"))
    sent_to = models.TextField(_("sent to"), default="")  # each channel's path, between spaces
    delivered = models.FloatField(_("delivered"), null=True, db_index=True)  # once every channel has it
    # What it is about. Either row may since have been pruned or dismissed.
    run_id = models.BigIntegerField(null=True)
    item_id = models.BigIntegerField(null=True)

    class Meta:
        verbose_name = _("alert")
        verbose_name_plural = _("alerts")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.task}: {self.kind}" if self.task else self.kind
