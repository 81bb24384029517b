"""`run.scheduled_for` and `run.last_success` belong to an item's first attempt, and to a whole pass."""

from datetime import UTC, datetime

import pytest

from maintenance import Batch, Feed, Purge, nudge, run_now, task
from maintenance.models import FailedItem
from maintenance.testing import run_task
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.batches import declare
from tests.support.shortcuts import command, ending, later, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")
DAY = 86400


@pytest.fixture(autouse=True)
def at_noon(database):
    later(datetime(2040, 1, 10, 12, tzinfo=UTC).timestamp() - datetime.now(UTC).timestamp())


DAILY = {"cron": "@daily", "timezone": "UTC"}


def times(run):
    return run.scheduled_for, run.last_success


def failing_twice(kind="batch", **attributes):
    """Item 1 fails on its first two attempts. Returns the times that each of its attempts saw."""
    seen = []

    def handle(batch, item):
        if getattr(item, "pk", item) == 1:
            seen.append(times(batch.run))
            assert len(seen) > 2
        if kind == "purge":
            item.delete()

    if kind == "feed":
        attributes |= {"base": Feed, "key": lambda self, item: item}
        attributes["fetch"] = lambda self, after: [] if after else [*Item.objects.values_list("pk", flat=True)]
    options = DAILY | ({"workers": 2} if kind == "split" else {})
    attributes.setdefault("base", Purge if kind == "purge" else Batch)
    declare(handle, paged=kind == "purge", options=options, **attributes)
    return seen


@pytest.mark.parametrize("kind", ["batch", "feed", "purge", "split"])
@pytest.mark.parametrize("succeeded_before", [False, True])
def test_each_retry_has_the_times_of_the_first_attempt(kind, succeeded_before):
    seen = failing_twice(kind, page_size=1)
    run_now("job") if succeeded_before else tables.create_state("job")
    make_items(2)
    for wait in (DAY, 120, DAY):
        later(wait)
        trigger("job", "schedule")
    assert seen == [seen[0]] * 3
    assert (seen[0][0].day, seen[0][1] is not None, FailedItem.objects.count()) == (11, succeeded_before, 0)


def test_the_hook_and_a_retry_from_the_command_have_them_too():
    hooked = []
    seen = failing_twice(max_attempts=2, on_quarantine=lambda self, item, error: hooked.append(times(self.run)))
    make_items(2)
    for _ in range(2):
        run_now("job")
        later(DAY)
    command("retry", "job")
    run_now("job")
    assert seen + hooked == [(datetime(2040, 1, 10, tzinfo=UTC), None)] * 4


def test_the_run_has_its_own_times_again_after_a_retry():
    ended = []
    failing_twice(on_pass_end=lambda self: ended.append(self.run.scheduled_for.day))
    make_items(2)
    run_now("job")
    later(DAY)
    run_now("job")
    assert ended == [10, 11]


def test_an_item_is_kept_and_retried_when_a_later_slot_selects_other_rows():
    seen = failing_twice(items=lambda self: Item.objects.filter(rank=self.run.scheduled_for.day), retry_delay="30h")
    Item.objects.bulk_create([Item(pk=1, rank=10), Item(pk=2, rank=10)])
    for _ in range(8):
        run_now("job")
        later(DAY)
    assert [slot.day for slot, _ in seen] == [10, 10, 10]


def test_an_item_stored_without_times_gets_them_from_when_it_failed():
    seen = failing_twice()
    Item.objects.create(pk=2)
    run_now("job")
    Item.objects.create(pk=1)
    later(DAY)
    run_now("job")
    FailedItem.objects.update(scheduled_for=None, last_success=None)
    for _ in range(2):
        later(DAY)
        run_now("job")
    assert seen == [seen[0]] * 3


def test_a_forced_pass_keeps_its_slot_and_leaves_the_next_one_due():
    days = []
    declare(lambda batch, item: days.append(batch.run.scheduled_for.day), options=DAILY)
    make_items(2)
    run_task("job", interrupt_after=1)
    later(DAY)
    assert [trigger("job", "schedule").status for _ in range(3)] == ["succeeded", "succeeded", "skipped"]
    assert days == [10, 10, 11, 11]


@pytest.mark.parametrize("for_each", [None, lambda: ["a"]])
def test_a_run_that_owes_no_slot_is_given_the_latest(for_each):
    slots = []
    task(name="job", probability=1, cooldown=0, for_each=for_each, **DAILY)(lambda run: slots.append(run.scheduled_for))
    run_now("job"), command("run", "job"), run_task("job"), trigger("job", won=True), nudge("job"), trigger("job")
    assert slots == [datetime(2040, 1, 10, tzinfo=UTC)] * 5
    assert ending(trigger("job")) == "skipped/not_due"


def test_a_failed_slot_is_served_before_a_newer_one_even_by_a_forced_run():
    days = []

    @task(name="job", **DAILY)
    def job(run):
        days.append(run.scheduled_for.day)
        assert len(days) > 2

    tables.create_state("job")
    for _ in range(2):
        later(DAY)
        trigger("job")
    run_now("job"), trigger("job")
    assert days == [11, 11, 11, 12]


@pytest.mark.parametrize(("cron", "slot"), [("* * * 3 *", (2039, 3, 31, 23, 59)), ("0 0 29 2 *", (2036, 2, 29))])
def test_a_dry_run_has_the_latest_slot_however_long_ago(cron, slot):
    slots = []
    declare(
        options=DAILY | {"cron": cron}, items=lambda self: slots.append(self.run.scheduled_for) or Item.objects.all()
    )
    assert command("run", "job", "--dry-run").code == 0
    assert slots == [datetime(*slot, tzinfo=UTC)]
