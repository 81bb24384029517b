from django.db import migrations, models


class Migration(migrations.Migration):
    operations = [
        migrations.CreateModel(
            "Entry",
            [
                ("id", models.BigAutoField(primary_key=True)),
                ("done", models.IntegerField(default=0)),
                ("subject", models.TextField(null=True)),
                ("run", models.FloatField(null=True)),
            ],
        )
    ]
