"""A job works in its own tenant's schema or not at all. The assertions are in tenants/scenarios.py."""

from contextlib import closing

import pytest

from tests.jobs.test_tenants import OWN, TenantSite
from tests.support.marks import on_postgresql

SCENARIOS = [
    "ready_made_tasks_work_in_each_schema",
    "a_missing_schema_or_table_is_refused",
    "isolated_runs_are_in_the_right_schema",
    "for_each_is_called_in_public_and_the_run_in_its_callers_schema",
    "a_deleted_tenants_open_pass_leaves",
    "a_schema_that_is_dropped_between_pages_fails_the_run",
    "a_statement_that_races_the_drop_is_rolled_back_even_if_the_task_hides_the_error",
    "all_kinds_of_statement_still_work_in_a_schema",
]
_templates = set()


@on_postgresql
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scenario(database, databases, tmp_path, scenario):
    server = databases.servers["postgresql"]
    if server not in _templates:
        TenantSite(tmp_path, server, "shared_only").must("migrate_schemas", "--shared")
        _templates.add(server)
    with closing(TenantSite(tmp_path, server, f"scenario_{SCENARIOS.index(scenario)}", "shared_only")) as site:
        site.settings["TENANT_APPS"] = [*OWN, "django.contrib.sessions"]
        imports = "from tests.jobs.tenants import scenarios\n"
        (tmp_path / "site_tasks.py").write_text(f"{imports}scenarios.declare_isolated()")
        site.python(f"{imports}scenarios.start()\nscenarios.{scenario}()")
