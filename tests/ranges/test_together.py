"""Several processes on one pass, judged by the rows."""

import os
import signal
import time
from random import Random

import pytest
from django.db import connection

from maintenance import RetryLater, run_now
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.batches import count_once, declare, done, ledgered
from tests.support.clock import later
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, endings, make_items, status, trigger

on_servers = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)


def share(site, count=3, handle=count_once, *, pause=0.01, options=None, **attributes):
    """A batch whose workers all wait in their first item until `count` of them have one."""
    met = []

    def process(batch, item):
        if not met:
            met.append(site.journal.write("joined"))
            site.journal.wait("joined", count)
        handle(batch, item)
        site.journal.write("item", item.pk)
        time.sleep(pause)

    attributes.setdefault("on_pass_end", lambda self: site.journal.write("ended", sum(done().values())))
    declare(process, options={"workers": count, "heavy": True, **(options or {})}, **attributes)


def results(workers):
    return sorted(worker.result() or "died" for worker in workers)


def until_drained():
    wait_for(lambda: trigger("job", "schedule").reason == "drained" or later(0.5), 60)


@on_servers
def test_workers_share_a_pass_which_ends_once(site, together):
    make_items(150, bad={40})
    share(site)
    found = results(together(3))
    assert done() == {pk: int(pk != 40) for pk in range(1, 151)}
    assert found == ["partial/all_leased", "partial/all_leased", "succeeded/drained"]
    assert (site.journal.values("ended"), endings("job")) == ([149], found)
    assert len({entry["pid"] for entry in site.journal.read("item")}) == 3
    assert (status("job")["processed"], ledgered()) == (149, {"40": (1, False)})


@on_servers
@pytest.mark.parametrize("matching", [{}, {"done": 0}], ids=["rows_stay", "rows_leave"])
def test_workers_handle_each_row_of_a_backfill_once_while_a_visitor_moves_them(site, together, matching):
    def handle(batch, item):
        site.journal.write("item", item.pk)
        time.sleep(0.01)
        count_once(batch, item)

    def move_a_row():
        Item.objects.filter(pk=random.randint(1, 80)).update(rank=random.randint(-5, 5))
        return tables.state("job").finished_at

    make_items(80)
    options, random = {"workers": 3, "heavy": True, "once": True, "atomic": False}, Random(1)
    declare(handle, options=options, items=lambda _: Item.objects.filter(**matching).order_by("rank"))
    workers = together(3)
    wait_for(move_a_row, 60)
    assert "succeeded/drained" in results(workers)
    assert (sorted(site.journal.values("item")), set(done().values())) == ([*range(1, 81)], {1})


@on_postgresql
@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_they_share_it_at_any_isolation_level(site, together, level):
    make_items(90)
    share(site)
    escaped = level.replace(" ", "\\ ")
    connection.settings_dict["OPTIONS"] = {"options": f"-c default_transaction_isolation={escaped}"}
    found = results(together(3))
    later(600)
    trigger("job", "schedule")  # an item that met a conflict has given way
    assert (set(done().values()), len(site.journal.read("ended"))) == ({1}, 1), found


@on_postgresql
def test_no_more_than_workers_join_and_status_shows_one_run(site, together):
    make_items(20)
    share(site, 2, lambda batch, item: site.journal.wait("go") and count_once(batch, item))
    workers = together(2)
    site.journal.wait("joined", 2)
    assert ending(run_now("job")) == "skipped/locked"
    assert (status("job")["running"], "2 workers" in status("job")["why"]) == (True, True)
    assert command("rewind", "job").code != 0
    site.journal.write("go")
    assert (results(workers)[-1], set(done().values())) == ("succeeded/drained", {1})


@on_postgresql
def test_idle_workers_take_part_of_a_slow_stretch(site, together):
    make_items(320)
    share(site, 3, lambda batch, item: count_once(batch, item) or time.sleep(0.25 * (item.pk > 300)), pause=0)
    results(together(3))
    assert len({entry["pid"] for entry in site.journal.read("item") if entry["value"] > 300}) > 1
    assert set(done().values()) == {1}


@on_servers
def test_killed_workers_ranges_are_resumed_and_count_as_one_failure(site, together):
    make_items(90)

    def handle(batch, item):
        count_once(batch, item)
        if item.pk > 20 and not site.journal.read("killed"):
            site.journal.write("stuck")
            time.sleep(60)

    share(site, 3, handle, options={"lease": 2})
    workers = together(3)
    site.journal.wait("stuck", 3)
    for worker in workers:
        worker.kill()
    site.journal.write("killed")
    later(3)
    assert ending(trigger("job", "schedule", budget=0)) == "partial/budget"
    assert endings("job")[:3] == ["failed/abandoned"] * 3
    until_drained()
    assert (set(done().values()), site.journal.values("ended"), status("job")["processed"]) == ({1}, [90], 90)


@on_postgresql
def test_a_frozen_worker_that_wakes_writes_nothing(site, together):
    make_items(60)

    def handle(batch, item):
        if item.pk == 20 and not site.journal.read("frozen"):
            site.journal.write("frozen")
            os.kill(os.getpid(), signal.SIGSTOP)
        count_once(batch, item)

    share(site, 2, handle, options={"lease": 2})
    workers = together(2)
    frozen = site.journal.wait("frozen")[0]["pid"]
    wait_for(lambda: site.journal.read("ended") or trigger("job", "schedule").reason == "drained", 60)
    os.kill(frozen, signal.SIGCONT)
    assert "failed/lock_lost" in results(workers)
    assert (set(done().values()), site.journal.values("ended")) == ({1}, [60])


@on_postgresql
def test_an_item_that_kills_every_worker_is_set_aside(site, together):
    make_items(40)
    declare(lambda batch, item: os._exit(1) if item.pk == 17 else count_once(batch, item), options={"workers": 3})
    for _ in range(3):
        assert results(together(1)) == ["died"]
        later(60)
    assert results(together(1)) == ["succeeded/drained"]
    assert (list(ledgered()), sum(done().values()), max(done().values())) == (["17"], 39, 1)


@on_postgresql
def test_an_outage_stops_all_workers_as_one_failure_and_quarantines_nothing(site, together):
    make_items(300)

    def handle(batch, item):
        if len(site.journal.read("item")) >= 30 and not site.journal.read("mended"):
            time.sleep(0.02)
            raise ConnectionError("down")
        count_once(batch, item)

    share(site, 4, handle, max_attempts=1)
    assert results(together(4)) == ["failed/too_many_errors", *["partial/stopped"] * 3]
    assert (set(ledgered().values()), 10 <= len(ledgered()) <= 20) == ({(0, False)}, True)
    assert (tables.state("job").consecutive_failures, ending(trigger("job", "schedule"))) == (1, "skipped/not_due")
    site.journal.write("mended")
    later(600)
    until_drained()
    assert (set(done().values()), ledgered()) == ({1}, {})


@on_postgresql
def test_a_stretch_of_bad_rows_on_one_worker_stops_nobody(site, together):
    make_items(200)

    def handle(batch, item):
        if os.getpid() == site.journal.read("joined")[0]["pid"] and len(site.journal.read("bad")) < 35:
            site.journal.write("bad", item.pk)
            raise ValueError("bad")
        count_once(batch, item)

    share(site, 3, handle, pause=0.03, max_attempts=1)
    assert results(together(3))[-1] == "succeeded/drained"
    bad = site.journal.values("bad")
    assert (len(bad) > 10, "failed/too_many_errors" in endings("job")) == (True, False)
    assert ledgered() == {str(pk): (1, True) for pk in bad}
    assert done() == {pk: int(pk not in bad) for pk in range(1, 201)}


@on_postgresql
def test_retry_later_from_one_worker_stops_them_all(site, together):
    make_items(2000)

    def handle(batch, item):
        if item.pk == 10:
            raise RetryLater("closed")

    share(site, 3, handle)
    assert results(together(3)) == ["failed/retry_later", "partial/stopped", "partial/stopped"]
    assert ending(trigger("job", "schedule")) == "skipped/not_due"


@on_postgresql
def test_max_items_holds_for_all_workers_together(site, together):
    make_items(200)
    share(site, max_items=50)
    assert "partial/max_items" in results(together(3))
    assert sum(done().values()) == 50


@on_postgresql
@pytest.mark.parametrize(
    ("verb", "ends"), [("pause", "partial/paused"), ("unlock", "failed/lock_lost"), ("cancel", "partial/cancelled")]
)
def test_a_verb_stops_every_worker(site, together, verb, ends):
    make_items(1500)
    share(site, pause=0.05 if verb == "pause" else 0.02)
    workers = together(3)
    site.journal.wait("item", 20)
    assert command(verb, "job").code == 0
    assert (results(workers), status("job")["running"], site.journal.read("ended")) == ([ends] * 3, False, [])
    assert max(done().values()) == 1
    progress = status("job")["progress"]
    assert progress is None if verb == "cancel" else progress["done"] == Item.objects.filter(done=1).count()
    assert tables.state("job").consecutive_failures == (verb == "unlock")


@on_postgresql
def test_an_item_that_hangs_holds_up_no_other(site, together):
    make_items(40)

    def handle(batch, item):
        count_once(batch, item)
        time.sleep(600 * (item.pk == 9))

    share(site, 2, handle, options={"timeout": 5})
    together(2)
    wait_for(lambda: "failed/timeout" in endings("job"), 60)
    wait_for(lambda: site.journal.read("ended") or trigger("job", "schedule").reason == "drained", 60)
    assert (done(), list(ledgered())) == ({pk: int(pk != 9) for pk in range(1, 41)}, ["9"])
    assert status("job")["health"] == "stuck"
