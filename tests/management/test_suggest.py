"""`maintenance suggest` on the tests' own site. test_suggest_apps.py installs real apps."""

import re
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.core.management import call_command
from django.db import connection, connections
from django.utils import timezone

from maintenance import Purge, task
from maintenance.contrib import clear_sessions, delete_older_than, run_command
from maintenance.declare import registry
from maintenance.management.suggest import tables
from maintenance.testing import run_task
from tests.conftest import point
from tests.site.shop.models import Bill, Item, Note, Token
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, statements


@pytest.fixture(autouse=True)
def small_tables_are_large(monkeypatch):
    monkeypatch.setattr(tables, "LARGE", 5)


def fill(model, field, *, using="default", **more):
    """Add three rows that are over a year old, and four that are not."""
    for days in (366, 400, 900, 364, 30, 1, 0):
        row = model._base_manager.using(using).create(**more)
        model._base_manager.using(using).filter(pk=row.pk).update(**{field: timezone.now() - timedelta(days=days)})


def paste(source, *, uncomment=False):
    """Returns the names of the tasks that it declares."""
    before = set(registry.tasks())
    exec(compile(re.sub(r"(?m)^# (?=\w+\()", "", source) if uncomment else source, "pasted.py", "exec"), {})
    return sorted(set(registry.tasks()) - before)


def suggested():
    return {each["task"]: each for each in command("suggest", "--json").json["suggestions"]}


@on_all_databases
def test_a_guess_is_a_comment_that_deletes_what_it_says(database):
    fill(Item, "created")
    fill(Bill, "updated")
    Token.objects.create(touched=timezone.now() - timedelta(days=900))
    with statements() as sql:
        source = command("suggest").out
    assert not [each for each in sql if re.match(r"\s*(INSERT|UPDATE|DELETE|CREATE)", each)]
    prose = source.replace("\n# ", " ")
    assert "shop.Item has 7 rows. This would delete 3 rows now. Their rows in shop.Part, shop.Special" in prose
    assert paste(source.replace("clear_sessions()", "")) == []
    assert paste(source, uncomment=True) == ["sessions.clear_expired", "shop.delete_old_bill", "shop.delete_old_item"]
    assert [run_task(f"shop.delete_old_{name}").processed for name in ("item", "bill")] == [3, 3]
    assert (Item.objects.count(), Bill.objects.count(), Token.objects.count()) == (4, 4, 1)
    assert "nothing to add" in command("suggest").out


def test_rows_that_a_manager_hides_are_neither_counted_nor_deleted(database):
    fill(Note, "created")
    fill(Note, "created", trashed=True)
    assert suggested()["shop.delete_old_note"]["rows"] == 3
    paste(command("suggest").out, uncomment=True)
    assert run_task("shop.delete_old_note").processed == 3
    assert Note.objects.count() == 4


def test_a_model_with_its_own_delete_has_it_called(database, monkeypatch):
    called, delete = [], Token.delete
    monkeypatch.setattr(Token, "delete", lambda self, **options: (called.append(1), delete(self, **options))[1])
    fill(Token, "touched")
    paste(command("suggest").out, uncomment=True)
    run_task("shop.delete_old_token")
    assert (len(called), Token.objects.count()) == (3, 4)


def test_each_database_gets_its_own_line(other_database):
    fill(Token, "touched")
    fill(Token, "touched", using="other")
    delete_older_than(Token, "touched", "9999d")
    assert paste(command("suggest").out, uncomment=True) == ["sessions.clear_expired", "shop.delete_old_token_in_other"]
    run_task("shop.delete_old_token_in_other")
    assert (Token.objects.count(), Token.objects.using("other").count()) == (7, 4)


def test_a_replica_gets_no_line(other_database, settings):
    class Router:
        def db_for_read(self, model, **hints):
            return "other" if model is Token else None

    fill(Token, "touched", using="other")
    settings.DATABASE_ROUTERS = [Router()]
    assert [*suggested()] == ["sessions.clear_expired"]


def test_a_database_that_cannot_be_read_is_named_and_stays_text(other_database, tmp_path):
    fill(Token, "touched")
    point("other", {"ENGINE": "django.db.backends.sqlite3", "NAME": str(tmp_path)})

    def fail():
        raise connections["other"].Database.OperationalError("no\rraise SystemExit\nraise SystemExit")

    connections["other"].connect = fail
    said = command("suggest")
    assert said.code == 0 and "The database 'other' could not be read" in said.out
    assert paste(said.out, uncomment=True) == ["sessions.clear_expired", "shop.delete_old_token"]


def test_a_table_that_waits_for_a_migration_is_not_counted(database):
    fill(Token, "touched")
    with connection.cursor() as cursor:
        cursor.execute("ALTER TABLE shop_token RENAME COLUMN touched TO earlier")
        try:
            found = suggested()["shop.delete_old_token"]
        finally:
            cursor.execute("ALTER TABLE shop_token RENAME COLUMN earlier TO touched")
    assert found["rows"] is None and "could not be counted" in found["about"]


def drop_old_sessions():
    return Session.objects.filter(expire_date__lt=timezone.now()).delete()


class OldSessions(Purge):
    def items(self):
        return Session.objects.filter(expire_date__lt=self.run.scheduled_for)


@pytest.mark.parametrize(
    "declare",
    [
        lambda: clear_sessions(name="mine"),
        lambda: clear_sessions(name="mine", enabled=False),
        lambda: run_command("clearsessions", name="mine"),
        lambda: delete_older_than("sessions.Session", "expire_date", "1d", name="mine"),
        lambda: task(name="mine")(drop_old_sessions),
        lambda: task(name="mine")(OldSessions),
        lambda: task(name="mine")(lambda: call_command("clearsessions")),
        lambda: task(name="mine", former_names=["sessions.clear_expired"])(lambda: 1),
    ],
)
def test_what_is_declared_is_left_out(database, declare):
    task(name="counts")(lambda: Session.objects.count())
    assert "sessions.clear_expired" in suggested()
    declare()
    said = command("suggest")
    assert "clear_sessions" not in said.out and "these tasks cover it: mine." in said.err


@pytest.mark.parametrize(("engine", "live"), [("cache", False), ("signed_cookies", False), ("cached_db", True)])
def test_sessions_that_expire_by_themselves_need_no_task(database, settings, engine, live):
    settings.SESSION_ENGINE = f"django.contrib.sessions.backends.{engine}"
    assert ("sessions.clear_expired" in suggested()) == live
