"""Bad items, outages and the ledger."""

import signal
import time
from collections import Counter

import pytest
from django.db import connection, transaction

from maintenance import RetryLater, run_now
from maintenance.models import FailedItem
from tests.site.shop.models import Item, Part
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, later, make_items, status, trigger

pytestmark = [on_all_databases, pytest.mark.usefixtures("database")]

DAY = 86400


def fails_at_commit(batch, item):
    Item.objects.filter(pk=item.pk).update(done=item.done + 1)
    if item.bad:
        Part.objects.create(item_id=10**6)


@pytest.mark.parametrize("paged", [pytest.param(False, marks=pytest.mark.slow), True], ids=["process", "process_page"])
@pytest.mark.parametrize("handle", [count_once, fails_at_commit])
def test_ten_bad_rows_in_a_thousand(paged, handle):
    bad = {1, 2, 3, 250, 499, 500, 501, 777, 999, 1000}
    make_items(1000, bad)
    quarantined = []
    declare(handle, paged=paged, page_size=100, on_quarantine=lambda self, item, error: quarantined.append(item.pk))
    result = run_now("job")
    assert (ending(result), result.processed, result.items_failed) == ("succeeded/drained", 990, 10)
    for attempt in range(2, 6):
        assert ledgered() == {str(pk): (attempt - 1, False) for pk in bad}
        later(DAY)
        assert trigger("job").items_failed == 10
    assert ledgered() == {str(pk): (5, True) for pk in bad}
    assert sorted(quarantined) == sorted(bad)
    assert done() == {pk: int(pk not in bad) for pk in range(1, 1001)}, "a retry must not start a pass"
    later(DAY)
    assert ending(trigger("job")) == "skipped/not_due"


def test_the_scan_skips_ledgered_items_and_an_item_gets_one_attempt_a_run():
    make_items(3, bad={2})
    tries = Counter()
    job = declare(lambda batch, item: (tries.update([item.pk]), count_once(batch, item)))
    run_now("job")
    run_now("job")
    assert tries == {1: 2, 2: 1, 3: 2}
    job.retry_delay = 0
    later(61)
    run_now("job")
    assert tries[2] == 2


def test_a_released_item_is_retried_and_one_that_has_left_is_dropped():
    make_items(4, bad={1, 2, 3})
    declare(items=lambda self: Item.objects.filter(done=0), max_attempts=1)
    run_now("job")
    assert (status("job")["health"], status("job")["quarantined"]) == ("quarantined", 3)
    Item.objects.update(bad=False)
    Item.objects.filter(pk=3).delete()
    assert command("retry", "job", "1", "9").code == 2
    assert command("retry", "job", "1", "--json").json[0]["released"] == 1
    assert (trigger("job").processed, list(ledgered())) == (1, ["2"])
    command("retry", "job")
    assert (trigger("job").processed, status("job")["health"]) == (1, "ok")


@with_both_handlers
@pytest.mark.parametrize("max_items", [None, 3])
def test_an_outage_ends_the_run_and_quarantines_nothing(paged, max_items):
    make_items(40, bad=range(41))
    hooked = []
    declare(
        paged=paged,
        max_attempts=1,
        max_items=max_items,
        items=lambda self: Item.objects.filter(done=0),
        on_quarantine=lambda *a: hooked.append(a),
    )
    while len(ledgered()) < 10:
        assert ending(run_now("job")) == "failed/too_many_errors"
    assert ledgered() == {str(pk): (0, False) for pk in range(1, 11)}
    for _ in range(8):
        later(DAY)
        assert ending(trigger("job")) == "failed/too_many_errors"
    assert (set(ledgered().values()), hooked, status("job")["health"]) == ({(0, False)}, [], "failing")
    Item.objects.update(bad=False)
    later(2 * DAY)
    while trigger("job").status != "skipped":
        pass
    assert (set(done().values()), ledgered()) == ({1}, {})


@pytest.mark.parametrize("error", [RetryLater, ConnectionRefusedError])
def test_six_mails_and_a_dead_server_are_reported_as_failing(error):
    make_items(6)

    def send(batch, item):
        raise error

    declare(send, max_attempts=None if error is not RetryLater else 1)
    for _ in range(60):
        trigger("job", won=True)
        later(10)
    assert (status("job")["health"], status("job")["quarantined"]) == ("failing", 0)


def test_retries_and_new_items_do_not_starve_each_other():
    make_items(60, bad=range(1, 10))
    declare(retry_delay=0, max_attempts=None, max_items=10)
    run_now("job")
    result = run_now("job")
    assert (result.processed, result.items_failed) == (5, 5)


def test_a_pass_is_not_repeated_because_its_last_slice_held_only_a_bad_item():
    make_items(3, bad={3})
    declare(max_items=2, max_attempts=1, options={"at_least_every": DAY})
    later(DAY + 1)
    assert [ending(trigger("job")) for _ in range(2)] == ["partial/max_items", "failed/too_many_errors"]
    later(3600)
    assert (ending(trigger("job")), done()[1]) == ("skipped/not_due", 1)


@pytest.mark.parametrize("raised", [RuntimeError, RetryLater])
def test_quarantine_after_and_a_hook_that_raises(raised):
    make_items(2, bad={1})
    errors = []

    def hook(self, item, error):
        errors.append(error)
        item.delete()
        raise raised

    declare(max_attempts=None, quarantine_after=3600, on_quarantine=hook)
    run_now("job")
    later(100)
    trigger("job")
    assert ledgered() == {"1": (2, False)}
    later(3600)
    trigger("job")
    assert (ledgered(), [str(error) for error in errors], 1 in done()) == ({"1": (3, True)}, ["bad item 1"], True)


def swallows_a_database_error():
    with pytest.raises(Exception, match="nowhere"), transaction.atomic(savepoint=False):
        connection.cursor().execute("SELECT nothing FROM nowhere")


@pytest.mark.parametrize(
    "vandal",
    [
        lambda: exit(1),
        swallows_a_database_error,
        lambda: transaction.atomic().__enter__(),
        lambda: connection.cursor().execute("SELECT nothing FROM nowhere"),
    ],
)
def test_an_item_that_misbehaves_is_charged_and_the_rest_go_on(vandal):
    make_items(3)
    declare(lambda batch, item: (count_once(batch, item), item.pk == 2 and vandal()))
    assert (run_now("job").processed, done(), ledgered()) == (2, {1: 1, 2: 0, 3: 1}, {"2": (1, False)})


def test_without_atomic_the_handler_runs_outside_a_transaction():
    make_items(2, bad={2})
    inside = []
    declare(
        lambda batch, item: (inside.append(connection.in_atomic_block), count_once(batch, item)),
        options={"atomic": False},
    )
    run_now("job")
    assert (inside, done(), list(ledgered())) == ([False, False], {1: 1, 2: 1}, ["2"])


@with_both_handlers
def test_an_item_that_kills_its_process_is_passed_and_in_the_end_quarantined(site, paged):
    make_items(12)
    declare(
        lambda batch, item: (count_once(batch, item), item.pk == 7 and signal.raise_signal(signal.SIGKILL)),
        paged=paged,
        page_size=5,
        max_attempts=2,
        items=lambda self: Item.objects.filter(done=0),
    )

    def deaths_until_a_run_survives():
        deaths = 0
        while site.fork(lambda: ending(run_now("job"))).result() is None:
            deaths += 1
            later(31)
            assert deaths < 6
        return deaths

    assert deaths_until_a_run_survives() == 3
    assert (ledgered(), done()) == ({"7": (1, False)}, {pk: int(pk != 7) for pk in range(1, 13)})
    assert "died" in FailedItem.objects.get(task="job").error
    later(DAY)
    assert (deaths_until_a_run_survives(), ledgered()) == (1, {"7": (2, True)})
    assert status("job")["processed"] == 11


@pytest.mark.parametrize(("kills", "left"), [(1, {}), (2, {"2": (2, False)})])
def test_one_kill_during_a_retry_charges_nothing_and_two_do(site, kills, left):
    killing = []
    make_items(2, bad=[2])
    declare(
        lambda batch, item: signal.raise_signal(signal.SIGKILL) if killing else count_once(batch, item),
        items=lambda self: Item.objects.filter(done=0),
    )
    run_now("job")
    Item.objects.update(bad=False)
    for _ in range(kills):
        later(61)
        assert site.fork(lambda: (killing.append(True), run_now("job"))).result() is None
    later(61)
    run_now("job")
    assert (ledgered(), done()[2]) == (left, int(not left))


def test_an_item_that_hangs_is_passed_too():
    make_items(3)
    declare(lambda batch, item: (count_once(batch, item), item.pk == 2 and time.sleep(1.5)), options={"timeout": 0.5})
    assert [ending(run_now("job")) for _ in range(2)] == ["failed/timeout", "succeeded/drained"]
    assert (done(), list(ledgered())) == ({1: 1, 2: 0, 3: 1}, ["2"])
