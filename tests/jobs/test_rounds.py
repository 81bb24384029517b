"""One job for each subject, backfills, parameters, windows and throttles, in this thread."""

import time
from datetime import UTC, datetime

import pytest
from django import forms

from maintenance import nudge, run_now, task
from maintenance.models import Alert, Control, Run
from maintenance.testing import run_due, run_task
from tests.site.shop.models import Customer, Item
from tests.support import tables
from tests.support.batches import count_once, declare, done
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, later, make_items, trigger

pytestmark = pytest.mark.usefixtures("database")

DAY = 86400


@on_all_databases
def test_each_subject_gets_each_slot_once_and_a_failing_one_holds_up_nobody():
    served = []
    Customer.objects.bulk_create(Customer(pk=pk) for pk in (1, 2, 3))

    @task(name="job", cron="@daily", for_each=lambda: Customer.objects.all())
    def job(run):
        assert run.subject.pk != 2
        served.append((run.subject.pk, run.scheduled_for.hour))

    assert ending(trigger("job")) == "skipped/not_due"
    later(DAY)
    assert ending(trigger("job")) == "failed/exception"
    assert ending(trigger("job")) == "skipped/not_due"
    Customer.objects.create(pk=4)
    Customer.objects.filter(pk=1).delete()
    later(DAY)
    trigger("job")
    assert sorted(served) == [(1, 0), (3, 0), (3, 0), (4, 0)]
    assert (tables.state("job/1").runs, tables.state("job/2").consecutive_failures) == (1, 2)


@on_all_databases
def test_a_key_may_be_any_text():
    keys, served = ["a", "A", "a ", "á", "", "x/y", "<b>\n\0", "😀", "k" * 300, "k" * 301, 7], []
    task(name="job", for_each=lambda: keys)(lambda run: served.append(run.subject))
    run_now("job")
    assert sorted(map(repr, served)) == sorted(map(repr, keys))
    for key in keys:
        run_now(f"job/{key}")
        later(2)
        nudge(f"job/{key}")
        run_due()
        assert served[-2:] == [key, key]
    assert len(served) == 3 * len(keys)


def test_a_large_subject_gets_one_slice_in_each_round():
    order = []
    Item.objects.bulk_create(Item(rank=rank) for rank in [0] * 6 + [1, 2])
    declare(
        lambda batch, item: order.append(item.rank),
        items=lambda self: Item.objects.filter(rank=self.run.subject),
        options={"for_each": lambda: range(3), "budget": 1e-6},
    )
    assert (run_now("job").processed, order) == (8, [0, 1, 2, 0, 0, 0, 0, 0])
    nudge("job")
    later(1)
    assert run_due()["job"].processed == 8
    assert (sorted(order[8:11]), order[11:]) == ([0, 1, 2], [0] * 5)


def test_for_each_that_fails_or_is_empty_deletes_nothing_and_is_told():
    answers = [lambda: [1, 2]]
    task(name="job", for_each=lambda: answers[-1]())(lambda: None)
    assert run_now("job").status == "succeeded"
    answers.append(lambda: 1 / 0)
    assert run_now("job").status == "failed"
    answers.append(list)
    later(40 * DAY)
    run_now("job")
    run_now("job")
    assert Control.objects.filter(parent="job").count() == 2
    assert [(alert.kind, "returned nothing" in alert.text) for alert in Alert.objects.all()] == [("notice", True)]


def test_a_deploy_runs_a_job_that_was_backing_off(settings):
    broken = [True]
    task(name="job", for_each=lambda: [1])(lambda: 1 / 0 if broken else 1)
    nudge("job")
    assert [trigger("job").status for _ in range(2)] == ["failed", "skipped"]
    broken.clear()
    settings.MAINTENANCE = {"RELEASE": "the fix"}
    command("sync")
    later(2)
    assert trigger("job").status == "succeeded"


def test_once_is_due_until_a_pass_drains_and_then_only_when_forced():
    make_items(3)
    declare(max_items=2, options={"once": True, "probability": 1})
    assert [ending(trigger("job", won=True)) for _ in range(3)] == [
        "partial/max_items",
        "succeeded/drained",
        "skipped/not_due",
    ]
    nudge("job")
    assert (ending(trigger("job")), set(done().values())) == ("skipped/not_due", {1})
    assert run_now("job").processed == 2


def test_equal_values_are_one_job_which_resumes():
    class Ranks(forms.Form):
        rank = forms.IntegerField()

    make_items(3)
    declare(items=lambda self: Item.objects.filter(rank=self.run.params["rank"]), max_items=2, options={"form": Ranks})
    results = [run_now("job", params={"rank": rank}) for rank in (" 00", 1, 0)]
    assert [each.processed for each in results] == [2, 0, 1]
    assert set(Run.objects.values_list("task", flat=True)) == {"job/rank=0"}
    with pytest.raises(ValueError, match=r"rnk: There is no such parameter.*rank: This field is required"):
        run_now("job", params={"rnk": 1})


def test_a_batch_stops_when_its_window_closes_and_goes_on_when_it_opens():
    make_items(3)
    declare(lambda batch, item: (count_once(batch, item), later(3600)), options={"window": "22:00-00:00"})
    later(datetime(2040, 1, 1, 12, tzinfo=UTC).timestamp() - time.time())
    nudge("job")
    assert ending(trigger("job")) == "skipped/window"
    later(10.5 * 3600)
    assert (ending(trigger("job")), sum(done().values())) == ("partial/window", 2)
    later(22 * 3600)
    assert ending(trigger("job")) == "succeeded/drained"


def test_a_throttle_holds_the_work_and_is_neither_success_nor_failure():
    answers = [lambda: False, lambda: 1 / 0, lambda: "the replica lags"]
    task(name="job", throttle=lambda: answers.pop()())(lambda: 1)
    nudge("job")
    assert [ending(trigger("job")) for _ in range(2)] == ["partial/throttled", "skipped/not_due"]
    assert tables.state("job").throttle_reason == "the replica lags"
    later(4)
    trigger("job")
    state = tables.state("job")
    assert ("cannot measure" in state.throttle_reason, state.runs, state.consecutive_failures, state.last_success) == (
        True,
        0,
        0,
        None,
    )
    later(4)
    assert (ending(trigger("job")), tables.state("job").throttle_reason) == ("succeeded/finished", None)


@on_all_databases
def test_a_first_pass_knows_its_size():
    make_items(30)
    declare()
    run_task("job", interrupt_after=10)
    assert (tables.progress("job")["done"], tables.progress("job")["total"]) == (10, 30)
