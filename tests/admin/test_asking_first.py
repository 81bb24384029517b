"""An action that deletes data, repeats work or overrides something says so first, and afterwards says what it did."""

import json
import re
import shlex

import pytest
from django import forms
from django.contrib.admin.models import LogEntry

from maintenance import Batch, run_now, task
from maintenance.models import Control, Run, TaskState
from maintenance.store import jobs
from maintenance.testing import run_task
from tests.admin.pages import VIEW, act, confirm, main, staff, url, words
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.clock import later
from tests.support.shortcuts import command, ending, make_items, status, trigger

WATCHDOG = "maintenance.watchdog"


class Choose(forms.Form):
    item = forms.ModelChoiceField(Item.objects.all())


@pytest.fixture
def picked_up(database):
    tables.stamp_cluster("test")


def ask(client, verb, name="job"):
    return act(client, verb, name, confirmed=False, follow=True)


def in_bulk(client, verb, *names):
    return client.post(url("taskstate_changelist"), {"action": verb, "_selected_action": names}, follow=True)


def requested():
    return sorted(name for name in Control.objects.values_list("name", flat=True) if jobs.read(name).forced)


def buttons(client, name):
    return re.findall(r'/do/(\w+)/"', main(client.get(url("taskstate_change", name))))


@pytest.mark.parametrize(
    ("options", "before", "name", "warning"),
    [
        ({"once": True}, ["run job"], "job", "handles every row again"),
        ({"once": True}, ["cancel job"], "job", "Someone cancelled it"),
        ({"enabled": False}, [], "job", "switched off"),
        ({"window": "sun 00:00-00:01"}, ["sync"], "job", "only at these times: sun 00:00-00:01"),
        ({}, ["pause job"], "job", "Someone paused it"),
        ({"for_each": lambda: ["a", "b"]}, ["run job", "pause job/a"], "job", "1 of its jobs is paused"),
        (
            {"for_each": lambda: ["a", "b"]},
            ["run job", "pause job"],
            "job/a",
            "paused the task that this job belongs to",
        ),
    ],
)
def test_run_now_asks_singly_and_in_bulk(boss, options, before, name, warning):
    task(name="job", **options)(lambda: 1)
    task(name="plain")(lambda: 1)
    if "window" in options:
        later((3 * 86400 - jobs.read("job").now) % (7 * 86400) + 7200)  # The epoch began on a Thursday.
    for line in before:
        command(*line.split())
    assert warning in words(ask(boss, "run", name))
    question = in_bulk(boss, "run", name, "plain")
    assert warning in words(question) and "plain Also selected" in words(question) and not requested()
    confirm(boss, question)
    assert requested() == [name, "plain"]


def test_an_ordinary_run_does_not_ask_and_records_who_started_it(boss, picked_up):
    task(name="job")(lambda: 1)
    assert "starts in the background" in words(ask(boss, "run"))
    trigger("job", "schedule")
    in_bulk(boss, "run", "job"), trigger("job", "schedule")
    assert list(Run.objects.values_list("started_by", flat=True)) == ["user-0"] * 2


@pytest.mark.parametrize("bulk", [False, True])
def test_a_pause_that_comes_before_the_answer_brings_a_new_question(boss, picked_up, bulk):
    task(name="job", once=True)(lambda: 1)
    run_now("job")
    question = in_bulk(boss, "run", "job") if bulk else ask(boss, "run")
    command("pause", "job")
    question = confirm(boss, question)
    assert "nothing was done" in words(question) and "Someone paused it" in words(question) and not requested()
    assert "After this run it stays paused" in words(confirm(boss, question)) and requested() == ["job"]


def test_the_command_that_is_advised_serves_the_request(boss):
    task(name="job", once=True, for_each=lambda: ["a b&c"])(lambda: 1)
    run_now("job"), command("pause", "job")
    said = words(act(boss, "run", "job/a b&c", follow=True))
    assert command(*shlex.split(re.search("`python manage.py maintenance (run --due .*?)`", said)[1])).code == 0
    assert [run.started_by for run in Run.objects.order_by("pk")] == ["", "user-0"]


@pytest.mark.parametrize("options", [{}, {"for_each": lambda: ["a", "b"]}, {"workers": 2, "heavy": True}], ids=" ".join)
def test_a_throttled_task_waits_unless_it_is_run_anyway_and_only_that_once(boss, picked_up, options):
    handled = []

    @task(name="job", throttle=lambda: "The replica is behind.", **options)
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            handled.append(item.pk)

    def serve():
        for _ in range(3):
            later(4), trigger("job", "schedule")

    make_items(2)
    assert "as soon as the task's throttle allows" in words(ask(boss, "run"))
    serve()
    assert "run_anyway" in buttons(boss, "job") and "The replica is behind." in words(ask(boss, "run"))
    tables.stamp_cluster("test")
    assert "starts in the background" not in words(confirm(boss, ask(boss, "run"), confirmed="yes"))
    serve()
    assert not handled
    assert "It ignores the throttle" in words(confirm(boss, ask(boss, "run"), confirmed="anyway"))
    serve()
    assert len(handled) == (4 if "for_each" in options else 2) and "run_anyway" not in buttons(boss, "job")
    assert LogEntry.objects.latest("pk").change_message == "Run anyway"
    assert ending(run_now("job")) == "partial/throttled"


def test_run_anyway_in_bulk_overrides_only_the_throttles_that_were_named(boss):
    for name in ("held", "other"):
        task(name=name, throttle=lambda: "Busy.")(lambda: 1)
    run_now("held")
    confirm(boss, in_bulk(boss, "run", "held", "other"), confirmed="anyway")
    assert [jobs.read(name).forced_past_throttle for name in ("held", "other")] == [True, False]
    assert act(staff(*VIEW, "pause_task"), "run_anyway", "held").status_code == 403


def test_a_run_is_no_approval(boss, picked_up):
    attributes = {"confirm_over": 1, "items": lambda self: Item.objects.all(), "process": lambda self, item: None}
    task(name="job")(type("Job", (Batch,), attributes))
    make_items(3), run_now("job")
    question = ask(boss, "run")
    assert "running it does not approve it" in words(question)
    assert "still needs approval" in words(confirm(boss, question))


def test_start_asks_if_the_task_is_paused_or_these_values_have_run(boss):
    task(name="job", form=Choose)(lambda: 1)
    make_items(2), run_now("job", params={"item": 1})
    start = url("taskstate_start", "job")
    assert "already run with these values" in words(boss.post(start, {"item": 1}))
    command("pause", "job")
    question = boss.post(start, {"item": 2})
    assert "Someone paused" in words(question) and Control.objects.filter(parent="job").count() == 1
    confirm(boss, question), trigger("job")
    assert Run.objects.get(task="job/item=2").started_by == "user-0"


def test_pausing_the_watchdog_warns_that_alerts_stop(boss):
    task(name="job")(lambda: 1)
    assert "Alerts will stop" in words(ask(boss, "pause", WATCHDOG))
    question = confirm(boss, boss.get(url("taskstate_changelist")), action="pause", select_across=1)
    assert "Alerts will stop" in words(question) and not Control.objects.filter(paused=True).exists()
    assert "No alerts are sent" in words(confirm(boss, question)) and Control.objects.filter(paused=True).count() == 2
    assert "someone has paused the task that sends them" in words(boss.get(url("alert_changelist")))


@pytest.mark.parametrize(("options", "paused"), [({}, True), ({"alert_after": 3}, False)])
def test_a_form_job_whose_row_is_gone_can_be_cancelled(boss, options, paused):
    task(name="job", form=Choose, **options)(lambda: 1)
    make_items(2)
    for item in (1, 2):
        boss.post(url("taskstate_start", "job"), {"item": item})
    Item.objects.all().delete()
    trigger("job")
    if paused:
        command("pause", "job/item=1")
    assert all("cancel" in buttons(boss, name) for name in ("job", "job/item=1"))
    assert "It was cancelled" in words(confirm(boss, ask(boss, "cancel", "job/item=1")))
    assert [jobs.read(f"job/item={item}").consecutive_failures for item in (1, 2)] == [0, 1]
    assert "cancel" not in buttons(boss, "job/item=1")
    confirm(boss, in_bulk(boss, "cancel", "job/item=2"))
    assert status("job/item=2")["health"] == "ok"


def test_a_cancel_in_bulk_holds_only_for_the_work_that_it_named(boss, troubled):
    question = in_bulk(boss, "cancel", "shop.mend")
    run_now("shop.mend"), run_task("shop.mend", interrupt_after=2)
    assert "nothing was done" in words(confirm(boss, question)) and tables.progress("shop.mend")["open"]


def test_forget_in_bulk_lists_what_is_lost_and_spares_tasks_that_have_code(boss):
    task(name="job")(lambda: 1)
    run_now("job"), tables.create_state("old"), tables.create_state("older"), tables.add_jobs("old", "ab")
    assert in_bulk(staff(*VIEW, "rewind_task"), "forget", "old").status_code == 403
    question = in_bulk(boss, "forget", "old", "older", "job")
    assert all(part in words(question) for part in ("Forget 2 tasks?", "2 jobs", "“job” is still in the site's code"))
    assert "“old”, “older” were forgotten" in words(confirm(boss, question))
    assert set(TaskState.objects.values_list("task", flat=True)) == {"job", WATCHDOG}


@pytest.mark.parametrize("shown", ["{", "[]", json.dumps({"job": 1})])
def test_a_damaged_answer_is_a_bad_request(boss, shown):
    task(name="job")(lambda: 1)
    sent = {"action": "run", "_selected_action": "job", "confirmed": "yes", "shown": shown}
    assert boss.post(url("taskstate_changelist"), sent).status_code == 400 and not requested()
