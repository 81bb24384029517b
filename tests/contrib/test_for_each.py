"""Ready-made tasks whose subjects are database aliases. tests/jobs/test_tenant_schemas.py has those for schemas."""

from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone

from maintenance import run_now
from maintenance.contrib import clear_sessions, delete_older_than, keep_newest, run_command
from tests.site.shop.models import Item

pytestmark = pytest.mark.usefixtures("other_database")

PURGES = {
    "sessions": (Session, clear_sessions),
    "old": (Item, lambda **options: delete_older_than(Item, "created", "1d", **options)),
    "newest": (Item, lambda **options: keep_newest(Item, "created", 1, **options)),
}


@pytest.fixture(autouse=True)
def rows(other_database):
    for alias in ("default", "other"):
        for days in (-9, -8, 1):
            moment = timezone.now() + timedelta(days)
            Item.objects.using(alias).create(created=moment)
            Session.objects.using(alias).create(pk=str(days), expire_date=moment)


def left(model):
    return [model.objects.using(alias).count() for alias in ("default", "other")]


@pytest.mark.parametrize("kind", PURGES)
def test_a_purge_works_on_its_subjects_database(kind):
    model, declare = PURGES[kind]
    declare(name="job", for_each=lambda: ["other"])
    assert (run_now("job").processed, left(model)) == (2, [3, 1])


@pytest.mark.parametrize("kind", [*PURGES, "command"])
@pytest.mark.parametrize("subjects", [lambda: ["unknown"], lambda: [7], lambda: Item.objects.all()])
def test_a_subject_that_is_no_database_or_schema_is_refused(kind, subjects):
    model, declare = PURGES.get(kind, (Session, lambda **options: run_command("clearsessions", **options)))
    declare(name="job", for_each=subjects)
    result = run_now("job")
    assert (result.status, left(model)) == ("failed", [3, 3])
    assert "Nothing was done for the subject" in result.error


def test_a_queryset_of_another_database_is_refused():
    delete_older_than(Item.objects.using("default"), "created", "1d", name="job", for_each=lambda: ["other"])
    assert "come from the database 'default'" in run_now("job").error
    assert left(Item) == [3, 3]


def test_sessions_outside_a_database_are_refused_for_an_alias(settings):
    settings.SESSION_ENGINE = "django.contrib.sessions.backends.cache"
    clear_sessions(name="job", for_each=lambda: ["other"])
    assert "keeps no sessions in a database" in run_now("job").error


@pytest.mark.parametrize("atomic", [False, True])
def test_a_command_is_given_its_subjects_database(tmp_path, atomic):
    (fixture := tmp_path / "item.json").write_text('[{"model": "shop.item", "pk": 9999, "fields": {}}]')
    run_command("loaddata", fixture, name="job", atomic=atomic, for_each=lambda: ["other"])
    assert (run_now("job").status, left(Item)) == ("succeeded", [3, 4])


@pytest.mark.parametrize(
    ("line", "reason"),
    [("clearsessions", "has no --database option"), ("dumpdata --database default", "names a database already")],
)
def test_a_command_that_cannot_be_given_the_database_is_refused(line, reason):
    run_command(line, name="job", for_each=lambda: ["other"])
    assert reason in run_now("job").error
    assert left(Session) == [3, 3]
