"""Dismiss takes only what the operator was shown."""

import pytest
from django.contrib.admin.models import LogEntry

from maintenance.models import FailedItem
from tests.admin.pages import confirm, url, words
from tests.support.marks import on_all_databases


def fail(keys, at=100, **fields):
    FailedItem.objects.bulk_create(
        FailedItem(task="shop.feed", digest=key, key=key, first_failed=at, last_failed=at, **fields)
        for key in map(str, keys)
    )


def select_all(client, listing=None):
    listing = listing or client.get(url("faileditem_changelist") + "?state=quarantined")
    return confirm(client, listing, action="dismiss", select_across=1, index=0)


def left():
    return sorted(map(int, FailedItem.objects.values_list("key", flat=True)))


@on_all_databases
@pytest.mark.parametrize("count", [60, 1100])
def test_items_that_fail_before_the_answer_stay(boss, count):
    fail(range(5, count + 5))
    question = select_all(boss)
    fail(range(5))
    said = words(confirm(boss, question))
    assert f"{count} items were dismissed" in said and "5 items are left out" in said
    assert (left(), LogEntry.objects.count()) == ([0, 1, 2, 3, 4], count)


def test_items_that_fail_after_the_list_was_loaded_stay(boss):
    fail([0], retry_at=150)
    fail(range(5, 65))
    listing = boss.get(url("faileditem_changelist") + "?state=quarantined")
    fail(range(1, 5))
    FailedItem.objects.filter(key="0").update(retry_at=None, last_failed=200)
    question = select_all(boss, listing)
    assert "Dismiss 60 items?" in words(question) and "5 items are left out" in words(question)
    confirm(boss, question)
    assert left() == [0, 1, 2, 3, 4]


def test_an_item_that_fails_again_newly_matches_or_takes_over_an_id_stays(boss):
    fail([0], retry_at=150)
    fail(range(1, 60))
    question = select_all(boss)
    FailedItem.objects.filter(key="0").update(retry_at=None)
    FailedItem.objects.filter(key="1").update(last_failed=200)
    reused = FailedItem.objects.get(key="2").pk
    FailedItem.objects.filter(pk=reused).delete()
    fail([99], pk=reused)
    assert "57 items were dismissed" in words(confirm(boss, question))
    assert left() == [0, 1, 99]


def test_a_confirmation_of_everything_that_names_no_item_asks_again(boss):
    fail(range(3))
    assert "Dismiss 3 items?" in words(confirm(boss, select_all(boss), shown=[]))
    assert left() == [0, 1, 2]


def test_more_than_a_request_can_carry_takes_several_rounds(boss, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 24_000
    fail(range(1600))
    question = select_all(boss)
    assert "Only 1000 items can be dismissed at once" in words(question)
    confirm(boss, question)
    assert left() == list(range(600))
