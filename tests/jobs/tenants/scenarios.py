"""What test_tenant_schemas.py does inside a django-tenants site, where sessions are both shared and per tenant."""

import threading
from contextlib import contextmanager, suppress
from datetime import timedelta

import psycopg
from django.conf import settings
from django.contrib.sessions.models import Session
from django.db import connection, transaction
from django.utils import timezone
from django_tenants.utils import schema_context, tenant_context

from maintenance import Purge, run_now, task
from maintenance.contrib import clear_sessions, delete_older_than, keep_newest, run_command
from maintenance.models import Control, FailedItem
from maintenance.testing import run_task
from tests.jobs.tenants.accounts.models import Tenant
from tests.support.processes import Journal
from tests.support.servers import wait_for

SCHEMAS = ("public", "one", "two")


def names():
    return [each.schema_name for each in Tenant.objects.all()]


def declare_isolated():
    @task(name="isolated", isolate=True)
    def isolated():
        Journal(settings.JOURNAL).write("in", [connection.schema_name, type(connection.tenant).__name__])

    run_command("clearsessions", name="isolated_command", isolate=True, for_each=lambda: Tenant.objects.all())


def start():
    """Give each schema two expired sessions and one that is valid."""
    for schema in SCHEMAS[1:]:
        Tenant.objects.filter(schema_name=schema).exists() or Tenant.objects.bulk_create([Tenant(schema_name=schema)])
        connection.cursor().execute(
            f"CREATE SCHEMA IF NOT EXISTS {schema};"
            f"CREATE TABLE IF NOT EXISTS {schema}.django_session (LIKE public.django_session INCLUDING ALL)"
        )
    for schema in SCHEMAS:
        with schema_context(schema):
            Session.objects.all().delete()
            for days in (-9, -8, 1):
                Session.objects.create(pk=str(days), expire_date=timezone.now() + timedelta(days))


def left(*schemas):
    with connection.cursor() as cursor:
        count = "SELECT count(*) FROM {}.django_session"
        return [cursor.execute(count.format(each)).fetchone()[0] for each in schemas or SCHEMAS]


def elsewhere():
    return psycopg.connect(**connection.get_connection_params() | {"autocommit": True})


def drop(schema):
    with elsewhere() as other:
        other.execute(f"DROP SCHEMA {schema} CASCADE")


def ready_made_tasks_work_in_each_schema():
    declarations = [
        clear_sessions,
        lambda **options: delete_older_than(Session, "expire_date", "1d", **options),
        lambda **options: keep_newest(Session, "expire_date", 1, **options),
        lambda **options: run_command("clearsessions", **options),
    ]
    for number, declare in enumerate(declarations):
        for kind, subjects in {"names": names, "rows": lambda: Tenant.objects.all()}.items():
            start()
            declare(name=f"{kind}{number}", for_each=subjects)
            result = run_now(f"{kind}{number}")
            assert (result.status, left()) == ("succeeded", [3, 1, 1]), (kind, number, result, left())


def a_missing_schema_or_table_is_refused():
    clear_sessions(name="missing", for_each=lambda: ["nowhere"])
    assert "The schema 'nowhere' does not exist" in run_now("missing").error
    connection.cursor().execute("DROP TABLE one.django_session")
    clear_sessions(name="shared", for_each=lambda: ["one"])
    assert "has no table of its own for sessions.Session" in run_now("shared").error
    assert left("public") == [3]


def isolated_runs_are_in_the_right_schema():
    run_now("isolated")
    with tenant_context(Tenant.objects.get(schema_name="one")):
        run_now("isolated")
    with schema_context("two"):
        run_now("isolated")
    seen = Journal(settings.JOURNAL).values("in")
    assert seen == [["public", "FakeTenant"], ["one", "Tenant"], ["two", "FakeTenant"]], seen
    assert (run_now("isolated_command").status, left()) == ("succeeded", [3, 1, 1])


def for_each_is_called_in_public_and_the_run_in_its_callers_schema():
    seen = []
    task(name="where", for_each=lambda: [connection.schema_name])(
        lambda run: seen.append((run.subject, connection.schema_name))
    )
    with schema_context("one"):
        run_now("where")
        assert connection.schema_name == "one"
    assert seen == [("public", "one")], seen


class OwnPurge(Purge):
    page_size = 1

    def around_run(self):
        return schema_context(self.run.subject)

    def items(self):
        return Session.objects.all()


def a_deleted_tenants_open_pass_leaves():
    task(name="open_pass", for_each=names)(OwnPurge)
    run_task("open_pass/one", interrupt_after=1)
    Tenant.objects.get(schema_name="one").delete(force_drop=True)
    run_now("open_pass/one")
    assert Control.objects.get(name="open_pass/one").left_at
    assert left("public") == [3]


def a_schema_that_is_dropped_between_pages_fails_the_run():
    @task(name="between_pages", for_each=lambda: ["one"])
    class Dropping(OwnPurge):
        def process_page(self, items):
            super().process_page(items)
            transaction.on_commit(lambda: drop("one"))

    result = run_now("between_pages")
    assert (result.status, result.processed, left("public")) == ("failed", 1, [3]), result
    assert "The schema 'one' does not exist" in result.error
    assert not FailedItem.objects.exists()


@contextmanager
def dropped_while_the_next_statement_waits():
    with elsewhere() as other, elsewhere() as watcher:
        other.execute("BEGIN; DROP SCHEMA one CASCADE")

        def commit():
            wait_for(lambda: watcher.execute("SELECT count(*) FROM pg_locks WHERE NOT granted").fetchone()[0])
            other.execute("COMMIT")

        thread = threading.Thread(target=commit)
        thread.start()
        try:
            yield
        finally:
            thread.join()


def a_statement_that_races_the_drop_is_rolled_back_even_if_the_task_hides_the_error():
    def body():
        with schema_context("one"), dropped_while_the_next_statement_waits(), suppress(Exception):
            connection.cursor().execute("/* a comment */ DELETE FROM django_session")

    for atomic in (False, True):
        start()
        task(name=f"race{atomic}", atomic=atomic)(body)
        run_now(f"race{atomic}")
        assert left("public") == [3], atomic


def all_kinds_of_statement_still_work_in_a_schema():
    @task(name="kinds")
    def kinds():
        with schema_context("one"), connection.cursor() as cursor:
            cursor.execute("VACUUM django_session")
            cursor.execute("CREATE INDEX CONCURRENTLY ON django_session (session_data)")
            cursor.executemany("UPDATE django_session SET session_data = %s", [["a"], ["b"]])
            with suppress(Exception):
                cursor.execute("SELECT 1 / 0")
            return sum(each.session_data == "b" for each in Session.objects.iterator(chunk_size=1))

    assert (result := run_now("kinds")).processed == 3, result
