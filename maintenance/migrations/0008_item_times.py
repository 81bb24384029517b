"""Stores with each failed item the times that its first attempt was given."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0007_remove_sent_to")]

    operations = [
        migrations.AddField("faileditem", "scheduled_for", models.FloatField(null=True)),
        migrations.AddField("faileditem", "last_success", models.FloatField(null=True)),
    ]
