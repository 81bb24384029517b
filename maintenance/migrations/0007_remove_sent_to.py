"""Kept apart from the conversion, which MySQL would commit and then repeat if this step failed."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0006_convert_state")]

    operations = [migrations.RemoveField("alert", "sent_to")]
