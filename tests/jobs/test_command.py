"""The verbs and the test helpers, given tasks with jobs."""

import threading

import pytest
from django import forms
from django.db import connections

from maintenance import Batch, Feed, UnknownTask, nudge, run_now, task
from maintenance.models import Control, FailedItem, Run
from maintenance.testing import dice, run_due, run_task, travel
from tests.site.shop.models import Customer, Item
from tests.support import internals
from tests.support.batches import count_once, declare, done
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, endings, later, make_items, status, trigger

pytestmark = pytest.mark.usefixtures("database")


class Ranks(forms.Form):
    rank = forms.IntegerField()


def by_rank(*handler, ranks=(1, 1, 1, 2, 2, 2), options=None, **attributes):
    Item.objects.bulk_create(Item(rank=rank) for rank in ranks)
    declare(
        *handler,
        items=lambda self: Item.objects.filter(rank=self.run.params.get("rank", self.run.subject)),
        options=options or {"for_each": lambda: [1, 2]},
        **attributes,
    )


def rows(said, *keys):
    return sorted(tuple(row[key] for key in keys) for row in said.json)


def test_run_prints_each_job_and_status_lists_the_worst_first():
    task(name="job", for_each=lambda: ["a", "b\x1b[2J", "c"], alert_after=1)(lambda run: 1 // (run.subject != "c"))
    said = command("run", "job", "--json")
    assert (said.code, [status for _, status in rows(said, "name", "status")]) == (1, ["succeeded"] * 2 + ["failed"])
    assert [row["name"] for row in command("status", "--json").json] == ["job", "maintenance.watchdog"]
    assert [(job["name"][:5], job["health"]) for job in status("job")["jobs"]] == [
        ("job/c", "failing"),
        ("job/a", "ok"),
        ("job/b", "ok"),
    ]
    assert (status("job/b\x1b[2J")["runs"], status("job/c")["failures"]) == (1, 1)
    plain = command("status", "job").out
    assert ("Jobs, worst first (3 of 3)" in plain, "\x1b" in plain) == (True, False)
    assert [command(verb, "job/d").code for verb in ("run", "status", "pause", "cancel", "retry")] == [2] * 5
    assert rows(command("verify", "--json"), "name", "verdict")[0] == ("job", "failed")


def test_status_shows_progress_and_the_time_left():
    by_rank()
    assert status("job")["progress"] is None
    run_task("job", interrupt_after=1)
    later(100)
    assert status("job")["progress"] == {"done": 2, "total": 6, "seconds_left": pytest.approx(200, abs=20)}
    assert "job/2: 1 of about 3 items done, about 3 min left" in command("status", "job").out
    assert command("rewind", "job").code == 0
    assert command("run", "job/1", "--json").json[0]["processed"] == 3


def test_parameters_are_checked_by_the_form_and_a_dry_run_stores_no_job():
    by_rank(options={"form": Ranks})
    for wrong, words in {"rank=x": "whole number", "rank": "key=value", "rnk=1": "no such parameter"}.items():
        for more in ([], ["--dry-run"], ["--queue"]):
            said = command("run", "job", "--param", wrong, *more)
            assert (said.code, words in said.err) == (2, True)
    assert "required" in command("run", "job").err
    assert rows(command("run", "job", "--param", "rank=2", "--dry-run", "--json"), "name", "items") == [
        ("job/rank=2", 3)
    ]
    nudge("job/rank=9")
    assert not Control.objects.filter(parent="job").exists()
    assert rows(command("run", "job", "--param", "rank=2", "--json"), "name", "processed") == [("job/rank=2", 3)]
    assert run_task("job", params={"rank": 1}).processed == 3


def test_a_dry_run_counts_each_subjects_items():
    by_rank(ranks=(1, 2, 2))
    assert rows(command("run", "job", "--dry-run", "--json"), "name", "items") == [("job/1", 1), ("job/2", 2)]
    assert rows(command("run", "job/2", "--dry-run", "--json"), "name", "items") == [("job/2", 2)]
    assert (Control.objects.filter(parent="job").count(), set(done().values())) == (0, {0})


def test_all_repeats_no_backfill_and_passes_over_forms():
    ran = []
    task(name="asked", form=Ranks)(lambda: ran.append("asked"))
    task(name="once", once=True)(lambda: ran.append("once"))
    task(name="each", once=True, for_each=lambda: [1])(lambda: ran.append("each"))
    assert [command("run", "--all").code for _ in range(2)] == [0, 0]
    assert ran == ["each", "once"]


def test_the_command_waits_out_a_throttle_unless_it_runs_what_is_due():
    answers = [False, "the replica lags", "the replica lags"]
    task(name="job", throttle=lambda: answers.pop())(lambda: 1)
    nudge("job")
    assert rows(command("run", "job", "--due", "--json"), "reason") == [("throttled",)]
    said = command("run", "job", "--json")
    assert (rows(said, "status"), said.err.count("the replica lags")) == ([("succeeded",)], 1)


@pytest.mark.parametrize("obstacle", ["pause", "window"])
def test_a_queued_job_runs_although_its_task_may_not(obstacle, settings):
    settings.Q_CLUSTER = {"name": "site", "orm": "default", "timeout": 60, "retry": 120}
    closed = "00:00-00:01" if obstacle == "window" else None
    by_rank(options={"form": Ranks, "window": closed})
    with travel("2040-01-01 12:00"):
        if obstacle == "pause":
            command("pause", "job")
        assert rows(command("run", "job", "--param", "rank=2", "--queue", "--json"), "name") == [("job/rank=2",)]
        assert run_due()["job/rank=2"].processed == 3
        assert "job" not in run_due()


def test_retry_by_a_tasks_name_releases_every_jobs_items():
    by_rank(max_attempts=1)
    Item.objects.filter(pk__in=[Item.objects.first().pk, Item.objects.last().pk]).update(bad=True)
    run_now("job")
    assert sorted(item["name"] for item in status("job")["failed_items"]) == ["job/1", "job/2"]
    Item.objects.update(bad=False)
    assert (command("retry", "job", "--json").json[0]["released"], status("job")["health"]) == (2, "quarantined")
    assert (run_due()["job"].processed, status("job")["health"]) == (2, "ok")


def test_cancel_ends_every_pass_and_the_next_trigger_starts_afresh():
    by_rank(options={"for_each": lambda: [1, 2], "cron": "@daily"}, max_items=2)
    run_due()
    later(86400)
    trigger("job", budget=1e-9)
    assert [command("cancel", "job", "--json").json[0]["changed"] for _ in range(2)] == [True, False]
    later(60)
    assert ("job" in run_due(), status("job")["progress"], sum(done().values())) == (False, None, 1)
    later(86400)
    run_due()
    assert max(done().values()) == 2


@on_all_databases
def test_a_running_pass_that_is_cancelled_keeps_its_lock_until_it_stops():
    make_items(5)
    seen = []

    def meanwhile():
        seen.extend([command("cancel", "job").code, command("run", "job").code])
        connections.close_all()

    def handle(batch, item):
        if item.pk == 3 and not seen:
            thread = threading.Thread(target=meanwhile)
            thread.start()
            thread.join()
        count_once(batch, item)

    declare(handle, options={"atomic": False, "alert_after": 1})
    assert (ending(run_now("job")), seen) == ("partial/cancelled", [0, 75])
    assert (endings("job"), status("job")["health"], done()[4]) == (["partial/cancelled"], "ok", 0)
    assert ("job" in run_due(), run_now("job").processed) == (False, 5)


def test_a_cancelled_feed_keeps_its_cursor():
    seen = []

    @task(name="job")
    class Numbers(Feed):
        def fetch(self, after):
            return list(range((after or 0) + 1, 5))

        def key(self, item):
            return item

        def process(self, item):
            seen.append(item)

    run_task("job", interrupt_after=2)
    command("cancel", "job")
    assert "job" not in run_due()
    run_now("job")
    assert seen == [1, 2, 3, 4]


def test_cancel_stops_a_command_that_works_through_the_jobs():
    seen = []
    task(name="job", for_each=lambda: [1, 2], atomic=False)(lambda run: seen.append(command("cancel", "job").code))
    assert rows(command("run", "job", "--json"), "reason") == [("cancelled",), ("finished",)]
    assert seen == [0]


def gone_with_progress():
    """The task "job" has left the code, with two open passes and a failed item."""
    with internals.temporary_tasks():
        by_rank()
        Item.objects.filter(pk=Item.objects.first().pk).update(bad=True)
        run_task("job", interrupt_after=2)
        assert command("forget", "job").code == 2


def declare_renamed(name):
    @task(name=name, for_each=lambda: [1, 2])
    class Renamed(Batch):
        process = count_once

        def items(self):
            return Item.objects.filter(rank=self.run.subject)


@on_all_databases
def test_forget_says_what_is_lost_and_deletes_only_that():
    gone_with_progress()
    task(name="job2")(lambda: 1)
    run_now("job2")
    assert [command("forget", *names).code for names in (["job", "job2"], ["JOB2"], ["jb"])] == [2, 2, 2]
    assert "2 jobs, 2 recorded runs, 1 failed item, 2 saved positions" in command("forget", "job", "--dry-run").out
    assert (FailedItem.objects.count(), command("forget", "job").code, FailedItem.objects.count()) == (1, 0, 0)
    assert {*Control.objects.values_list("name", flat=True), *Run.objects.values_list("task", flat=True)} == {"job2"}


@on_all_databases
@pytest.mark.parametrize("new", ["renamed", "Job"])
def test_a_renamed_task_goes_on_where_it_was(new):
    gone_with_progress()
    Item.objects.update(bad=False)
    declare_renamed(new)
    command("sync")
    assert command("rename", "job", new).code == 0
    later(3600)
    run_due()
    assert (set(done().values()), FailedItem.objects.count(), status(new)["processed"]) == ({1}, 0, 6)
    assert set(Run.objects.exclude(task__startswith="maint").values_list("task", flat=True)) == {f"{new}/1", f"{new}/2"}


def test_rename_never_overwrites_progress():
    gone_with_progress()
    declare_renamed("renamed")
    run_task("renamed/2", interrupt_after=1)
    said = command("rename", "job", "renamed")
    assert (said.code, "progress" in said.err, FailedItem.objects.get().task) == (2, True, "job/1")
    assert command("rename", "job", "undeclared").code == 2


def test_renaming_before_the_code_has_changed_says_to_change_it():
    task(name="job")(lambda: 1)
    said = command("rename", "job", "job2")
    assert (said.code, "new name in the code first" in said.err, "'job'" in said.err) == (2, True, False)


@pytest.mark.parametrize(
    ("now_returns", "refusal"),
    [(lambda: [1], ""), (lambda: [1, 2], "still lists"), (list, "lists no jobs"), (lambda: 1 / 0, "ZeroDivision")],
)
def test_forget_asks_for_each_whether_a_subject_has_left(now_returns, refusal):
    listing = [lambda: [1, 2]]
    task(name="job", for_each=lambda: listing[-1]())(lambda: 1)
    run_now("job")
    listing.append(now_returns)
    said = command("forget", "job/2")
    assert (said.code, refusal in said.err) == (2 if refusal else 0, True)
    assert {*Run.objects.values_list("task", flat=True)} == ({"job/1", "job/2"} if refusal else {"job/1"})


def test_a_forms_job_can_be_forgotten_once_it_has_no_work_left():
    def forget():
        said = command("forget", "job/rank=1")
        return said.code, "still has work" in said.err, Control.objects.filter(name="job/rank=1").exists()

    by_rank(options={"form": Ranks})
    run_task("job", params={"rank": 1}, interrupt_after=1)
    assert forget() == (2, True, True)
    Item.objects.filter(pk=Item.objects.filter(rank=1).last().pk).update(bad=True)
    run_task("job", params={"rank": 1})
    assert forget() == (2, True, True)
    FailedItem.objects.update(retry_at=None)
    assert forget() == (2, True, True)
    FailedItem.objects.all().delete()
    assert forget() == (0, False, False)


def test_a_run_that_cannot_be_queued_stores_no_job(settings):
    settings.Q_CLUSTER = {}
    by_rank(options={"form": Ranks})
    said = command("run", "job", "--param", "rank=1", "--queue")
    assert (said.code, "cannot be queued" in said.err, Control.objects.filter(parent="job").count()) == (2, True, 0)


def test_a_value_without_its_flag_is_shown_with_it():
    by_rank(options={"form": Ranks})
    said = command("run", "job", "rank=1")
    assert (said.code, "write --param rank=1" in said.err) == (2, True)
    run_task("job", params={"rank": 1})
    assert command("run", "job/rank=1").code == 0


def test_simulate_minds_windows_and_once():
    task(name="always", probability=0.01)(lambda: 1)
    task(name="nightly", probability=0.01, window="22:00-04:00")(lambda: 1)
    task(name="once", probability=0.01, once=True)(lambda: 1)
    for rps in ("0.5", "50"):
        often = dict(rows(command("simulate", "--rps", rps, "--json"), "name", "runs_per_day"))
        assert (often["nightly"], often["once"]) == (pytest.approx(often["always"] / 4, rel=0.1), 0)


def test_the_helpers_run_one_subject(client):
    first, second, seen = Customer.objects.create(pk=1), Customer.objects.create(pk=2), []
    task(name="job", probability=0.5, for_each=Customer.objects.all)(lambda run: seen.append(run.subject))
    run_task("job", subject=second)
    run_task("job/1")
    assert seen == [second, first]
    with pytest.raises(UnknownTask, match="no job"):
        run_task("job", subject=3)
    later(60)
    with dice(win=True):
        client.get("/")
    assert sorted(each.pk for each in seen) == [1, 1, 2, 2]
