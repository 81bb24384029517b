"""Adds the queue of files that purges have yet to remove."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("maintenance", "0010_brake"),
    ]

    operations = [
        migrations.CreateModel(
            name="FileRemoval",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", models.CharField(max_length=150)),
                ("name", models.TextField()),
                ("field", models.TextField()),
                ("location", models.TextField()),
                ("database", models.CharField(max_length=255)),
                ("schemas", models.TextField()),
                ("queued_at", models.FloatField()),
                ("tried_at", models.FloatField(default=0)),
                ("retry_at", models.FloatField()),
                ("failing_since", models.FloatField(null=True)),
                ("error", models.TextField(default="")),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["task", "tried_at"], name="maintenance_removal_task"),
                    models.Index(fields=["retry_at"], name="maintenance_removal_retry"),
                    models.Index(fields=["failing_since"], name="maintenance_removal_failing"),
                ],
            },
        ),
    ]
