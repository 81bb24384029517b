"""Run now, Pause and Retry do what they say, whatever came before."""

import pytest
from django.db.models import F

from maintenance import Batch, RetryLater, run_now, task
from maintenance.models import FailedItem
from tests.admin.pages import act
from tests.site.shop.models import Item
from tests.support.marks import on_all_databases
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, endings, make_items, trigger


def declare(**options):
    @task(name="job", **options)
    class Job(Batch):
        def items(self):
            return Item.objects.filter(**({"pk__range": self.run.subject.split("-")} if "for_each" in options else {}))

        def process(self, item):
            Item.objects.filter(pk=item.pk).update(done=F("done") + 1)

    make_items(6)


def slices(count=12):
    for _ in range(count):
        trigger("job", budget=0)
    return list(Item.objects.order_by("pk").values_list("done", flat=True))


KINDS = pytest.mark.parametrize("options", [{}, {"for_each": lambda: ["1-3", "4-6"]}], ids=["plain", "jobs"])


@KINDS
@pytest.mark.parametrize("off", ["paused", "disabled"])
def test_run_now_finishes_one_pass_of_a_batch_that_is_off(boss, options, off):
    declare(enabled=off != "disabled", **options)
    if off == "paused":
        act(boss, "pause", "job")
    act(boss, "run", "job")
    assert slices() == [1] * 6
    assert ending(trigger("job", won=True)) == f"skipped/{off}"


def test_run_now_on_one_job_of_a_paused_task_runs_only_that_job(boss):
    declare(for_each=lambda: ["1-3", "4-6"])
    run_now("job"), command("pause", "job")
    command("run", "job/4-6", "--queue")
    assert slices() == [1, 1, 1, 2, 2, 2]


@on_all_databases
@KINDS
@pytest.mark.parametrize("begun", [0, 1])
def test_a_pause_withdraws_a_request_that_waits_or_is_half_served(boss, options, begun):
    declare(**options)
    act(boss, "pause", "job"), act(boss, "run", "job")
    before = slices(begun)
    act(boss, "pause", "job")
    assert slices(3) == before and sum(before) == begun


def test_a_withdrawn_request_does_not_come_back_with_resume(boss):
    declare()
    for verb in ("run", "pause", "resume"):
        act(boss, verb, "job")
    assert slices(1) == [0] * 6


@pytest.mark.parametrize("paused_before", [False, True])
def test_a_pause_stops_the_forced_run_that_is_under_way(boss, site, paused_before):
    @task(name="job", lease=3)
    def job(run):
        site.journal.write("start")
        wait_for(run.check_in, 30)

    if paused_before:
        act(boss, "pause", "job")
    act(boss, "run", "job")
    holder = site.fork(lambda: ending(trigger("job")))
    site.journal.wait("start")
    act(boss, "pause", "job")
    assert holder.result() == "partial/paused"
    assert ending(trigger("job")) == "skipped/paused"


def test_a_retry_does_not_wait_for_the_back_off_or_the_cooldown(boss):
    errors = [ValueError("bad"), RetryLater("down")]

    @task(name="job", cooldown=3600)
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            if errors:
                raise errors.pop(0)

    make_items(2)
    run_now("job")
    assert ending(trigger("job")) == "skipped/not_due"
    act(boss, "retry")
    trigger("job")
    assert endings("job")[-1] == "succeeded/drained" and not FailedItem.objects.exists()
