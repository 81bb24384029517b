from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("maintenance", "0003_admin_lists"),
    ]

    operations = [
        migrations.AddField(
            model_name="taskstate",
            name="split",
            field=models.TextField(null=True),
        ),
    ]
