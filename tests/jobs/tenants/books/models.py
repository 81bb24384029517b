from django.db import connection, models
from django_tenants.utils import tenant_context

from tests.jobs.tenants.accounts.models import Tenant


class Entry(models.Model):
    done = models.IntegerField(default=0)
    subject = models.TextField(null=True)  # the tenant that the job was for
    run = models.FloatField(null=True)  # when the run that handled it began


def add_tenant(schema, entries, like=None):
    """With `like`, it copies that schema's table, which is far quicker than migrating."""
    tenant = Tenant(schema_name=schema)
    tenant.auto_create_schema = not like
    tenant.save(verbosity=0)
    if like:
        connection.cursor().execute(
            f"CREATE SCHEMA {schema}; CREATE TABLE {schema}.books_entry (LIKE {like}.books_entry INCLUDING ALL)"
        )
    with tenant_context(tenant):
        Entry.objects.bulk_create(Entry() for _ in range(entries))
    return tenant
