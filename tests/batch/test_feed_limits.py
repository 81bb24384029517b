"""Feed items that cannot be keyed or stored, and sources with no end."""

import time
from itertools import count

import pytest

from maintenance import Feed, run_now
from maintenance.models import FailedItem
from tests.support.batches import declare, with_both_handlers
from tests.support.shortcuts import command, ending, status

pytestmark = pytest.mark.usefixtures("database")


def declare_feed(fetch, handle=lambda item: None, **more):
    seen = []

    def process(feed, item):
        handle(item)
        seen.append(item["id"])

    declare(process, base=Feed, fetch=lambda self, after: fetch(after), key=lambda self, item: item["id"], **more)
    return seen


@with_both_handlers
@pytest.mark.parametrize("place", [0, 9, 19])
@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda item: item.pop("id"), "KeyError"),
        (lambda item: item.update(id=None), "returned None"),
        (lambda item: item.update(id=float("nan")), "returned nan"),
        (lambda item: item.update(id=float("inf")), "returned inf"),
        (lambda item: item.update(id=""), "returned ''"),
        (lambda item: item.update(id="n/a"), "keys are numbers"),
        (lambda item: item.update(when={1}), "JSON-able"),
        (lambda item: item.update(body="x" * 5_000_001), "limit of 5,000,000 bytes"),
    ],
)
def test_an_item_that_cannot_be_keyed_or_stored_is_set_aside_once(paged, place, spoil, error):
    messages = [{"id": number} for number in range(20)]
    spoil(messages[place])
    seen = declare_feed(lambda after: messages[0 if after is None else after + 1 :][:8], paged=paged)
    assert [ending(run_now("job")) for _ in range(2)] == ["succeeded/drained", "idle/nothing_to_do"]
    assert (seen, status("job")["quarantined"]) == ([number for number in range(20) if number != place], 1)
    assert error in FailedItem.objects.get().error


def test_retrying_an_item_that_could_not_be_stored_leaves_it_quarantined():
    seen = declare_feed(lambda after: [] if after else [{"id": 1, "when": {1}}, {"id": 2}])
    run_now("job")
    command("retry", "job")
    run_now("job")
    assert (seen, status("job")["quarantined"]) == ([2], 1)


def test_a_feed_that_forgot_to_convert_its_items_loses_none():
    messages = [{"id": number, "tags": {"new"}} for number in range(5)]
    seen = declare_feed(lambda after: messages[0 if after is None else after + 1 :])
    assert "JSON-able" in run_now("job").error
    for message in messages:
        message["tags"] = ["new"]
    run_now("job")
    assert (seen, FailedItem.objects.count()) == ([0, 1, 2, 3, 4], 0)


def test_an_endless_generator_is_read_only_as_far_as_the_limit():
    made = count(1)
    seen = declare_feed(lambda after: ({"id": number} for number in made), max_items=100)
    assert (ending(run_now("job")), seen) == ("partial/max_items", list(range(1, 101)))
    assert next(made) == 100_001


def test_a_pass_ends_although_the_source_grows_as_fast_as_it_is_handled():
    source = [{"id": number} for number in range(5)]

    def handle(item):
        time.sleep(0.02)
        source.append({"id": len(source)})

    seen = declare_feed(lambda after: source[0 if after is None else after + 1 :][:100], handle)
    assert [ending(run_now("job")) for _ in range(2)] == ["succeeded/drained"] * 2
    assert seen == list(range(len(source) - 5))
