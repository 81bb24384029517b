from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("maintenance", "0011_file_removals")]

    operations = [
        migrations.AddField("faileditem", "since", models.FloatField(null=True)),
        migrations.AddField("faileditem", "until", models.FloatField(null=True)),
    ]
