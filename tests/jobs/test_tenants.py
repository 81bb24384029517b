"""django-tenants on PostgreSQL, with the site in tenants/. Every task runs in a process of that site."""

from itertools import count

import pytest
from django.conf import settings

from tests.support.marks import on_postgresql
from tests.support.processes import Site
from tests.support.servers import HOST, wait_for

SHARED = ["django_tenants", "tests.jobs.tenants.accounts", "django_q", "maintenance"]
SHARED += [f"django.contrib.{app}" for app in ("admin", "auth", "contenttypes", "sessions", "messages")]
OWN = ["tests.jobs.tenants.books"]
SETTINGS = {
    "INSTALLED_APPS": [*SHARED, *OWN, "tests.site.shop"],
    "SHARED_APPS": SHARED,
    "TENANT_APPS": OWN,
    "TENANT_MODEL": "accounts.Tenant",
    "TENANT_DOMAIN_MODEL": "accounts.Domain",
    "DATABASE_ROUTERS": ["django_tenants.routers.TenantSyncRouter"],
    "MIDDLEWARE": ["django_tenants.middleware.main.TenantMainMiddleware", *settings.MIDDLEWARE],
}
ENGINE = {"ENGINE": "django_tenants.postgresql_backend", "CONN_MAX_AGE": 60}
SMALL = [f"t{number}" for number in range(1, 49)]
SIZES = {"large": 500, "failing": 5, **dict.fromkeys(SMALL, 5)}  # the awkward two are first in line
_copies = count()


class TenantSite(Site):
    def __init__(self, folder, server, name, template="template0"):
        super().__init__(folder)
        config = server.create_database(f"{name} TEMPLATE {template}") | ENGINE | {"NAME": name}
        self.settings = SETTINGS | {"DATABASES": {"default": config}, "JOURNAL": str(self.journal.path)}
        self.server, self.name = server, name

    def must(self, *arguments):
        said = self.manage(*arguments)
        assert said.returncode == 0, said.stdout + said.stderr

    def python(self, source):
        self.must("shell", "--command", f"from tests.jobs.tenants.books.models import *\n{source}")

    def query(self, sql):
        with self.server.connect(self.name) as connection:
            cursor = connection.execute(sql)
            return cursor.description and cursor.fetchall()

    def entries(self, schemas, columns="done, subject"):
        return self.query(" UNION ALL ".join(f"SELECT '{each}', {columns} FROM {each}.books_entry" for each in schemas))

    def handled(self, schemas):
        return all(done for _, done, _ in self.entries(schemas))


@pytest.fixture
def tenants(database, databases, tmp_path):
    """A copy of a database with 50 schemas, which is made once."""
    server = databases.servers["postgresql"]
    if not (number := next(_copies)):
        first = TenantSite(tmp_path, server, "fifty_tenants")
        first.must("migrate_schemas", "--shared")
        calls = [(each, size, None if each in ("large", "t1") else "large") for each, size in SIZES.items()]
        first.python(f"[add_tenant(*each) for each in {calls}][2].domains.create(domain={HOST!r})")
    site = TenantSite(tmp_path, server, f"tenants_{number}", template="fifty_tenants")
    yield site
    site.close()


@pytest.mark.slow
@on_postgresql
@pytest.mark.parametrize("trigger", ["thread", "inline", "qcluster", "command"])
def test_each_tenants_rows_are_handled_once_in_its_own_schema_and_nobody_waits_for_another(tenants, trigger):
    def until_handled(schemas, *arguments):
        if trigger == "command":
            tenants.manage("maintenance", "run", *arguments)
            assert tenants.handled(schemas)
        elif trigger == "qcluster":
            tenants.must("maintenance", "run", "--due", "--queue")  # or the first sweep is half a minute away
            wait_for(lambda: tenants.handled(schemas), 120)
        else:
            tenants.visit_until(lambda: tenants.handled(schemas), 120)

    if trigger == "qcluster":
        tenants.start("django", "qcluster")
        tenants.python("from tests.support.tables import stamp_cluster\nstamp_cluster('test')")
    elif trigger != "command":
        tenants.settings["MAINTENANCE"] = {"MODE": trigger}
        tenants.serve(workers=2)
    until_handled(["large", *SMALL], "job")
    tenants.python("from maintenance import nudge\nadd_tenant('late', 5)\nnudge('job')")
    until_handled(["late"], "--due")

    sizes = SIZES | {"late": 5}
    expected = [(each, 0, None) if each == "failing" else (each, 1, each) for each in sizes for _ in range(sizes[each])]
    assert tenants.entries(sizes) == expected
    failed = tenants.query("SELECT DISTINCT task FROM maintenance_run WHERE status = 'failed'")
    assert failed == tenants.query("SELECT DISTINCT task FROM maintenance_faileditem") == [("job/2",)]
    runs = {each: set() for each in sizes}
    for schema, began in tenants.entries(sizes, "run"):
        runs[schema].add(began)
    assert len(runs["large"]) > 2
    for each in SMALL:
        assert sum(began < max(runs[each]) for began in runs["large"]) <= len(runs[each])


@pytest.mark.slow
@on_postgresql
@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_a_run_inherits_no_schema_from_a_visitor_or_from_the_run_before_it(tenants, mode):
    tenants.settings["MAINTENANCE"] = {"MODE": mode, "TASKS": {"job": {"enabled": False}}}
    tenants.serve()
    tenants.visit_until(lambda: len(tenants.journal.values("began in")) >= 3)
    assert set(tenants.journal.values("began in")) == {"public"}
    assert tenants.query("SELECT runs > 1, failures FROM maintenance_taskstate WHERE name = 'careless'") == [(True, 0)]


@pytest.mark.slow
@on_postgresql
def test_a_tenants_migration_waits_for_every_tenants_backfill(tenants):
    tenants.query("DELETE FROM t1.django_migrations WHERE name = '0002_gate'")
    tenants.manage("maintenance", "run", "job")
    assert "job/2 has" in tenants.manage("migrate_schemas", "--schema=t1").stderr
    tenants.query("DELETE FROM accounts_tenant WHERE schema_name = 'failing'")
    tenants.python("from maintenance import nudge\nnudge('job')")
    tenants.must("maintenance", "run", "job", "--due")
    # The tenant may only be suspended, so a person has to say that its half-done rows no longer matter.
    assert "maintenance forget job/2" in tenants.manage("migrate_schemas", "--schema=t1").stderr
    tenants.must("maintenance", "forget", "job/2")
    tenants.must("migrate_schemas", "--schema=t1")


def by_type(shared, own):
    types = {"public": {"APPS": shared}, "shop": {"APPS": own}}
    return {"HAS_MULTI_TYPE_TENANTS": True, "TENANT_TYPES": types, "MULTI_TYPE_DATABASE_FIELD": "type"}


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"SHARED_APPS": ["maintenance.apps.MaintenanceConfig"]}, ""),
        ({"SHARED_APPS": [], "TENANT_APPS": ["maintenance"]}, "is not among SHARED_APPS"),
        ({"TENANT_APPS": ["maintenance"]}, "is among TENANT_APPS"),
        (by_type(SHARED, OWN) | {"SHARED_APPS": []}, ""),
        (by_type([], SHARED), "is not among SHARED_APPS"),
    ],
)
def test_a_check_says_when_this_app_is_not_shared(site, changes, fault):
    site.settings = SETTINGS | {"DATABASES": {"default": ENGINE | {"NAME": "unused"}}} | changes
    said = site.manage("check", "--tag", "maintenance")
    assert (said.returncode, "maintenance.E010" in said.stderr) == (bool(fault), bool(fault)), said.stderr
    assert fault in said.stderr
