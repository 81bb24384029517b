"""With for_each, each job is judged by itself, and so is the running total."""

from datetime import timedelta

import pytest
from django.utils.timezone import now

from maintenance import run_now
from maintenance.contrib import delete_older_than
from tests.brake.purges import add, health, left, purge
from tests.site.shop.models import Item
from tests.support.clock import later
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, ending, trigger, watch

pytestmark = pytest.mark.usefixtures("database")

HELD, DRAINED = "skipped/needs_approval", "succeeded/drained"
SHOPS = "abcde"


def shops(**attributes):
    return purge({"for_each": lambda: list(SHOPS), "at_least_every": 3600}, **attributes)


def fill(old, new=0):
    for shop in SHOPS:
        add(old, label=shop), add(new, rank=5, label=shop)


def test_a_job_that_is_held_does_not_hold_the_others():
    fill(1), add(150, label="a")
    shops()
    assert (ending(run_now("job")), left()) == (HELD, 151)
    assert [health(name) for name in ("job", "job/a", "job/b")] == ["needs_approval", "needs_approval", "ok"]


@on_all_databases
def test_small_jobs_are_held_once_their_total_is_too_large_and_one_approval_covers_them():
    fill(40)
    shops()
    assert (ending(run_now("job")), left()) == (HELD, 120)
    watch()
    later(3700)
    add(1, label="a")
    assert (ending(trigger("job", "schedule")), left()) == (HELD, 120)
    assert alerts() == [("job", "needs_approval")]
    assert command("approve", "job", "--json").json[0]["approved"] == ["job/c", "job/d", "job/e"]
    assert (ending(trigger("job", "schedule")), left(), health()) == (DRAINED, 0, "ok")


@pytest.mark.parametrize(("kept", "rows"), [(0, 60), (130, 0)])
def test_the_total_of_jobs_with_tables_of_their_own_is_a_share_of_all_those_tables(other_database, kept, rows):
    for alias in ("default", "other"):
        Item.objects.using(alias).bulk_create(Item(created=now() - timedelta(days=9)) for _ in range(60))
    add(kept)
    delete_older_than(Item, "created", "1d", name="job", for_each=lambda: ["default", "other"])
    run_now("job")
    assert (left(), Item.objects.using("other").count()) == (kept, rows)


def test_correcting_the_rule_ends_every_jobs_wait():
    fill(2, 38)
    body = shops(below=9)
    assert (ending(run_now("job")), left()) == (HELD, 120)
    body.below = 1
    assert (ending(run_now("job")), left(), health()) == (DRAINED, 114, "ok")


def test_rounds_of_the_usual_size_go_on_for_ever():
    shops()
    for size in (1, 3, 25, 25):
        fill(size)
        assert (ending(run_now("job")), left()) == (DRAINED, 0)


def test_a_round_that_was_stopped_is_no_yardstick():
    shops()
    for _ in range(3):
        fill(40)
        assert (ending(run_now("job")), left()) == (HELD, 120)
        command("cancel", "job")
        Item.objects.all().delete()


def test_confirm_over_applies_to_the_total_too():
    fill(4)
    shops(confirm_over=10)
    assert (ending(run_now("job")), left()) == (HELD, 12)
    assert (command("run", "job", "--yes").code, left()) == (0, 0)
