"""The files that purges have yet to remove."""

from django.db import models


class FileRemoval(models.Model):
    """A file whose row a purge has deleted. This row goes once the file is removed, or is found to be still in use."""

    task = models.CharField(max_length=150)  # The name of the task or the job. Empty once that has been forgotten.
    name = models.TextField()  # ASCII JSON: the file's name in its storage.
    field = models.TextField()  # The label of the FileField that held the name, as in "shop.Upload.file".
    location = models.TextField()  # ASCII JSON: the folder or bucket that the field's storage pointed at.
    database = models.CharField(max_length=255)  # The alias of the deleted row's database.
    schemas = models.TextField()  # ASCII JSON: the django-tenants schemas that the purge was in.
    queued_at = models.FloatField()
    tried_at = models.FloatField(default=0)
    retry_at = models.FloatField()
    failing_since = models.FloatField(null=True)
    error = models.TextField(default="")

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(fields=("task", "tried_at"), name="maintenance_removal_task"),
            models.Index(fields=("retry_at",), name="maintenance_removal_retry"),
            models.Index(fields=("failing_since",), name="maintenance_removal_failing"),
        )

    def __str__(self) -> str:
        return f"{self.task}: {self.name}"
