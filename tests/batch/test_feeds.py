import json

import pytest

from maintenance import Feed, run_now
from maintenance.models import FailedItem
from tests.support.batches import declare, ledgered, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, later, trigger

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]


def declare_feed(fetch, handle=None, **more):
    seen = []

    def process(feed, item):
        if handle:
            handle(item)
        seen.append(item["id"])

    declare(process, base=Feed, fetch=lambda self, after: fetch(after), key=lambda self, item: item["id"], **more)
    return seen


def pages_of(messages, size=3):
    return lambda after: [each for each in messages if after is None or each["id"] > after][:size]


@with_both_handlers
def test_the_cursor_is_kept_between_passes_and_never_rewinds(paged):
    messages = [{"id": number} for number in range(7)]
    seen = declare_feed(pages_of(messages), paged=paged, max_items=5)
    assert [ending(run_now("job")) for _ in range(3)] == [
        "partial/max_items",
        "succeeded/drained",
        "idle/nothing_to_do",
    ]
    messages.append({"id": 7})
    assert command("rewind", "job").code == 2
    assert (run_now("job").processed, seen) == (1, list(range(8)))


@with_both_handlers
def test_a_bad_message_is_ledgered_losslessly_and_retried_from_the_ledger(paged):
    odd = {"id": "b\0\ud800", "text": "tab\there\0 \ud800 ☃", "big": 2**70, "inf": float("inf"), "nested": [None, 0.1]}
    messages, broken, given = [{"id": "a"}, odd, {"id": "c"}], [True], []

    def handle(item):
        given.append(dict(item))
        if item.pop("text", None) and broken:
            raise ValueError(odd["text"])

    declare_feed(pages_of(messages), handle, paged=paged)
    assert (run_now("job").processed, json.loads(FailedItem.objects.get(task="job").payload)) == (2, odd)
    messages.clear()
    broken.clear()
    assert command("retry", "job", FailedItem.objects.get(task="job").key).code == 0
    assert (trigger("job").processed, given[-1], ledgered()) == (1, odd, {})


@pytest.mark.parametrize(
    ("fetch", "reason", "handled"),
    [
        (lambda after: [{"id": 1}, {"id": 2}], "does not advance", [1, 2]),
        (lambda after: [{"id": "x"}], "does not advance", ["x"]),
        (lambda after: [{"id": 5 if after is None else after - 1}], "does not advance", [5]),
        (lambda after: [{"id": "b" if after == "a" else "a"}], "does not advance", ["a", "b"]),
        (lambda after: [{"id": None, "n": n} for n in range(20)], "No item of a page of 20 has a key", []),
        (lambda after: ({"id": -n} for n in range(10**9)), "limit of 100,000 items", []),
        (lambda after: 1 / 0, "ZeroDivisionError", []),
    ],
)
def test_a_faulty_source_fails_the_run_and_names_the_fault(fetch, reason, handled):
    seen = declare_feed(fetch)
    result = run_now("job")
    assert (ending(result), seen, ledgered()) == ("failed/exception", handled, {})
    assert reason in result.error


def test_opaque_cursors_and_unsorted_numbers_lose_nothing():
    pages = {None: ["9", "10"], "10": ["10", "zebra", "apple"], "apple": [3, 1, 2]}
    seen = declare_feed(lambda after: [{"id": key} for key in pages.get(after, [])], max_items=6)
    run_now("job")
    assert seen == ["9", "10", "zebra", "apple", 1, 2]


def test_a_retry_does_not_fetch():
    fetches = []
    declare_feed(lambda after: fetches.append(after) or ([] if after else [{"id": 1}]), lambda item: 1 / 0)
    run_now("job")
    fetches.clear()
    later(61)
    assert (trigger("job").items_failed, fetches) == (1, [])
