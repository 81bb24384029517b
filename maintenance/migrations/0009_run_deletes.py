"""Stores with each run of a purge how many rows it deleted and passed over."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0008_item_times")]

    operations = [
        migrations.AddField("run", "deletes", models.JSONField(default=dict, verbose_name="deleted rows")),
        migrations.AddField("run", "blocked", models.BigIntegerField(default=0, verbose_name="protected rows")),
    ]
