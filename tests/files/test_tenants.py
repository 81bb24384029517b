"""References in every django-tenants schema. The assertions are in tenant_scenario.py."""

from contextlib import closing

from tests.jobs.test_tenants import TenantSite
from tests.support.marks import on_postgresql


@on_postgresql
def test_each_schema_is_searched_and_each_tenant_loses_only_its_own_files(database, databases, tmp_path):
    with closing(TenantSite(tmp_path, databases.servers["postgresql"], "tenants_with_files")) as site:
        site.settings["MEDIA_ROOT"] = str(tmp_path / "media")
        site.must("migrate_schemas", "--shared")
        site.python("from tests.files import tenant_scenario\ntenant_scenario.main()")
