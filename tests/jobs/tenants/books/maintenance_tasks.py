import time

from django.conf import settings
from django.db import connection
from django.db.models import F
from django_tenants.utils import tenant_context

from maintenance import Batch, task
from tests.jobs.tenants.accounts.models import Tenant
from tests.jobs.tenants.books.models import Entry
from tests.support.processes import Journal


@task(name="job", once=True, budget=0.5, cooldown=0, for_each=lambda: Tenant.objects.order_by("pk"))
class Job(Batch):
    def around_run(self):
        self.began = time.time()
        return tenant_context(self.run.subject)

    def items(self):
        return Entry.objects.all()

    def process(self, entry):
        schema = self.run.subject.schema_name
        Entry.objects.filter(pk=entry.pk).update(done=F("done") + 1, subject=schema, run=self.began)
        if schema == "failing":
            connection.cursor().execute("SELECT 1 / 0")
        time.sleep(0.002)


@task(name="careless", probability=1, cooldown=0.5)
def careless():
    """Leaves its thread in a schema from which not even the shared tables can be seen."""
    Journal(settings.JOURNAL).write("began in", connection.schema_name)
    connection.set_schema("t1", include_public=False)
