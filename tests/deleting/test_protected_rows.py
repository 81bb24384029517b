"""A protected row is counted and passed over, and rows that one delete could remove together are removed."""

import pytest
from django.db import models

from maintenance.models import FailedItem, Run
from maintenance.testing import run_task
from tests.deleting.forum import notices, partly_deleted
from tests.deleting.schemas import declare, key, transactions
from tests.support.marks import on_all_databases, on_two_databases
from tests.support.shortcuts import ending, statements, status


def accounts(schema, count, *, deletable, **attributes):
    account = schema.model("Account", **attributes)
    invoice = schema.model("Invoice", account=key(account, models.PROTECT))
    schema.create()
    account.objects.bulk_create(account(pk=number) for number in range(1, count + 1))
    invoice.objects.bulk_create(invoice(account_id=each) for each in range(1, count + 1) if each not in deletable)
    return account


@pytest.mark.slow
@on_all_databases
def test_a_few_deletable_rows_among_many_protected_ones_take_one_pass_and_one_notice(schema):
    account = accounts(schema, 2020, deletable=range(1, 2021, 101))
    declare(account.objects.all)
    with statements() as sent:
        result = run_task("job")
    assert (ending(result), result.processed, result.items_failed, len(sent) < 300) == (
        "succeeded/drained",
        20,
        0,
        True,
    )
    assert (Run.objects.get().blocked, account.objects.count(), FailedItem.objects.count()) == (2000, 2000, 0)
    assert (run_task("job").error, status("job")["health"]) == ("", "ok")
    assert ["Invoice.account" in each for each in notices()] == [True]


def test_protected_rows_are_passed_over_when_the_model_deletes_itself_too(schema):
    account = accounts(schema, 14, deletable=[13], delete=lambda self: models.Model.delete(self))
    declare(account.objects.all, call_delete=True)
    assert (ending(run_task("job")), Run.objects.get().blocked, account.objects.count()) == (
        "succeeded/drained",
        13,
        13,
    )
    assert ["Invoice.account" in each for each in notices()] == [True]


def test_a_delete_method_that_removes_the_protecting_rows_itself_is_given_the_chance(schema):
    def delete(self):
        self.invoice_set.all().delete()
        models.Model.delete(self)

    account = accounts(schema, 3, deletable=[], delete=delete)
    declare(account.objects.all, call_delete=True)
    assert (run_task("job").processed, account.objects.count(), notices()) == (3, 0, [])


def test_a_backfill_that_deletes_ends_although_protected_rows_stay(schema):
    account = accounts(schema, 3, deletable=[2])
    declare(account.objects.all, options={"once": True})
    assert (ending(run_task("job")), Run.objects.get().blocked, account.objects.count()) == ("succeeded/drained", 2, 2)


@on_all_databases
@pytest.mark.parametrize("guard", [models.PROTECT, models.RESTRICT])
def test_one_protected_leaf_keeps_a_whole_large_tree(forums, guard):
    report = forums.schema.model("Report", comment=key(forums.Comment, guard))
    forums.schema.create()
    forums.plant(comments=100)
    report.objects.create(comment=forums.Comment.objects.latest("pk"))
    declare(forums.closed)
    assert (run_task("job").items_failed, forums.sizes(), len(notices())) == (0, (1, 6, 600), 1)


@pytest.mark.parametrize("guard", [models.PROTECT, models.RESTRICT])
@pytest.mark.parametrize("model", ["Forum", "Comment"])
def test_a_tree_that_becomes_protected_halfway_is_left_and_reported(forums, stop_when, model, guard):
    report = forums.schema.model("Report", about=key(getattr(forums, model), guard))
    forums.schema.create()
    forums.plant()
    declare(forums.closed)
    stop_when(lambda: forums.Comment.objects.count() < 100)
    report.objects.create(about=getattr(forums, model).objects.latest("pk"))
    assert (run_task("job").items_failed, report.objects.count(), forums.Forum.objects.count()) == (0, 1, 1)
    assert ([each.count("partly deleted") for each in notices()], partly_deleted()) == ([1, 0], 0)


def chain(schema, length, **fields):
    link = schema.model("Link", before=key("self", models.RESTRICT), **fields)
    schema.create()
    link.objects.bulk_create(link(pk=number, before_id=number - 1 or None) for number in range(1, length + 1))
    return link


@on_all_databases
@pytest.mark.parametrize("page_size", [4, 500])
def test_a_restrict_chain_is_deleted_in_one_pass(schema, page_size):
    link = chain(schema, 30)
    declare(link.objects.all, page_size=page_size)
    result = run_task("job")
    assert (ending(result), result.processed, link.objects.count(), notices()) == ("succeeded/drained", 30, 0, [])


def test_a_chain_is_deleted_through_the_models_own_delete(schema):
    link = chain(schema, 5, delete=lambda self: models.Model.delete(self))
    declare(link.objects.all, call_delete=True)
    assert (run_task("job").processed, link.objects.count()) == (5, 0)


def test_a_chain_keeps_to_max_items(schema):
    link = chain(schema, 12)
    declare(link.objects.all, max_items=5)
    assert [run_task("job").processed for _ in range(3)] == [5, 5, 2]


def test_a_long_chain_whose_end_must_stay_is_searched_in_bulk(schema):
    link = chain(schema, 600)
    declare(lambda: link.objects.filter(pk__lt=600), page_size=50)
    with statements() as sent:
        assert run_task("job").items_failed == 0
    assert (link.objects.count(), len(notices()), len(sent) < 400) == (600, 1, True)


@on_two_databases
def test_rows_that_restrict_each_other_go_together(schema):
    link = chain(schema, 3)
    link.objects.filter(pk=1).update(before=3)
    declare(link.objects.all, page_size=1)
    assert (run_task("job").processed, link.objects.count()) == (3, 0)


@on_all_databases
def test_restricting_rows_inside_a_large_tree_are_paged_with_it(schema, short_transactions):
    artist = schema.model("Artist")
    album = schema.model("Album", artist=key(artist))
    song = schema.model("Song", artist=key(artist), album=key(album, models.RESTRICT))
    schema.create()
    artist.objects.bulk_create(artist(pk=number) for number in (1, 2))
    album.objects.create(pk=1, artist_id=1)
    song.objects.bulk_create(song(artist_id=1 + (number == 30), album_id=1) for number in range(60))
    declare(artist.objects.all)
    with transactions() as sizes:
        assert (run_task("job").processed, song.objects.count(), notices()) == (2, 0, [])
    assert max(sizes) < 30
