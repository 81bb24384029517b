"""A purge neither bypasses a model's own delete() unasked, nor miscounts what the site's code deletes."""

from contextlib import suppress
from datetime import timedelta

import pytest
from django.contrib.sessions.backends.db import SessionStore
from django.contrib.sessions.models import Session
from django.db import connection, models, transaction
from django.db.models.signals import post_delete
from django.utils.timezone import now

from maintenance import Purge, contrib
from maintenance.models import Run
from maintenance.testing import run_task
from tests.deleting.schemas import declare, key
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending


@pytest.fixture
def note(schema):
    def delete(self):
        self.trashed = True
        self.save()

    fields = {"trashed": models.BooleanField(default=False), "day": models.DateField(default="2001-01-01")}
    model = schema.model("Note", delete=delete, **fields)
    schema.create()
    model.objects.bulk_create(model() for _ in range(25))
    return model


def kept_and_trashed(note):
    return note.objects.count(), note.objects.filter(trashed=True).count()


@pytest.mark.parametrize("attributes", [{}, {"process_page": lambda self, rows: Purge.process_page(self, rows)}])
def test_nothing_is_deleted_until_the_purge_chooses(note, attributes):
    declare(note.objects.all, **attributes)
    result = run_task("job")
    assert (result.status, kept_and_trashed(note)) == ("failed", (25, 0))
    assert "call_delete=True" in result.error


@pytest.mark.parametrize(("call_delete", "left"), [(True, (25, 25)), (False, (0, 0))])
def test_call_delete_chooses(note, call_delete, left):
    contrib.delete_older_than(note.objects.filter(trashed=False), "day", "30d", name="job", call_delete=call_delete)
    result = run_task("job")
    assert (ending(result), result.processed, kept_and_trashed(note)) == ("succeeded/drained", 25, left)
    assert sum(Run.objects.get().deletes.values()) == 25 - left[0]


def test_a_delete_that_the_site_rolls_back_is_not_counted(note):
    def process_page(self, rows):
        with suppress(ValueError), transaction.atomic():
            note.objects.all().delete()
            raise ValueError
        note.objects.filter(pk=rows[0].pk).delete()

    declare(note.objects.all, process_page=process_page)
    run_task("job")
    assert (sum(Run.objects.get().deletes.values()), note.objects.count()) == (1, 24)


@on_all_databases
@pytest.mark.parametrize("cascade", [name for name in ("CASCADE", "DB_CASCADE") if hasattr(models, name)])
@pytest.mark.parametrize("page_size", [4, 500])
def test_items_that_a_cascade_takes_along_are_counted(schema, cascade, page_size):
    post = schema.model("Post", reply_to=key("self", getattr(models, cascade)))
    schema.create()
    post.objects.bulk_create(post(pk=number, reply_to_id=number // 5 or None) for number in range(1, 29))
    declare(lambda: post.objects.filter(pk__lte=25), page_size=page_size)
    assert (run_task("job").processed, list(Run.objects.get().deletes.values())) == (25, [28])


@on_all_databases
def test_no_row_is_deleted_for_sharing_its_declared_key_with_an_old_one(schema):
    reading = schema.model("Reading", taken=models.IntegerField(), meta={"managed": False})
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE TABLE {reading._meta.db_table} (id integer, taken integer)")
    reading.objects.bulk_create(reading(pk=1 + number % 3, taken=number) for number in range(30))
    contrib.keep_newest(reading, "taken", 10, name="job")
    result = run_task("job")
    assert (result.status, result.items_failed, reading.objects.count()) == ("failed", 0, 30)
    assert "primary key" in result.error


@pytest.mark.usefixtures("database")
def test_a_receiver_can_read_an_expired_session():
    def read(instance, **kwargs):
        seen.append(instance.get_decoded())

    seen, data = [], SessionStore().encode({"cart": 7})
    Session.objects.bulk_create(Session(str(number), data, now() - timedelta(days=1)) for number in range(3))
    contrib.clear_sessions()
    post_delete.connect(read, sender=Session)
    try:
        result = run_task("sessions.clear_expired")
    finally:
        post_delete.disconnect(read, sender=Session)
    assert (ending(result), seen) == ("succeeded/drained", [{"cart": 7}] * 3)
