"""With django-tenants, a chosen row's key is never looked up in another schema."""

from contextlib import closing

import pytest

from tests.jobs.test_tenants import TenantSite
from tests.support.marks import on_postgresql

SCRIPT = """
from django import forms
from django_tenants.utils import schema_context
from maintenance import run_now, task
from tests.jobs.tenants.accounts.models import Tenant

def check():
    for name, model in (("own", Entry), ("shared", Tenant)):
        form = type("Form", (forms.Form,), {"row": forms.ModelChoiceField(model.objects.all())})
        task(name=name, form=form)(lambda run: None)
        with schema_context("first"):
            assert run_now(name, params={"row": 1}).status == "succeeded"
    with schema_context("second"):
        assert "chosen in the schema 'first'" in run_now("own/row=1").error
        assert run_now("shared/row=1").status == "succeeded"

add_tenant("first", 1, None), add_tenant("second", 1, None)
check()
"""


@pytest.mark.slow
@on_postgresql
def test_a_tenants_row_is_refused_in_another_schema_and_a_shared_row_is_not(database, databases, tmp_path):
    with closing(TenantSite(tmp_path, databases.servers["postgresql"], "form_tenants")) as site:
        site.must("migrate_schemas", "--shared")
        site.python(SCRIPT)
