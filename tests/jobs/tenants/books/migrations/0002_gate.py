from django.db import migrations

from maintenance.migration import RequireFinished


class Migration(migrations.Migration):
    dependencies = [("books", "0001_initial")]
    operations = [RequireFinished("job", unless_empty="books.Entry")]
