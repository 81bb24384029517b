"""A source that gives one key more than once."""

import json

import pytest

from maintenance import run_now
from maintenance.batch.sources import feed_page
from maintenance.batch.sources.feed_page import Bookmark, Entry, Page, Seen
from maintenance.models import FailedItem
from maintenance.rules.progress import Position
from tests.batch.test_feed_limits import declare_feed
from tests.support.batches import with_both_handlers
from tests.support.shortcuts import command, ending

pytestmark = pytest.mark.usefixtures("database")


def source(items, goes_on_from, size):
    """A fetch() that goes on from the first or the last item with the cursor's key, or includes that item."""

    def fetch(after):
        places = [place for place, item in enumerate(items) if item["id"] == after]
        start = places and {"first": places[0] + 1, "last": places[-1] + 1, "inclusive": places[0]}[goes_on_from]
        return items[start or 0 :][:size]

    return fetch


def drain():
    for _ in range(40):
        result = run_now("job")
        assert result.status != "failed" or result.reason == "too_many_errors", result.error
        if result.status == "idle":
            return
    pytest.fail("The feed never drained.")


def quarantined():
    return [json.loads(entry.payload) for entry in FailedItem.objects.filter(retry_at=None).order_by("pk")]


@pytest.mark.parametrize("max_items", [None, 1])
@pytest.mark.parametrize("identical", [True, False])
@pytest.mark.parametrize("make_key", [int, "k{}".format], ids=["numbers", "text"])
@pytest.mark.parametrize(
    ("original", "place", "size", "goes_on_from"),
    [
        (2, 3, 20, "first"),
        (2, 3, 20, "last"),
        (1, 5, 20, "first"),
        (1, 5, 20, "last"),
        (6, 7, 20, "first"),
        (1, 7, 20, "first"),
        (2, 3, 3, "first"),
        (2, 3, 3, "inclusive"),
        (2, 4, 3, "first"),
        (0, 5, 3, "first"),
        (1, 7, 3, "first"),
        (6, 7, 7, "first"),
    ],
)
def test_every_other_item_is_handled_once(original, place, size, goes_on_from, make_key, identical, max_items):
    keys = [make_key(number) for number in range(8)]
    items = [{"id": key} for key in keys[:7]]
    repeat = {"id": keys[original]} | ({} if identical else {"edited": True})
    items.insert(place, repeat)
    seen = declare_feed(source(items, goes_on_from, size), max_items=max_items)
    drain()
    items.append({"id": keys[7]})
    drain()
    assert (seen, quarantined()) == (keys, [] if identical else [repeat])


@with_both_handlers
def test_a_repeat_does_not_fail_the_run_and_is_handled_once_when_retried(paged):
    items = [{"id": "a"}, {"id": "b"}, {"id": "b", "edited": True}]
    seen = declare_feed(source(items, "first", 20), paged=paged)
    assert ending(run_now("job")) == "succeeded/drained"
    assert "same key" in FailedItem.objects.get().error
    command("retry", "job")
    drain()
    assert (seen, FailedItem.objects.count()) == (["a", "b", "b"], 0)


def test_a_number_that_arrives_behind_the_cursor_is_kept():
    pages = {None: [1, 3], 3: [2, 4]}
    seen = declare_feed(lambda after: [{"id": key} for key in pages.get(after, [])])
    drain()
    assert (seen, quarantined()) == ([1, 3, 4], [{"id": 2}])


@pytest.mark.parametrize("make_key", [int, "k{}".format], ids=["numbers", "text"])
def test_a_source_that_repeats_more_history_than_is_remembered_has_nothing_handled_twice(monkeypatch, make_key):
    monkeypatch.setattr(feed_page, "REMEMBERED", 4)
    keys = [make_key(number) for number in range(12)]
    seen = declare_feed(lambda after: [{"id": key} for key in keys], max_items=5)
    run_now("job")
    run_now("job")
    assert (seen, quarantined()) == (keys[:10], [])


def test_a_forgotten_key_that_is_in_the_ledger_does_not_hide_another_item(monkeypatch):
    monkeypatch.setattr(feed_page, "REMEMBERED", 1)
    pages = {None: [{"id": "a", "bad": True}, {"id": "b"}]}
    declare_feed(lambda after: pages.get(after, []), lambda item: 1 / ("bad" not in item))
    run_now("job")
    pages["b"] = [{"id": "a"}, {"id": "c"}]
    run_now("job")
    assert quarantined() == [{"id": "a"}]


def test_a_stuck_source_whose_item_keeps_changing_fails_the_run():
    calls = []
    seen = declare_feed(lambda after: calls.append(after) or [{"id": 1, "call": len(calls)}])
    assert ("does not advance" in run_now("job").error, seen, len(quarantined())) == (True, [1], 1)


def test_a_cursor_that_holds_only_a_key_passes_over_everything_up_to_that_key():
    start, seen = Bookmark.of(Position("b")), Seen()
    seen.add(start.recent.split())
    assert [entry.key for entry in Page([Entry(key, "{}") for key in "abc"], start, seen).waiting] == ["c"]
