"""What the watchdog keeps: alerts and their deliveries, incidents, and signs of life from clusters."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class KeyValue(models.Model):
    """The last known value of something, such as a state that a task has observed. See store/key_values.py."""

    kind = models.CharField(max_length=20)
    task = models.CharField(max_length=150, default="")
    digest = models.CharField(max_length=64)  # The hash of the key, so that a key can have any length.
    value = models.TextField(default="")  # ASCII JSON
    seen = models.FloatField()

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("kind", "task", "digest"), name="maintenance_fact_once"),)
        indexes = (models.Index(fields=("seen",), name="maintenance_fact_seen"),)


class Alert(models.Model):
    """A message for the site's operators. A channel reads `task`, `kind` and `text`."""

    task = models.CharField(_("task"), max_length=150, default="")  # Empty when the alert is about the whole site.
    kind = models.CharField(_("kind"), max_length=20)
    text = models.TextField(_("text"))
    raised = models.FloatField(_("raised"))
    # When no channel was left to try. The alert's deliveries say which channels really got it.
    delivered = models.FloatField(_("delivered"), null=True, db_index=True)
    # The run or failed item that the alert is about. Either may since have been deleted.
    run_id = models.BigIntegerField(null=True)
    item_id = models.BigIntegerField(null=True)

    class Meta:
        verbose_name = _("alert")
        verbose_name_plural = _("alerts")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"{self.task}: {self.kind}" if self.task else self.kind


class Delivery(models.Model):
    """What became of one alert in one channel. There is no row until the channel has taken or refused the alert."""

    class Status(models.TextChoices):
        SENT = "sent"
        REFUSED = "refused"  # It will be offered again.
        DISMISSED = "dismissed"  # It was refused, and a person has given up on it.

    alert = models.ForeignKey(Alert, models.CASCADE, related_name="deliveries", db_index=False)
    channel = models.CharField(max_length=255)  # The dotted path of the channel's function.
    status = models.CharField(max_length=10)
    refusals = models.IntegerField(default=0)
    retry_at = models.FloatField(default=0)

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("alert", "channel"), name="maintenance_delivery_once"),)


class ChannelFailure(models.Model):
    """A channel that is failing. The row is deleted once the channel works and has no refused alert left."""

    channel = models.CharField(max_length=255, primary_key=True)  # A dotted path, or "PING_URL".
    since = models.FloatField()
    failures = models.IntegerField(default=0)
    error = models.TextField(default="")
    times_down = models.IntegerField(default=0)  # The tries in a row that found the channel down.
    retry_at = models.FloatField(default=0)  # Nothing is sent to a channel that is down before this time.
    takes_new_alerts = models.BooleanField(default=False)  # If so, only the alerts that it refused are failing.

    class Meta:
        default_permissions = ()


class Incident(models.Model):
    """A problem that has had its alert. A closed incident is kept for a while, to notice if the problem returns."""

    task = models.CharField(max_length=150, default="")  # Empty for a problem of the whole site.
    service = models.CharField(max_length=255, default="")  # The cluster or channel, if the problem is with one.
    kind = models.CharField(max_length=20)
    status = models.CharField(max_length=10)  # See rules/incidents.py, also for the fields below.
    opened_at = models.FloatField()
    flapping = models.BooleanField(default=False)
    clear_since = models.FloatField(null=True)

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("task", "service", "kind"), name="maintenance_incident_once"),)


class Cluster(models.Model):
    """The signs of life from one group of a queue's workers."""

    name = models.CharField(max_length=255, primary_key=True)
    swept_at = models.FloatField(null=True)  # When a worker last looked for due tasks, or finished a run.
    busy_at = models.FloatField(null=True)  # When its processes last said that they are alive but occupied.
    # A cluster with no scheduler is sent its sweeps by requests and by the command.
    sweep_sent_at = models.FloatField(null=True)
    awaited_since = models.FloatField(null=True)  # When the first sweep after its last answer was sent.

    class Meta:
        default_permissions = ()
