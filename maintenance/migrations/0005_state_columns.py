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
        ),
        migrations.AddIndex("taskstate", models.Index(fields=["kind", "task"], name="maintenance_state_kind")),
        *rename("control", resumed_at="pause_changed_at"),
        *add(
            "control",
            revision=models.BigIntegerField(default=0),
            process_wanted_at=models.FloatField(null=True),
            missed_slots=models.IntegerField(default=0),
            alerted_failure=models.BigIntegerField(default=0),
            expired_totals=models.TextField(null=True),
        ),
        *add("run", parent=models.CharField(default="", max_length=150)),
        migrations.AddIndex("run", models.Index(fields=["parent", "id"], name="maintenance_run_parent")),
        *add(
            "faileditem",
            cause=models.CharField(default="error", max_length=10),
            postponements=models.IntegerField(default=0),
            released_at=models.FloatField(null=True),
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
    ]
