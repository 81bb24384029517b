"""The health of a task with jobs, as the command, the watchdog and the metrics see it."""

import pytest
from django import forms

from maintenance import Expect, nudge, run_now, task
from maintenance.models import Alert, FailedItem
from maintenance.testing import run_due
from tests.site.shop.models import Item
from tests.support.batches import declare
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, later, live_through, statements, status, trigger, watch

pytestmark = pytest.mark.usefixtures("database")

DAY = 86400


def failing_for(bad, subjects, **options):
    @task(name="job", for_each=lambda: subjects, alert_after=1, **options)
    def job(run):
        assert run.subject not in bad
        run.report(2, mails=3)


@on_all_databases
def test_many_failing_jobs_make_one_alert_that_names_a_few_and_one_recovery():
    bad = set(range(12))
    failing_for(bad, range(14))
    run_now("job")
    watch()
    said = status("job")
    assert [said[key] for key in ("health", "runs", "failures", "processed")] == ["failing", 14, 12, 4]
    assert Alert.objects.get().text.startswith("12 of 14 jobs have this problem (job/")
    assert "and 9 more" in Alert.objects.get().text
    bad -= set(range(11))
    run_now("job")
    live_through(60)
    assert alerts() == [("job", "failing")]
    bad.clear()
    run_now("job")
    live_through(60)
    assert alerts() == [("job", "failing"), ("job", "recovered")]


def test_a_job_that_has_left_or_is_paused_is_no_problem():
    subjects = [1, 2, 3]
    failing_for({1, 2}, subjects)
    run_now("job")
    subjects.remove(1)
    run_now("job")
    assert status("job")["why"].startswith("job/2: ")
    command("pause", "job/2")
    assert status("job")["health"] == "ok"


def test_totals_do_not_fall_when_a_job_is_forgotten():
    subjects = [1, 2]
    failing_for((), subjects)
    run_now("job")
    subjects.remove(1)
    for _ in range(2):
        run_now("job")
        later(400 * DAY)
    said = status("job")
    assert ([job["name"] for job in said["jobs"]], said["runs"], said["processed"]) == (["job/2"], 4, 8)


def test_a_failing_for_each_is_the_tasks_own_problem():
    task(name="job", for_each=lambda: 1 / 0, alert_after=1)(lambda: None)
    run_now("job")
    said = status("job")
    assert (said["health"], said["last_status"], "ZeroDivisionError" in said["why"]) == ("failing", "failed", True)


@on_all_databases
def test_one_jobs_failure_does_not_hide_anothers_quarantine():
    Item.objects.bulk_create([Item(rank=1, bad=True), Item(rank=1)])
    declare(
        items=lambda self: Item.objects.filter(rank=1 // self.run.subject),
        max_attempts=1,
        options={"for_each": lambda: [0, 1], "alert_after": 1},
    )
    run_now("job")
    watch()
    assert alerts() == [("job", "failing"), ("job", "quarantined")]
    assert status("job")["quarantined"] == 1


@on_all_databases
def test_a_job_whose_item_is_due_again_is_waiting_and_then_overdue():
    Item.objects.create(rank=1, bad=True), Item.objects.create(rank=1)
    declare(
        items=lambda self: Item.objects.filter(rank=self.run.subject),
        retry_delay=1000,
        options={"for_each": lambda: [0, 1]},
    )
    run_now("job")
    assert status("job")["activity"].startswith("It has 2 jobs. ")
    later(FailedItem.objects.get().retry_at - FailedItem.objects.get().last_failed + 1)
    assert status("job")["activity"].startswith("It has 2 jobs: 1 waiting to start. ")
    assert "job:" not in command("check").out
    later(700)
    assert "job: Overdue. job/1: " in command("check").out


@on_all_databases
def test_each_task_sums_its_own_jobs_and_shows_its_own_latest_run():
    subjects = list(range(15))
    failing_for(range(13), subjects)
    task(name="other", for_each=lambda: [1, 2], alert_after=2)(lambda run: 1 // (run.subject - 1))
    run_now("job"), run_now("other")
    subjects.remove(0)
    run_now("job"), command("pause", "job/1")
    for name in ("other/1", "job/14"):
        later(100)
        run_now(name)
    keys = ("health", "runs", "failures", "last_status")
    assert [status("job")[key] for key in keys] == ["failing", 30, 25, "succeeded"]
    assert [status("other")[key] for key in keys] == ["failing", 3, 2, "failed"]
    said = status("job")
    assert said["why"].startswith("11 of 14 jobs") and said["activity"].startswith("It has 14 jobs: 1 paused. ")
    assert [job["name"] for job in said["jobs"][-4:]] == ["job/1", "job/13", "job/14", "job/0"]


@on_all_databases
def test_a_line_that_moves_is_not_overdue_and_one_that_stands_is():
    failing_for((), range(20))
    nudge("job")
    for _ in range(4):
        later(400)
        trigger("job", budget=1e-9)
        assert "job:" not in command("check").out
    later(700)
    assert "job: Overdue. 16 of 20 jobs" in command("check").out


@on_all_databases
def test_once_is_done_when_every_job_is():
    bad = {2}
    failing_for(bad, [1, 2], once=True, probability=1)
    task(name="plain", once=True)(lambda: 1)
    run_due()
    assert [status(name)["health"] for name in ("job", "plain")] == ["failing", "done"]
    bad.clear()
    run_now("job/2")
    later(2 * DAY)
    assert (status("job")["health"], "job:" in command("check").out) == ("done", False)


@on_all_databases
def test_each_subject_is_held_to_the_window_and_sets_of_values_together():
    class Count(forms.Form):
        count = forms.IntegerField()

    expect = Expect(at_least=1, within=DAY)
    task(name="job", for_each=lambda: [0, 1], expect=expect)(lambda run: run.subject)
    task(name="asked", form=Count, expect=expect)(lambda run: run.params["count"])
    for _ in range(3):
        later(0.6 * DAY)
        run_now("job")
        for count in (0, 1):
            run_now("asked", params={"count": count})
    assert (status("job")["health"], status("job")["why"][:6], status("asked")["health"]) == (
        "no_output",
        "job/0:",
        "ok",
    )
    later(2 * DAY)
    assert status("asked")["health"] == "no_output"


def test_one_good_job_shows_that_new_code_works():
    failing_for({2}, [1, 2], probability=1)
    for _ in range(3):
        run_now("job")
        watch()
        later(DAY)
    command("pause", "job/2")
    watch()
    assert ("job", "unverified") not in alerts()


def test_queries_and_metrics_do_not_grow_with_jobs(client, settings):
    settings.MAINTENANCE = {"MODE": "off", "PROBE_TOKEN": "t" * 32}
    settings.ROOT_URLCONF = "maintenance.urls"
    subjects, sizes = [], []
    failing_for({0}, subjects)
    for count in (3, 40):
        subjects[:] = range(count)
        run_now("job")
        with statements() as seen:
            lines = client.get("/metrics/", headers={"Authorization": f"Bearer {'t' * 32}"}).content.splitlines()
        sizes.append((len(seen), len(lines)))
    assert sizes[0] == sizes[1]
    assert {
        b'maintenance_task_jobs{task="job"} 40.0',
        b'maintenance_task_unwell_jobs{task="job"} 1.0',
        b'maintenance_task_reported_total{task="job",counter="mails"} 123.0',
    } <= set(lines)
