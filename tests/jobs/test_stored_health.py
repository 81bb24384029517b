"""A task's health is its worst job's, whether the jobs' verdicts are stored, expired or some of each."""

from collections import Counter
from random import Random

import pytest
from django import forms

from maintenance import Batch, Expect, nudge, run_now, task
from maintenance.models import Alert, Control, FailedItem, Run, TaskState
from tests.site.shop.models import Item
from tests.support.batches import declare
from tests.support.clock import now
from tests.support.marks import on_all_databases
from tests.support.shortcuts import alerts, command, fail, later, live_through, statements, status, trigger, watch

pytestmark = pytest.mark.usefixtures("database")

HOUR, DAY = 3600, 86400
PROBLEMS = ["stuck", "failing", "overdue", "no_output", "quarantined", "behind"]


def assert_is_worst_of_its_jobs(said):
    """`status` judges each job that it lists afresh, and sums the task up from what is stored."""
    healths = Counter(job["health"] for job in said["jobs"])
    worst = next((problem for problem in PROBLEMS if healths[problem]), None)
    if said["health"] == "paused":
        assert set(healths) <= {"paused"}
    elif worst:
        assert said["health"] == worst == said["jobs"][0]["health"]
        assert healths[worst] == 1 or said["why"].startswith(f"{healths[worst]} of ")
    elif said["health"] != "overdue":  # The task's own round may be late while no job has been made due.
        assert said["health"] in ("ok", "new")
    assert said["quarantined"] == sum(job["quarantined"] for job in said["jobs"] if "no longer" not in job["why"])


def play(seed, count, steps):
    random, subjects, broken, throttled = Random(seed), list(range(count)), set(), set()
    options = {
        "window": random.choice([None, "00:00-12:00", "22:00-02:00"]),
        "expect": random.choice([None, Expect(at_least=2, within=6 * HOUR)]),
        "at_least_every": random.choice([None, HOUR]),
        "alert_after": random.choice([None, 1, 2]),
    }

    @task(name="job", for_each=lambda: subjects, throttle=lambda run: run.subject in throttled, cooldown=0, **options)
    class Job(Batch):
        max_attempts, page_size = 1, 2

        def items(self):
            assert self.run.subject not in broken
            return Item.objects.filter(rank=self.run.subject)

        def process(self, item):
            assert not item.bad

    def some_job():
        return f"job/{random.choice(subjects)}"

    def add_items(bad):
        rank = random.choice(subjects)
        Item.objects.bulk_create([Item(rank=rank, bad=bad), Item(rank=rank), Item(rank=rank)])
        trigger(f"job/{rank}", won=True)

    def flip(chosen):
        chosen ^= {subject := random.choice(subjects)}
        trigger(f"job/{subject}", won=True)

    Item.objects.bulk_create(Item(rank=rank) for rank in subjects for _ in range(2))
    run_now("job")
    actions = [
        lambda: add_items(bad=True),
        lambda: add_items(bad=False),
        lambda: flip(broken),
        lambda: flip(throttled),
        lambda: command(random.choice(["pause", "resume"]), some_job()),
        lambda: command(random.choice(["pause", "resume", "resume"]), "job"),
        lambda: command("retry", "job"),
        lambda: len(subjects) > 1 and subjects.remove(random.choice(subjects)),
        lambda: nudge(some_job()),
        lambda: trigger("job", budget=random.choice([1e-9, 0.05])),
        lambda: later(random.choice([30, 700, 2 * HOUR, 5 * HOUR])),
        lambda: later(random.choice([30, 700, 2 * HOUR, 5 * HOUR])),
        lambda: (later(60), watch()),
        lambda: (later(60), watch()),
    ]
    for _ in range(steps):
        random.choice(actions)()
        assert_is_worst_of_its_jobs(status("job"))


@pytest.mark.parametrize("seed", range(4))
def test_a_tasks_health_is_its_worst_jobs(seed):
    play(seed, count=[3, 14][seed % 2], steps=50)


@pytest.mark.slow
@on_all_databases
@pytest.mark.parametrize(("seed", "count"), [(11, 40), (12, 300)])
def test_that_holds_for_hundreds_of_jobs(seed, count):
    play(seed, count, steps=40)


def test_a_quarantine_is_not_taken_for_recovered_when_the_window_closes():
    later(DAY - now() % DAY + HOUR - 300)
    Item.objects.bulk_create(Item(rank=rank, bad=(rank, n) == (13, 0)) for rank in range(14) for n in range(6))
    options = {"for_each": lambda: range(14), "window": "00:00-01:00", "cron": "0 0 * * *"}
    declare(items=lambda self: Item.objects.filter(rank=self.run.subject), max_attempts=1, max_items=3, options=options)
    run_now("job")
    live_through(3 * HOUR, 1200)
    assert (status("job")["health"], alerts()) == ("quarantined", [("job", "quarantined")])


def test_one_starved_tenant_is_found_however_little_history_is_kept(settings):
    settings.MAINTENANCE = {"KEEP_RUNS": 1}
    expect = Expect(at_least=3, within=DAY)
    task(name="job", for_each=lambda: range(14), expect=expect)(lambda run: int(run.subject != 9))
    for _ in range(5):
        run_now("job"), watch(), later(DAY / 4 + 1)
    assert (status("job")["health"], status("job")["why"][:6]) == ("no_output", "job/9:")


def test_a_report_reads_only_a_few_of_the_jobs_whose_verdicts_are_stored():
    task(name="job", for_each=lambda: range(40))(lambda: 1)
    run_now("job")
    TaskState.objects.filter(kind="job").exclude(name=Run.objects.latest("pk").task).update(tallies="not even JSON")
    assert command("check").out == ""


def test_a_change_of_options_expires_the_stored_verdicts(settings):
    task(name="job", for_each=lambda: [1], alert_after=2)(fail)
    run_now("job")
    assert status("job")["health"] == "ok"
    settings.MAINTENANCE = {"TASKS": {"job": {"alert_after": 1}}}
    assert status("job")["health"] == "failing"


def test_storing_a_verdict_takes_no_statement_of_its_own():
    task(name="job", for_each=lambda: [1], probability=1, cooldown=0)(lambda: 0)
    run_now("job")
    trigger("job/1", won=True)
    with statements() as seen:
        trigger("job/1", won=True)
    assert len(seen) == 3


@on_all_databases
def test_a_jobs_own_pause_outlasts_its_tasks():
    ran = []
    task(name="job", for_each=lambda: [1, 2], cooldown=0)(lambda run: ran.append(run.subject))
    run_now("job"), command("pause", "job/1"), command("pause", "job")
    assert {job["health"] for job in status("job")["jobs"]} == {"paused"}
    command("resume", "job"), nudge("job"), trigger("job")
    assert (ran, status("job/1")["health"], status("job/2")["health"]) == ([1, 2, 2], "paused", "ok")


def test_a_paused_jobs_problem_is_still_mentioned():
    task(name="job", for_each=lambda: [0, 1])(lambda run: 1 // run.subject)
    run_now("job"), command("pause", "job/0")
    assert "job/0, which is paused: The error in its last run" in status("job")["why"]
    assert command("check").out == ""


def serve_slots(count, *, budget):
    for _ in range(count):
        later(60)
        trigger("job", "schedule", budget=budget)
        watch()


@on_all_databases
def test_jobs_that_keep_missing_their_slots_are_behind_until_they_catch_up():
    task(name="job", for_each=lambda: range(4), cron="* * * * *")(lambda: 1)
    watch()
    serve_slots(3, budget=None)
    assert alerts() == []
    serve_slots(6, budget=1e-9)  # One job in each slot.
    assert (status("job")["health"], alerts()) == ("behind", [("job", "behind")])
    serve_slots(4, budget=None)
    assert alerts() == [("job", "behind"), ("job", "recovered")]


def test_slots_that_pass_while_a_task_is_paused_or_down_are_not_missed():
    task(name="job", for_each=lambda: range(4), cron="* * * * *")(lambda: 1)
    watch()
    for _ in range(4):
        command("pause", "job"), later(300), command("resume", "job")
        serve_slots(1, budget=None)
        later(300)
        serve_slots(1, budget=None)
    assert alerts() == []


@on_all_databases
def test_history_is_bounded_for_the_task_however_many_jobs_it_has(settings):
    settings.MAINTENANCE = {"KEEP_RUNS": 5}
    task(name="job", for_each=lambda: range(12))(lambda: 1)
    task(name="other")(lambda: 1)
    run_now("other"), run_now("job"), run_now("job"), watch()
    assert Counter(Run.objects.values_list("parent", flat=True)) == {"job": 5, "": 1}
    assert status("job")["runs"] == 24


class Number(forms.Form):
    number = forms.IntegerField()


def declare_form():
    task(name="job", form=Number)(lambda run: 1 // run.params["number"] + 1)


def test_a_failed_form_job_alerts_once_and_stays_visible_but_fails_no_probe():
    task(name="job", form=Number)(lambda run: fail() if run.params["number"] else 1)
    run_now("job", params={"number": 1})
    live_through(2 * DAY, DAY // 2)
    assert (status("job")["health"], command("check").code, alerts()) == ("failing", 0, [("job", "failing")])
    run_now("job", params={"number": 2})
    live_through(60)
    assert [alert.text[:13] for alert in Alert.objects.order_by("pk")] == ["job/number=1:", "job/number=2:"]
    command("cancel", "job")
    live_through(60)
    assert (status("job")["health"], len(alerts())) == ("ok", 2)


@on_all_databases
def test_form_jobs_expire_once_they_are_over_and_their_totals_stay():
    declare_form()
    for number in (0, 1, 2, 3):
        run_now("job", params={"number": number})
    nudge("job/number=2")
    FailedItem.objects.create(task="job/number=3", first_failed=1, last_failed=1)
    later(29 * DAY), watch()
    assert len(status("job")["jobs"]) == 4
    later(2 * DAY), watch()
    assert sorted(Control.objects.filter(parent="job").values_list("name", flat=True)) == [
        "job/number=2",
        "job/number=3",
    ]
    assert [status("job")[key] for key in ("runs", "failures", "processed")] == [4, 1, 4]
