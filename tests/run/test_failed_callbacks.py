"""An on_commit callback that fails is never called again, so someone has to be told."""

import pytest
from django.db import OperationalError, connection, transaction

from maintenance import run_now, task
from maintenance.store import outbox
from tests.support.batches import count_once, declare, done, with_both_handlers
from tests.support.isolated import notices
from tests.support.marks import on_all_databases
from tests.support.shortcuts import later, make_items

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]


def send_mail():
    raise ConnectionRefusedError("no mail server")


def bad_query():
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM no_such_table")


def then(callback):
    def handle(batch, item):
        count_once(batch, item)
        transaction.on_commit(callback)

    return handle


@with_both_handlers
@pytest.mark.parametrize(("callback", "cause"), [(send_mail, "no mail server"), (bad_query, "no_such_table")])
def test_a_batch_goes_on_and_one_notice_gives_the_error(paged, callback, cause):
    make_items(5)
    declare(then(callback), paged=paged, page_size=2)
    assert run_now("job").items_failed == 5
    assert set(done().values()) == {1}
    [notice] = notices()
    assert "on_commit" in notice and cause in notice


def test_an_atomic_function_is_told_of_again_only_after_a_day():
    task(name="job", atomic=True)(lambda: transaction.on_commit(send_mail))
    run_now("job")
    run_now("job")
    assert len(notices()) == 1
    later(86401)
    run_now("job")
    assert len(notices()) == 2


def test_the_jobs_of_a_task_share_one_notice_which_names_the_first():
    task(name="job", atomic=True, for_each=lambda: ["a", "b"])(lambda: transaction.on_commit(send_mail))
    assert run_now("job").items_failed == 2
    [notice] = notices()
    assert "job/a" in notice


def test_callbacks_that_succeed_raise_nothing():
    make_items(2)
    declare(then(list))
    assert (run_now("job").processed, notices()) == (2, [])


def test_a_notice_that_cannot_be_stored_is_logged_and_stops_no_item(monkeypatch, caplog):
    def refuse(*alert):
        raise OperationalError("disk full")

    monkeypatch.setattr(outbox, "add", refuse)
    make_items(2)
    declare(then(send_mail))
    run_now("job")
    assert done() == {1: 1, 2: 1}
    assert "could not be stored" in caplog.text and "no mail server" in caplog.text
