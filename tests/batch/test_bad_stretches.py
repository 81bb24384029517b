"""Bad items hold up no good one, and an outage is told from them by evidence."""

from itertools import count

import pytest
from django.db import connection

from maintenance import Feed, nudge, run_now
from maintenance.models import FailedItem
from tests.site.shop.models import Item
from tests.support import clock, tables
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending, make_items, status, trigger

pytestmark = pytest.mark.usefixtures("database")


def live(seconds, step, until=lambda: False):
    """Whatever is due runs, while time passes. Returns after how long `until` held."""
    for passed in range(0, seconds, step):
        clock.reset()
        clock.later(passed)
        trigger("job")
        if until():
            return passed
    return None


def unsent(batch):
    return Item.objects.filter(done=0)


@pytest.mark.parametrize("bad_at_once", [1, 15])
def test_a_good_mail_goes_at_once_after_an_hour_of_bad_addresses(bad_at_once):
    declare(items=unsent)
    for minute in range(60):
        if minute % 5 == 0:
            Item.objects.bulk_create(Item(bad=True) for _ in range(bad_at_once if minute == 0 else 1))
            nudge("job")
        trigger("job")
        clock.later(60)
    good = Item.objects.create()
    nudge("job")
    trigger("job")
    assert done()[good.pk] == 1


@pytest.mark.slow
@with_both_handlers
@pytest.mark.parametrize("bad", [range(1, 201), range(1, 901), [*range(1, 201), *range(700, 1001)]], ids=len)
def test_good_rows_behind_a_stretch_of_bad_ones_are_done_once_and_soon(paged, bad):
    make_items(1000, set(bad))
    declare(paged=paged)
    nudge("job")
    assert live(900, 15, lambda: Item.objects.filter(done=1).count() == 1000 - len(bad)) is not None
    assert not Item.objects.filter(done__gt=1).exists()


def test_a_few_good_rows_between_two_stretches_are_done_soon():
    make_items(65, {*range(1, 61), 64, 65})
    declare(max_consecutive_errors=3, resume=False, items=unsent)
    nudge("job")
    assert live(900, 30, lambda: Item.objects.filter(done=1).count() == 3) is not None


@pytest.mark.slow
def test_a_feed_gets_past_a_stretch_that_is_longer_than_its_page():
    seen = []

    def process(feed, item):
        assert item > 200
        seen.append(item)

    def fetch(feed, after):
        return range((after or 0) + 1, min((after or 0) + 21, 301))

    declare(process, base=Feed, fetch=fetch, key=lambda feed, item: item)
    nudge("job")
    assert live(900, 15, lambda: len(seen) >= 100) is not None
    assert sorted(seen) == list(range(201, 301))


@pytest.mark.slow
@with_both_handlers
def test_a_real_outage_makes_few_calls_and_quarantines_nothing(paged):
    make_items(20_000)
    calls = count()
    declare(lambda batch, item: next(calls) / 0, paged=paged, max_attempts=1)
    nudge("job")
    live(900, 15)
    live(86_400, 600)
    assert next(calls) < 3000
    assert (set(ledgered().values()), status("job")["health"]) == ({(0, False)}, "failing")


@on_all_databases
def test_an_error_that_only_sounds_like_an_outage_is_the_items_own():
    def handle(batch, item):
        count_once(batch, item)
        if item.pk == 2:
            connection.cursor().execute("SELECT * FROM deadlock_report")

    make_items(3)
    declare(handle)
    assert (run_now("job").processed, ledgered()) == (2, {"2": (1, False)})


@with_both_handlers
@pytest.mark.parametrize("database", ["mariadb"], indirect=True)
def test_a_statement_above_max_allowed_packet_is_the_items_own(paged):
    def handle(batch, item):
        count_once(batch, item)
        if item.pk == 2:
            connection.cursor().execute("SELECT LENGTH(%s)", ["x" * 17 * 2**20])

    make_items(4)
    declare(handle, paged=paged)
    nudge("job")
    assert live(120, 15, lambda: done()[4]) is not None
    assert (done(), list(ledgered())) == ({1: 1, 2: 0, 3: 1, 4: 1}, ["2"])


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_an_item_that_always_ends_its_connection_is_set_aside():
    def handle(batch, item):
        count_once(batch, item)
        if item.pk == 2:
            connection.cursor().execute("SELECT pg_terminate_backend(pg_backend_pid())")

    make_items(3)
    declare(handle)
    assert [ending(run_now("job")) for _ in range(3)] == ["failed/exception"] * 2 + ["succeeded/drained"]
    assert (done(), list(ledgered())) == ({1: 1, 2: 0, 3: 1}, ["2"])


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_statement_timeout_is_charged_only_if_no_lock_caused_it(databases):
    def handle(batch, item):
        connection.cursor().execute("SET LOCAL statement_timeout = 200")
        count_once(batch, item)
        if item.pk == 3:
            connection.cursor().execute("SELECT pg_sleep(5)")

    make_items(4)
    declare(handle)
    with databases.servers["postgresql"].connect("site") as visitor, visitor.transaction():
        visitor.execute("UPDATE shop_item SET label = 'mine' WHERE id = 2")
        result = run_now("job")
    assert (ending(result), result.items_failed) == ("succeeded/drained", 1)
    assert ledgered() == {"2": (0, False), "3": (1, False)}
    clock.later(6)
    assert (trigger("job").processed, done()[2], list(ledgered())) == (1, 1, ["3"])


@with_both_handlers
@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_visitors_update_at_repeatable_read_fails_nothing(databases, paged):
    interrupted = set()

    def handle(batch, item):
        # This is the first item of its page. After its first write, a page holds all its rows and a visitor would wait.
        if item.pk == 1 and not interrupted:
            interrupted.add(Item.objects.count())
            with databases.servers["postgresql"].connect("site") as visitor:
                visitor.execute("UPDATE shop_item SET label = 'mine' WHERE id = 1")
        count_once(batch, item)

    make_items(8)
    declare(handle, paged=paged)
    connection.cursor().execute("SET default_transaction_isolation = 'repeatable read'")
    result = run_now("job")
    assert (ending(result), result.items_failed, tables.state("job").backoff_until) == ("succeeded/drained", 0, 0)
    clock.later(6)
    trigger("job")
    assert (set(done().values()), FailedItem.objects.count()) == ({1}, 0)


def test_retries_that_outlast_the_budget_end_as_partial():
    make_items(30, bad=range(1, 31))
    job = declare(max_consecutive_errors=None, items=unsent)
    run_now("job")
    Item.objects.update(bad=False)
    clock.later(120)
    job.max_items = 9
    assert (ending(run_now("job")), len(ledgered())) == ("partial/max_items", 21)
