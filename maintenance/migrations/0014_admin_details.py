"""Stores who asked for a run and what went wrong in a job's last one, and indexes two filters of the list of runs."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0013_earlier_passes")]

    operations = [
        migrations.AddField("control", "forced_by", models.CharField(default="", max_length=255)),
        migrations.AddField("control", "forced_past_throttle", models.BooleanField(default=False)),
        migrations.AddField("taskstate", "last_items_failed", models.BigIntegerField(default=0)),
        migrations.AddField("taskstate", "setback", models.CharField(default="", max_length=20)),
        migrations.AddField(
            "run", "started_by", models.CharField(default="", max_length=255, verbose_name="started by")
        ),
        migrations.AddIndex("run", models.Index(fields=["items_failed"], name="maintenance_run_items_failed")),
        migrations.AddIndex("run", models.Index(fields=["duration"], name="maintenance_run_duration")),
    ]
