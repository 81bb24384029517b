"""What test_tenants.py does inside a django-tenants site."""

from pathlib import Path

from django.apps import apps
from django.conf import settings
from django.db import connection
from django_tenants.files.storage import TenantFileSystemStorage
from django_tenants.utils import schema_context

from maintenance.contrib import delete_orphan_files
from maintenance.testing import run_task
from tests.files.media import Media, purge
from tests.jobs.tenants.accounts.models import Tenant
from tests.site.shop.models import Portrait, Upload
from tests.support.clock import later
from tests.support.shortcuts import watch


def main():
    media = Media(Path(settings.MEDIA_ROOT))
    Tenant.objects.bulk_create([Tenant(schema_name="one")])  # The schema "two" has outlived its tenant.
    for schema in ("one", "two"):
        connection.cursor().execute(f"CREATE SCHEMA {schema}")
        with schema_context(schema), connection.schema_editor() as editor:
            for model in apps.get_app_config("shop").get_models():
                if model.__name__ in ("Album", "Upload", "Scan", "Portrait"):
                    editor.create_model(model)
        with schema_context(schema):
            media.upload(f"uploads/{schema}", "uploads/both")

    media.add("uploads/orphan")
    delete_orphan_files("uploads", older_than="1d", name="sweep")
    assert run_task("sweep", raise_errors=True).processed == 1
    assert media.names() == ["uploads/both", "uploads/one", "uploads/two"]

    purge(options={"name": "uploads"}, around_run=lambda self: schema_context("one"))
    run_task("uploads", raise_errors=True)
    assert media.names() == ["uploads/both", "uploads/two"]

    # With a folder for each tenant, the same name means another file. The watchdog must find the right one.
    Portrait.picture.field.storage = TenantFileSystemStorage()
    for schema in ("one", "two"):
        media.add(f"{schema}/face")
        with schema_context(schema):
            Portrait.objects.create(picture="face")
    purge(Portrait.plain.all, {"name": "faces"}, around_run=lambda self: schema_context("one"))
    TenantFileSystemStorage.delete = None
    run_task("faces", raise_errors=True)
    assert "one/face" in media.names()
    del TenantFileSystemStorage.delete
    later(120)
    watch()
    assert media.names() == ["two/face", "uploads/both", "uploads/two"], media.names()
    with schema_context("two"):
        assert Upload.objects.count() == 2
