"""What the watchdog keeps."""

from django.db import models
from django.utils.translation import gettext_lazy as _


class KeyValue(models.Model):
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
