from django.db import migrations

from maintenance.migration import RequireFinished


class Migration(migrations.Migration):
    operations = (RequireFinished("upgrade.backfill.finished"),)
