"""A split pass keeps a single runner's promises, here with one worker at a time."""

import json

import pytest
from django import forms
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string
from django_q.models import OrmQ

from maintenance import Expect, Feed, Purge, nudge, run_now, task
from maintenance.models import Control, TaskState
from maintenance.testing import run_task
from tests.site.shop.models import Item, PairKey, TextKey, UuidKey
from tests.support import internals, tables
from tests.support.batches import count_once, declare, done, ledgered, with_both_handlers
from tests.support.clock import later, now
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, endings, make_items, status, trigger

pytestmark = pytest.mark.usefixtures("database")
FOUR = {"workers": 4, "heavy": True}


def set_workers(settings, count):
    settings.MAINTENANCE = {"TASKS": {"job": {"workers": count}}}


@on_all_databases
@with_both_handlers
def test_a_pass_does_each_row_once_and_ends_once(paged):
    make_items(120, bad={7, 90})
    ended = []
    declare(paged=paged, options=FOUR, page_size=10, on_pass_end=lambda self: ended.append(1))
    result = run_now("job")
    assert (ending(result), result.processed, result.items_failed, ended) == ("succeeded/drained", 118, 2, [1])
    assert done() == {pk: int(pk not in (7, 90)) for pk in range(1, 121)}
    assert ledgered() == {"7": (1, False), "90": (1, False)}
    assert (endings("job"), tables.state("job").lease_until, tables.state("job").split) == (
        [ending(result)],
        None,
        None,
    )


@on_all_databases
@pytest.mark.parametrize("kind", ["uuid", "text", "pair", "ties", "nulls"])
def test_any_ordering_is_covered_through_interruptions(kind):
    make_items(60)
    Item.objects.filter(pk__gt=30).update(rank=1, day="2030-01-01")
    UuidKey.objects.bulk_create(UuidKey() for _ in range(60))
    TextKey.objects.bulk_create(TextKey(f"é{number}") for number in range(60))
    PairKey.objects.bulk_create(PairKey(shelf=number % 3, code=str(number)) for number in range(60))
    model = {"uuid": UuidKey, "text": TextKey, "pair": PairKey}.get(kind, Item)
    seen, order_by = [], {"ties": "-rank", "nulls": "day"}.get(kind)
    declare(lambda _, row: seen.append(row.pk), options=FOUR, order_by=order_by, items=lambda _: model.objects.all())
    while run_task("job", interrupt_after=13).status == "partial":
        assert len(seen) < 60
    assert sorted(seen) == sorted(model.objects.values_list("pk", flat=True))


def test_with_no_items_it_is_idle_and_serves_its_nudge():
    declare(options=FOUR)
    nudge("job")
    assert [ending(trigger("job", "schedule")) for _ in range(2)] == ["idle/nothing_to_do", "skipped/not_due"]
    assert tables.state("job").lease_until is None


def test_when_turns_the_whole_pass_away():
    make_items(3)
    declare(options={**FOUR, "when": lambda: False})
    nudge("job")
    assert [ending(trigger("job", "schedule")) for _ in range(2)] == ["idle/condition", "skipped/not_due"]
    assert (tables.state("job").lease_until, set(done().values())) == (None, {0})


def test_a_purge_can_be_split():
    make_items(200)
    task(name="job", **FOUR)(type("Job", (Purge,), {"items": lambda self: Item.objects.filter(pk__gt=20)}))
    assert (run_task("job").processed, Item.objects.count()) == (180, 20)


@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 1), (4, 2)])
def test_workers_may_change_in_mid_pass(settings, before, after):
    make_items(50)
    declare(options={"expect": Expect(at_least=50)})
    set_workers(settings, before)
    run_task("job", interrupt_after=20)
    assert status("job")["progress"]["done"] == 20
    set_workers(settings, after)
    assert (ending(run_now("job")), set(done().values())) == ("succeeded/drained", {1})


def test_expect_judges_the_whole_pass():
    make_items(30)
    declare(options={**FOUR, "expect": Expect(at_least=31)})
    assert ending(run_task("job", interrupt_after=20)) == "partial/shutdown"
    result = run_now("job")
    assert (ending(result), "30" in result.error) == ("failed/expectation", True)


def test_a_failed_on_pass_end_is_called_again_and_no_row_is():
    make_items(10)
    answers = [1, 0]
    declare(options=FOUR, on_pass_end=lambda self: 1 / answers.pop())
    assert [ending(run_now("job")) for _ in range(2)] == ["failed/exception", "succeeded/drained"]
    assert (set(done().values()), tables.progress("job")["last_size"]) == ({1}, 10)


def test_retries_are_served_during_a_pass_and_between_passes():
    make_items(60, bad={2, 59})
    declare(options=FOUR, max_items=20)
    assert ending(run_now("job")) == "partial/max_items"
    Item.objects.filter(pk=2).update(bad=False)
    later(61)
    result = trigger("job", "schedule")
    assert (ending(result), result.processed, done()[2]) == ("partial/max_items", 20, 1)
    while run_now("job").status == "partial":
        pass
    Item.objects.update(bad=False)
    later(61)
    assert (trigger("job", "schedule").processed, set(done().values()), ledgered()) == (1, {1}, {})


def test_an_outage_quarantines_nothing_and_the_pass_goes_on_after_it():
    make_items(80, bad=range(21, 81))
    declare(options=FOUR, max_attempts=1)
    nudge("job")
    for _ in range(3):
        assert ending(trigger("job", "schedule")) == "failed/too_many_errors"
        assert ending(trigger("job", "schedule")) == "skipped/not_due"
        later(3600)
    assert set(ledgered().values()) == {(0, False)}
    Item.objects.update(bad=False)
    later(86400)
    assert (ending(trigger("job", "schedule")), set(done().values())) == ("succeeded/drained", {1})


def test_a_long_stretch_of_bad_rows_is_passed():
    make_items(300, bad=range(21, 141))
    declare(options=FOUR)
    assert [ending(run_now("job")) for _ in range(2)] == ["failed/too_many_errors", "succeeded/drained"]
    assert done() == {pk: int(not 21 <= pk < 141) for pk in range(1, 301)}


def test_rewind_and_cancel_act_on_the_whole_pass():
    make_items(30)
    declare(options=FOUR)
    run_task("job", interrupt_after=10)
    assert command("rewind", "job").code == 0
    run_task("job", interrupt_after=15)
    assert command("cancel", "job").code == 0
    assert (ending(trigger("job", "schedule")), status("job")["progress"]) == ("skipped/not_due", None)
    run_now("job")
    assert done() == {pk: 1 + (pk <= 10) + (pk <= 15) for pk in range(1, 31)}


def test_a_new_ordering_starts_the_pass_again():
    make_items(30)
    job = declare(options=FOUR)
    run_task("job", interrupt_after=10)
    job.order_by = "-pk"
    assert (run_now("job").processed, min(done().values())) == (30, 1)


def test_a_throttle_holds_the_pass():
    make_items(5)
    held = ["busy"]
    declare(options={**FOUR, "throttle": lambda: held and held[0]})
    nudge("job")
    assert (ending(trigger("job", "schedule")), "busy" in status("job")["why"]) == ("partial/throttled", True)
    held.clear()
    later(5)
    assert ending(trigger("job", "schedule")) == "succeeded/drained"


def test_a_stored_request_stands_through_slices_and_makes_one_pass():
    make_items(5)
    declare(options=FOUR)
    command("pause", "job")
    command("run", "job", "--queue")
    while (last := ending(trigger("job", "schedule", budget=0))) == "partial/budget":
        pass
    assert (last, ending(trigger("job", "schedule"))) == ("succeeded/drained", "skipped/paused")
    assert set(done().values()) == {1}


def test_no_worker_shows_as_a_task_or_a_job():
    make_items(30)
    declare(options=FOUR)
    run_task("job", interrupt_after=10)
    assert TaskState.objects.filter(name="job/#0").exists()
    for arguments in (["status"], ["status", "--json"], ["status", "job", "--json"], ["check", "--json"]):
        assert "#" not in command(*arguments).out
    assert (status("job")["running"], status("job")["progress"]["total"]) == (False, 30)


def test_a_due_pass_queues_one_message_for_each_worker_and_no_more():
    make_items(3)
    declare(options=FOUR)
    nudge("job")
    for _ in range(3):
        import_string("maintenance.triggers.cluster.sweep")("test")
    names = [json.dumps(message.task["args"]) for message in OrmQ.objects.order_by("id")]
    assert [name for name in names if "job" in name] == ['["job"]', '["job/#1"]', '["job/#2"]', '["job/#3"]']
    assert Control.objects.filter(queued_until__gt=0, name__startswith="job").count() == 4


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        (lambda: task(name="job", workers=2)(lambda: None), "a function has no items"),
        (
            lambda: declare(options=FOUR, base=Feed, fetch=count_once, key=count_once),
            "a feed can only be read in order",
        ),
        (lambda: declare(options=FOUR, resume=False), "resume = False"),
        (lambda: declare(options={**FOUR, "for_each": lambda: [1]}), "for_each already divides"),
        (lambda: declare(options={**FOUR, "form": forms.Form}), "form already divides"),
        (lambda: declare(options={**FOUR, "isolate": True}), "Remove isolate"),
        (lambda: declare(options={"workers": 0}), "workers=0"),
        (lambda: declare(options={"workers": 10**6}), "limit of 10,000"),
    ],
)
def test_what_cannot_be_split_is_refused_with_the_reason(declaration, cause):
    with pytest.raises(ImproperlyConfigured, match=cause):
        declaration()


def test_checks_say_why_workers_cannot_help(site):
    site.tasks("""
        @task(name="job", workers="3")
        class Job(Purge):
            def items(self):
                return Item.objects.all()
    """)
    assert {"maintenance.W031", "maintenance.W032"} <= {each.id for each in checks.run_checks(tags=["maintenance"])}
    assert "SQLite lets one transaction write at a time" in site.manage("check").stderr


def test_a_closed_window_keeps_workers_off_an_open_pass():
    make_items(30)
    later((12 * 3600 - now()) % 86400)  # noon
    declare(options={**FOUR, "window": "22:00-06:00"})
    run_task("job", interrupt_after=10)
    assert ending(trigger("job", "schedule")) == "skipped/window"
    later(11 * 3600)
    assert (ending(trigger("job", "schedule")), set(done().values())) == ("succeeded/drained", {1})


def test_a_cron_slot_is_served_once():
    make_items(4)
    slots = set()
    declare(lambda batch, item: slots.add(batch.run.scheduled_for), options={**FOUR, "cron": "@daily"})
    tables.create_state("job")
    later(86400)
    found = [ending(trigger("job", "schedule", budget=0)) for _ in range(6)]
    assert (found.count("succeeded/drained"), found[-1], len(slots - {None})) == (1, "skipped/not_due", 1)


def test_a_renamed_task_goes_on_with_its_split_pass():
    make_items(30)
    with internals.temporary_tasks():
        job = declare(options=FOUR)
        run_task("job", interrupt_after=10)
    task(name="new", **FOUR)(job)
    assert command("rename", "job", "new").code == 0
    assert (run_now("new").processed, set(done().values())) == (20, {1})
    assert not TaskState.objects.filter(name__startswith="job").exists()
