"""Tasks that run by chance share a budget, and a batch with a backlog rests less."""

import pytest
from django.db.models import F

from maintenance import Purge, nudge, task
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.batches import declare
from tests.support.clock import later, now
from tests.support.shortcuts import command, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")


def run_among(others, **options):
    for number in range(others):
        task(name=f"other{number}", probability=0.1)(lambda: 1)
    task(name="job", probability=0.1, **options)(lambda: 1)
    trigger("job", won=True)


def runs_after(seconds):
    later(seconds)
    trigger("job", won=True)
    return tables.state("job").runs


@pytest.mark.parametrize(("others", "gap"), [(2, 6), (9, 27), (30, 60)])
def test_a_win_waits_three_seconds_for_each_other_task_and_a_minute_at_most(others, gap):
    run_among(others)
    assert [runs_after(gap - 2.5), runs_after(2.5)] == [1, 2]


def test_a_lone_task_waits_only_for_its_cooldown():
    run_among(0)
    assert runs_after(tables.state("job").cooldown_until - now() + 0.01) == 2


@pytest.mark.parametrize(
    ("others", "options", "is_said"), [(9, {}, True), (9, {"cooldown": 2}, False), (0, {}, False)], ids=str
)
def test_status_says_when_a_task_takes_turns(others, options, is_said):
    run_among(others, **options)
    later(3)
    said = " ".join(command("status", "job").out.split())
    assert "Runs on about 10% of requests" in said
    assert ("takes turns" in said, "within 27 s of its last run" in said) == (is_said, is_said)


def test_an_explicit_cooldown_keeps_its_meaning():
    run_among(9, cooldown=2)
    assert runs_after(3) == 2


def test_a_nudge_does_not_wait_for_the_shared_budget():
    run_among(9)
    nudge("job")
    assert runs_after(2) == 2


def take_two_seconds(batch, item):
    Item.objects.filter(pk=item.pk).update(done=F("done") + 1)
    batch.run._active.began -= 2


class SlowPurge(Purge):
    page_size = 1

    def items(self):
        return Item.objects.all()

    def process_page(self, items):
        super().process_page(items)
        self.run._active.began -= 2


DEFAULTS = {"probability": 1, "cooldown": None}
BATCHES = {
    "a purge": (lambda: task(name="job", probability=1)(SlowPurge), 1),
    "rows that leave": (
        lambda: declare(take_two_seconds, items=lambda self: Item.objects.filter(done=0), options=DEFAULTS),
        1,
    ),
    "a backfill": (lambda: declare(take_two_seconds, options={"once": True, "cooldown": None}), 1),
    "rows that stay": (lambda: declare(take_two_seconds, options=DEFAULTS), 9),
}


@pytest.mark.parametrize(("make", "rest"), BATCHES.values(), ids=BATCHES)
def test_a_batch_that_runs_out_of_time_rests_less_if_its_work_shrinks(make, rest):
    make_items(10)
    make()
    assert trigger("job", won=True, budget=2).reason == "budget"
    state = tables.state("job")
    assert round((state.cooldown_until - now()) / state.last_duration) == rest
