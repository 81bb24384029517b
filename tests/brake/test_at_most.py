"""Expect(at_most=N) stops a batch before item N + 1."""

import pytest

from maintenance import Expect, run_now
from maintenance.models import Alert
from tests.brake.purges import add, health, left, purge
from tests.site.shop.models import Item
from tests.support.batches import declare, done, with_both_handlers
from tests.support.clock import later
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, ending, make_items, trigger, watch

pytestmark = pytest.mark.usefixtures("database")

STOPPED, HELD, DRAINED = "failed/expectation", "skipped/needs_approval", "succeeded/drained"


def at_most(count, **options):
    return {"expect": Expect(at_most=count), **options}


@on_all_databases
def test_a_purge_stops_at_the_limit_alerts_once_and_waits():
    add(400)
    purge(at_most(150, at_least_every=60, alert_after=1))
    assert (command("run", "job", "--yes").code, left()) == (1, 250)
    watch()
    assert "at most 150" in Alert.objects.get().text and "250 rows" in Alert.objects.get().text
    later(7200)
    assert (ending(trigger("job")), command("run", "job", "--yes").code, left()) == (HELD, 1, 250)
    command("approve", "job")
    watch()
    assert (ending(trigger("job")), left(), health()) == (DRAINED, 0, "ok")
    assert alerts() == [("job", "needs_approval"), ("job", "recovered")]


@with_both_handlers
@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize(("count", "result"), [(5, DRAINED), (6, STOPPED)])
def test_the_limit_is_for_the_whole_pass(paged, workers, count, result):
    make_items(count)
    declare(paged=paged, options=at_most(5, workers=workers), max_items=3)
    assert [ending(run_now("job")) for _ in range(2)] == ["partial/max_items", result]
    assert sum(done().values()) == 5
    if result == STOPPED:
        command("approve", "job")
        assert (ending(run_now("job")), set(done().values())) == (DRAINED, {1})


def test_cancel_ends_the_pass():
    add(8)
    purge(at_most(5))
    assert ending(run_now("job")) == STOPPED
    command("cancel", "job")
    assert (health(), ending(trigger("job")), left()) == ("ok", "skipped/not_due", 3)


def test_raising_the_limit_ends_the_wait():
    add(8)
    purge(at_most(5))
    run_now("job")
    purge(at_most(8))
    assert (ending(run_now("job")), health(), left()) == (DRAINED, "ok", 0)


def test_items_that_would_be_passed_over_do_not_stop_it():
    make_items(4, bad={4})
    declare(options=at_most(4), max_attempts=1)
    run_now("job")
    Item.objects.create(pk=0)
    assert (ending(run_now("job")), sum(done().values())) == (DRAINED, 7)


def test_retries_count_towards_the_limit():
    make_items(4, bad={1, 2})
    declare(options=at_most(3), max_items=3)
    run_now("job")
    Item.objects.update(bad=False)
    later(120)
    assert (ending(run_now("job")), sum(done().values())) == (STOPPED, 3)
    assert (ending(run_now("job")), sum(done().values())) == (HELD, 3)
    command("approve", "job")
    assert (ending(run_now("job")), set(done().values())) == (DRAINED, {1})
