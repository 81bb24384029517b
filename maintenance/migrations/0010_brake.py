"""Adds what the brake stores, the permission to approve a pass, and where a task's last period ended."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0009_run_deletes")]

    operations = [
        migrations.AddField("taskstate", "brake", models.TextField(null=True)),
        migrations.AddField("control", "approval", models.TextField(null=True)),
        migrations.AddField("control", "round_total", models.TextField(null=True)),
        migrations.AddField("taskstate", "period_since", models.FloatField(null=True)),
        migrations.AddField("taskstate", "died_in_work_from", models.FloatField(null=True)),
        migrations.AlterModelOptions(
            "taskstate",
            {
                "verbose_name": "task",
                "verbose_name_plural": "tasks",
                "default_permissions": ("view",),
                "permissions": (
                    ("run_task", "Can run task"),
                    ("pause_task", "Can pause and resume task"),
                    ("unlock_task", "Can unlock task"),
                    ("rewind_task", "Can rewind task"),
                    ("approve_task", "Can approve a large pass"),
                ),
            },
        ),
    ]
