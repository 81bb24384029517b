"""Adds the columns and tables of release 0.3. The next migration fills them."""

from typing import Any

from django.db import migrations, models


def rename(model: str, **names: str) -> list[Any]:
    return [migrations.RenameField(model, old, new) for old, new in names.items()]


def add(model: str, **fields: Any) -> list[Any]:
    return [migrations.AddField(model, name, field) for name, field in fields.items()]


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0004_split_passes")]

    operations = [
        *rename(
            "taskstate",
            holder="owner",
            place="progress",
            rest_until="cooldown_until",
            wait_until="backoff_until",
            streak="consecutive_failures",
            watermark="last_complete_pass_at",
            calendar_at="slots_served_until",
            held_since="throttled_since",
            held_why="throttle_reason",
        ),
        migrations.AddField("taskstate", "task", models.CharField(default="", max_length=150), preserve_default=False),
        *add(
            "taskstate",
            key=models.CharField(default="", max_length=150),
            kind=models.CharField(default="task", max_length=10),
            backlog=models.TextField(null=True),
            idle_seconds=models.FloatField(default=0),
            put_off_for=models.FloatField(default=0),
            put_off_by=models.CharField(default="", max_length=10),
            failure_is_final=models.BooleanField(default=False),
            health=models.CharField(default="new", max_length=20),
            problems=models.CharField(default="", max_length=100),
            pass_open=models.BooleanField(default=False),
            items_quarantined=models.BigIntegerField(default=0),
            judge_at=models.FloatField(null=True),
            judged_options=models.CharField(default="", max_length=16),
            judged_revision=models.BigIntegerField(default=0),
            setback=models.CharField(default="", max_length=20),
            last_items_failed=models.BigIntegerField(default=0),
            brake=models.TextField(null=True),
            period_since=models.FloatField(null=True),
            died_in_work_from=models.FloatField(null=True),
        ),
        migrations.AddIndex("taskstate", models.Index(fields=["kind", "task"], name="maintenance_state_kind")),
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
        *rename("control", resumed_at="pause_changed_at"),
        *add(
            "control",
            revision=models.BigIntegerField(default=0),
            process_wanted_at=models.FloatField(null=True),
            missed_slots=models.IntegerField(default=0),
            alerted_failure=models.BigIntegerField(default=0),
            expired_totals=models.TextField(null=True),
            approval=models.TextField(null=True),
            round_total=models.TextField(null=True),
            forced_by=models.CharField(default="", max_length=255),
            forced_past_throttle=models.BooleanField(default=False),
        ),
        *add(
            "run",
            parent=models.CharField(default="", max_length=150),
            deletes=models.JSONField(default=dict, verbose_name="deleted rows"),
            blocked=models.BigIntegerField(default=0, verbose_name="protected rows"),
            started_by=models.CharField(default="", max_length=255, verbose_name="started by"),
        ),
        migrations.AddIndex("run", models.Index(fields=["items_failed"], name="maintenance_run_items_failed")),
        migrations.AddIndex("run", models.Index(fields=["duration"], name="maintenance_run_duration")),
        migrations.AddIndex("run", models.Index(fields=["parent", "id"], name="maintenance_run_parent")),
        *add(
            "faileditem",
            cause=models.CharField(default="error", max_length=10),
            postponements=models.IntegerField(default=0),
            released_at=models.FloatField(null=True),
            scheduled_for=models.FloatField(null=True),
            last_success=models.FloatField(null=True),
            since=models.FloatField(null=True),
            until=models.FloatField(null=True),
        ),
        migrations.AddIndex(
            "faileditem", models.Index(fields=["task", "released_at"], name="maintenance_item_released")
        ),
        migrations.RenameModel("Fact", "KeyValue"),
        migrations.CreateModel(
            "Delivery",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "alert",
                    models.ForeignKey("maintenance.alert", models.CASCADE, related_name="deliveries", db_index=False),
                ),
                ("channel", models.CharField(max_length=255)),
                ("status", models.CharField(max_length=10)),
                ("refusals", models.IntegerField(default=0)),
                ("retry_at", models.FloatField(default=0)),
            ],
            options={
                "default_permissions": (),
                "constraints": [models.UniqueConstraint(fields=("alert", "channel"), name="maintenance_delivery_once")],
            },
        ),
        migrations.CreateModel(
            "ChannelFailure",
            [
                ("channel", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("since", models.FloatField()),
                ("failures", models.IntegerField(default=0)),
                ("error", models.TextField(default="")),
                ("times_down", models.IntegerField(default=0)),
                ("retry_at", models.FloatField(default=0)),
                ("takes_new_alerts", models.BooleanField(default=False)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            "Incident",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("task", models.CharField(default="", max_length=150)),
                ("service", models.CharField(default="", max_length=255)),
                ("kind", models.CharField(max_length=20)),
                ("status", models.CharField(max_length=10)),
                ("opened_at", models.FloatField()),
                ("flapping", models.BooleanField(default=False)),
                ("clear_since", models.FloatField(null=True)),
            ],
            options={
                "default_permissions": (),
                "constraints": [
                    models.UniqueConstraint(fields=("task", "service", "kind"), name="maintenance_incident_once")
                ],
            },
        ),
        migrations.CreateModel(
            "Cluster",
            [
                ("name", models.CharField(max_length=255, primary_key=True, serialize=False)),
                ("swept_at", models.FloatField(null=True)),
                ("busy_at", models.FloatField(null=True)),
                ("sweep_sent_at", models.FloatField(null=True)),
                ("awaited_since", models.FloatField(null=True)),
            ],
            options={"default_permissions": ()},
        ),
        migrations.CreateModel(
            "FileRemoval",
            [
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
