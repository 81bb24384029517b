"""RequireFinished, in real migrations of an app called "gated"."""

import io
import sys

import pytest
from django.core.management import CommandError, call_command
from django.db import connections, migrations
from django.db.migrations.writer import OperationWriter

from maintenance import run_now, task
from maintenance.migration import RequireFinished
from maintenance.models import FailedItem, TaskState
from maintenance.testing import run_task
from tests.adoption.manual import FreshSite
from tests.site.shop.models import Item
from tests.support import internals
from tests.support.batches import declare
from tests.support.marks import on_all_databases
from tests.support.shortcuts import later, make_items, trigger

MIGRATION = """
from django.db import migrations, models
from maintenance.migration import RequireFinished

class Migration(migrations.Migration):
    dependencies = {}
    operations = [{}]
"""
CREATE = 'migrations.CreateModel("Order", [("id", models.AutoField(primary_key=True))])'


def migrate(*arguments, **options):
    call_command("migrate", *arguments, verbosity=0, **options)


@pytest.fixture
def gate(database, tmp_path, settings, monkeypatch):
    """Writes the app, and migrates it up to the operation."""

    def write(operation='RequireFinished("job", unless_empty="gated.Order")', orders=1):
        (folder := tmp_path / "gated/migrations").mkdir(parents=True)
        for name in ("__init__.py", "../__init__.py", "../models.py"):
            (folder / name).touch()
        (folder / "0001_order.py").write_text(MIGRATION.format([], CREATE))
        (folder / "0002_gate.py").write_text(MIGRATION.format([("gated", "0001_order")], operation))
        monkeypatch.syspath_prepend(tmp_path)
        settings.INSTALLED_APPS = [*settings.INSTALLED_APPS, "gated"]
        migrate("gated", "0001")
        for number in range(orders):
            connections["default"].cursor().execute("INSERT INTO gated_order (id) VALUES (%s)", [number + 1])

    yield write
    settings.DATABASE_ROUTERS = []
    migrate("maintenance")
    migrate("gated", "zero")
    for name in [name for name in sys.modules if name.partition(".")[0] == "gated"]:
        del sys.modules[name]


def refusal(**options):
    with pytest.raises(CommandError) as raised:
        migrate("gated", **options)
    return str(raised.value)


@on_all_databases
def test_migrate_stops_until_the_task_is_done_and_then_needs_none_of_its_code(gate):
    gate()
    assert "job has never run here" in refusal()
    assert not TaskState.objects.filter(name="job").exists()
    make_items(3, bad=[2])
    with internals.temporary_tasks():
        declare(options={"once": True})
        run_task("job", interrupt_after=1)
        assert "job has not finished" in refusal() and refusal().endswith("python manage.py maintenance run job")
        run_now("job")
        assert "job has failed items" in refusal()
        Item.objects.update(bad=False)
        later(3600)
        trigger("job")
        assert not FailedItem.objects.exists()
    migrate("gated")


def test_a_forced_second_pass_must_finish_too_and_going_backwards_needs_nothing(gate):
    gate()
    make_items(3)
    declare(options={"once": True})
    run_now("job")
    migrate("gated")
    run_task("job", interrupt_after=1)
    migrate("gated", "0001")
    assert "has not finished" in refusal()


def test_a_task_that_repeats_is_never_done(gate):
    gate()
    task(name="job")(lambda: 1)
    run_now("job")
    assert "once=True" in refusal()


@on_all_databases
def test_every_job_that_has_not_left_must_be_done(gate):
    gate()
    subjects = [0, 1, 2]
    task(name="job", once=True, for_each=lambda: subjects)(lambda run: 2 // run.subject)
    run_now("job/1")
    assert "needs job to be done. job has" in refusal()  # the other subjects are not even known yet
    run_now("job")
    assert "job/0 has not finished" in refusal() and "job/1" not in refusal()
    subjects.remove(0)
    run_now("job")
    migrate("gated")


def test_one_job_can_be_required(gate):
    gate('RequireFinished("job/a b")')
    task(name="job", once=True, for_each=lambda: ["a b", "c"])(lambda: 1)
    assert refusal().endswith("run 'job/a b'")
    run_now("job/a b")
    migrate("gated")


@on_all_databases
@pytest.mark.parametrize("ours", ["zero", "0001"])
def test_with_our_tables_absent_or_behind_only_an_empty_table_passes(gate, ours):
    gate()
    migrate("maintenance", ours)
    assert "migrate maintenance\n    python manage.py maintenance run job" in refusal()
    connections["default"].cursor().execute("DELETE FROM gated_order")
    migrate("gated")


def test_with_no_table_named_only_a_new_database_passes(gate):
    gate('RequireFinished("job")', orders=0)
    task(name="job", once=True)(lambda: 1 / 0)
    run_now("job")
    assert "has not finished" in refusal()
    migrate("maintenance", "zero")
    migrate("gated")


class Router:
    def __init__(self, **homes):
        self.homes = homes

    def db_for_write(self, model, **hints):
        return self.homes.get(model._meta.app_label)

    def allow_migrate(self, db, app_label, **hints):
        return db == self.homes[app_label] if app_label in self.homes else None


@pytest.mark.parametrize("operation", ['RequireFinished("job")', 'RequireFinished("job", "gated.Order")'])
def test_it_reads_state_where_a_router_puts_it_and_leaves_other_databases_alone(
    other_database, gate, settings, operation
):
    gate(operation)
    settings.DATABASE_ROUTERS = [Router(maintenance="other", gated="default")]
    migrate("gated", database="other")
    migrate("gated", "zero", database="other")
    assert "has never run" in refusal()
    task(name="job", once=True)(lambda: 1)
    run_now("job")
    migrate("gated")


def test_sqlmigrate_and_the_plan_describe_it_and_refuse_nothing(gate):
    gate()
    call_command("sqlmigrate", "gated", "0002", stdout=(out := io.StringIO()))
    call_command("sqlmigrate", "gated", "0002", "--backwards", stdout=out)
    call_command("migrate", "gated", "--plan", stdout=out)
    assert out.getvalue().count("Require that job has finished") == 3


def test_a_misspelt_model_is_not_taken_for_an_empty_one(gate):
    gate('RequireFinished("job", unless_empty="gated.Ordre")')
    assert "'gated.Ordre' names no model" in refusal()


@pytest.mark.parametrize("arguments", [("",), (print,), ("job", "Order"), ("job", Item)])
def test_wrong_arguments_show_the_right_form(arguments):
    with pytest.raises(ValueError, match=r"such as 'shop\."):
        RequireFinished(*arguments)


def test_it_survives_squashing_and_nothing_is_moved_past_it():
    operation = RequireFinished("job", unless_empty="shop.Order")
    source, imports = OperationWriter(operation).serialize()
    assert "unless_empty='shop.Order'" in source and imports == {"import maintenance.migration"}
    around = [migrations.CreateModel("Order", []), operation, migrations.DeleteModel("Order")]
    assert migrations.optimizer.MigrationOptimizer().optimize(around, "shop") == around


@pytest.mark.slow
def test_a_new_database_and_a_test_run_pass_whichever_app_migrates_first(tmp_path):
    site = FreshSite(tmp_path / "site")
    site.add("settings.py", 'INSTALLED_APPS += ["aaa", "maintenance", "django_q"]')
    gates = 'RequireFinished("gone"), RequireFinished("gone", "{}.Order"), RequireFinished("gone", "sessions.Session")'
    for app in ("aaa", "shop"):
        (site.folder / app / "migrations").mkdir(parents=True)
        site.add(f"{app}/migrations/__init__.py", "")
        site.add(f"{app}/migrations/0001_initial.py", MIGRATION.format([], f"{CREATE}, {gates.format(app)}"))
    site.add("shop/tests.py", "from django.test import TestCase\nclass Any(TestCase):\n    def test(self): pass")
    assert "Applying shop.0001_initial... OK" in site.manage("migrate")
    assert "Ran 1 test" in site.manage("test", "shop")


SEED = 'migrations.RunSQL("INSERT INTO gated_order (id) VALUES (7)", migrations.RunSQL.noop)'


def start_again_with_a_seed(tmp_path, dependencies):
    migrate("gated", "zero")
    (tmp_path / "gated/migrations/0001_order.py").write_text(MIGRATION.format(dependencies, f"{CREATE}, {SEED}"))
    del sys.modules["gated.migrations.0001_order"]


@on_all_databases
@pytest.mark.parametrize("operation", ['RequireFinished("gone")', 'RequireFinished("gone", "gated.Order")'])
def test_rows_that_a_new_apps_own_migrations_seed_need_no_backfill(gate, tmp_path, operation):
    gate(operation)
    task(name="job")(lambda: 1)
    run_now("job")
    start_again_with_a_seed(tmp_path, [])
    migrate("gated")
    migrate("gated", "0001")
    assert "gone has never run" in refusal()  # By now, visitors may have added rows.


def test_rows_that_a_new_app_may_have_taken_from_an_old_one_need_their_backfill(gate, tmp_path):
    gate()
    start_again_with_a_seed(tmp_path, [("auth", "0001_initial")])
    assert "job has never run" in refusal()


def test_a_table_that_is_older_than_its_migration_needs_its_backfill(gate, tmp_path):
    gate()
    migrate("gated", "zero", fake=True)
    assert "job has never run" in refusal(fake_initial=True)


def test_a_subject_that_has_no_job_yet_holds_the_migration_up(gate):
    gate()
    subjects = [1]
    task(name="job", once=True, for_each=lambda: subjects)(lambda: 1)
    run_now("job")
    subjects.append(2)
    assert "job/2 has never run" in refusal()
    subjects.append(None)
    assert "The for_each of job failed" in refusal()
    subjects.pop()
    run_now("job")
    migrate("gated")


@pytest.mark.parametrize("named", ["job", "renamed"])
@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("for_each", [None, lambda: [1]])
def test_the_gate_follows_a_renamed_backfill(gate, named, moved, for_each):
    gate(f'RequireFinished("{named}", unless_empty="gated.Order")')
    with internals.temporary_tasks():
        task(name="job", once=True, for_each=for_each)(lambda: 1)
        run_now("job")
    task(name="renamed", once=True, for_each=for_each, former_names=["job"])(lambda: 1)
    if moved:
        assert trigger("renamed").status == "skipped"
    migrate("gated")


def test_the_gate_stays_shut_for_a_renamed_backfill_that_is_half_done(gate):
    gate()
    make_items(3)
    with internals.temporary_tasks():
        declare(max_items=2, options={"once": True})
        run_now("job")
    task(name="renamed", once=True, former_names=["job"])(lambda: 1)
    with pytest.raises(CommandError, match="maintenance run renamed"):
        migrate("gated")
