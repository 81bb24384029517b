"""A task's jobs, starting one from a form, and tidying up after a rename."""

import html
import re

import pytest
from django import forms
from django.contrib.admin.models import LogEntry

from maintenance import Batch, run_now, task
from maintenance.models import Control, FailedItem, Run, TaskState
from tests.admin.pages import NAME, VERBS, VIEW, confirm, everything_stored, listed, main, staff, url, words
from tests.admin.test_pages import MARKUP
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, fail, make_items, trigger


def tenants(keys, bad=()):
    task(name="sync", for_each=lambda: keys, alert_after=1)(lambda run: fail() if run.subject in bad else 1)
    run_now("sync")


@on_all_databases
def test_a_tasks_jobs_are_listed_worst_first_searched_and_paged(boss):
    tenants([f"t{number:02}" for number in range(30)], bad=["t27"])
    page = url("taskstate_change", "sync")
    assert listed(boss.get(page))[:2] == ["t27", "t00"]
    assert listed(boss.get(page, {"p": 2})) == ["t24", "t25", "t26", "t28", "t29"]
    assert listed(boss.get(page, {"q": " T05 "})) == ["t05"]
    assert listed(boss.get(url("taskstate_changelist"))) == ["sync", "maintenance.watchdog"]
    for name, count in (("sync", 30), ("sync/t27", 1)):
        assert boss.get(url("run_changelist"), {"task": name}).context["cl"].result_count == count


@on_all_databases
def test_a_tasks_page_counts_the_failed_items_of_its_own_jobs_only(boss):
    task(name="sync_a", for_each=lambda: ["x", "y"])(lambda: 1)
    run_now("sync_a")
    for name in ("sync_a", "sync_a/x", "sync_a/y", "sync_ab/x", "sync-a/x"):
        FailedItem.objects.create(task=name, key="1", first_failed=1, last_failed=1)
    assert "All failed items (3)" in words(boss.get(url("taskstate_change", "sync_a")))
    assert "All failed items (1)" in words(boss.get(url("taskstate_change", "sync_a/x")))


@pytest.mark.parametrize("key", ["a/b/change", "..", "50% ?x=1&y#z_2F", "Ñandú 清", "a\nb", "x" * 200, MARKUP])
def test_any_key_has_a_page_with_working_buttons(boss, key):
    tenants([key, "other"], bad=[key])
    parent = boss.get(url("taskstate_change", "sync"))
    link = html.unescape(re.search(r'class="mt-name">\s*<a href="([^"]+)', main(parent))[1])
    page = boss.get(link)
    assert "Failing" in words(page) and "A job of sync" in words(page)
    done = boss.post(html.unescape(re.search(r'formaction="([^"]+/pause/)"', main(page))[1]), follow=True)
    (paused,) = Control.objects.filter(paused=True)
    assert paused.name == Run.objects.get(status="failed").task
    log = boss.get(url("taskstate_history", "sync"))
    assert "Pause job" in words(log)
    assert not any("<script>alert" in each.content.decode() for each in (parent, page, done, log))


def test_a_job_is_next_due_with_its_tasks_next_round(boss):
    task(name="sync", for_each=lambda: ["a"], at_least_every="5h")(lambda: 1)
    run_now("sync")
    assert re.search(
        "It runs when its task is next due.* Next due in 5 h", words(boss.get(url("taskstate_change", "sync/a")))
    )


def test_selected_jobs_are_acted_on_from_their_tasks_page(boss):
    tenants(["a", "b", "c"])
    sent = {"action": "pause", "_selected_action": ["sync/a", "sync/c", "sync/unknown"], "then_task": "sync"}
    back = boss.post(url("taskstate_changelist"), sent | {"then_query": "q=a"}).url
    assert back == url("taskstate_change", "sync") + "?q=a"
    assert dict(Control.objects.filter(parent="sync").values_list("name", "paused")) == {
        "sync/a": True,
        "sync/b": False,
        "sync/c": True,
    }


def test_a_split_pass_shows_its_workers_and_none_of_them_as_a_job(boss, site):
    @task(name="job", workers=3, heavy=True, atomic=False)
    class Job(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            site.journal.write("joined")
            site.journal.wait("never", timeout=120)

    make_items(100), tables.create_state("job")
    for count in (1, 2):
        site.fork(lambda: run_now("job"))
        site.journal.wait("joined", count)
    for page in (url("taskstate_changelist"), url("taskstate_change", "job")):
        said = words(boss.get(page))
        assert "Running on 2 workers, which share the items" in said and "#" not in said
    assert "job/" not in main(boss.get(url("run_changelist")))
    assert boss.get(url("taskstate_change", "job/#0")).status_code == 404


class Reprice(forms.Form):
    percent = forms.IntegerField(max_value=50)
    regions = forms.MultipleChoiceField(choices=[("n", "North"), ("s", "South")])
    dry = forms.BooleanField(required=False)


def test_a_task_with_a_form_is_started_from_that_form(boss):
    got = []
    task(name="reprice", form=Reprice)(lambda run: got.append(run.params))
    start = url("taskstate_start", "reprice")
    page = main(boss.get(url("taskstate_change", "reprice")))
    assert start in page and "/do/run/" not in page
    assert "less than or equal to 50" in words(boss.post(start, {"percent": 70, "regions": "n"}))
    sent = {"percent": 7, "regions": ["n", "s"], "csrfmiddlewaretoken": "x"}
    for client in (staff(*VIEW, "pause_task"), staff("run_task")):
        assert client.get(start).status_code == client.post(start, sent).status_code == 403
    assert not Control.objects.filter(parent="reprice").exists()
    assert "A job of reprice" in words(boss.post(start, sent, follow=True))
    trigger("reprice")
    assert got == [{"percent": 7, "regions": ["n", "s"], "dry": False}]
    assert LogEntry.objects.get().object_id.startswith("reprice/")


@pytest.fixture
def renamed(troubled):
    """What shop.mend stored is under a name that no code declares."""
    for model, column in ((TaskState, "name"), (Control, "name"), (Run, "task"), (FailedItem, "task")):
        model.objects.update(**{column: "shop.old"})
    TaskState.objects.update(task="shop.old")


def tidy(client, verb, name="shop.old", **sent):
    return client.post(url("taskstate_tidy", name, verb), sent, follow=True)


def test_forget_says_what_would_be_lost_and_deletes_no_more_than_that(boss, renamed):
    question = tidy(boss, "forget")
    assert "2 recorded runs, 1 failed item, 1 saved position" in words(question)
    FailedItem.objects.create(task="shop.old", digest="late", key="late", first_failed=1, last_failed=1)
    question = confirm(boss, question)
    assert "nothing was done" in words(question) and FailedItem.objects.count() == 2
    assert "was forgotten" in words(confirm(boss, question))
    assert not (FailedItem.objects.exists() or Run.objects.exists() or TaskState.objects.filter(name="shop.old"))
    assert LogEntry.objects.get().change_message == "Forget"


def test_a_task_with_a_former_name_is_listed_once_with_its_state(boss, renamed):
    task(name="shop.new", former_names=["shop.old"])(fail)
    assert "shop.old" not in words(boss.get(url("taskstate_changelist")))
    assert (FailedItem.objects.get().task, tables.progress("shop.new")["done"]) == ("shop.new", 4)


def test_tidying_refuses_a_declared_task_and_an_unknown_name(boss, renamed):
    run_now(NAME), command("sync")
    before = everything_stored()
    assert "still in the site's code" in words(tidy(boss, "forget", NAME))
    tidy(boss, "rename", new=NAME, confirmed="yes")
    assert "Nothing is stored" in words(tidy(boss, "forget", "shop.never"))
    assert everything_stored() == before


@pytest.mark.parametrize("lacking", ["view_taskstate", "rewind_task", "dismiss_faileditem"])
def test_tidying_needs_its_permissions(renamed, lacking):
    client = staff(*({*VIEW, *VERBS.values()} - {lacking}))
    assert tidy(client, "forget", confirmed="yes").status_code == 403
    assert "/tidy/" not in client.get(url("taskstate_change", "shop.old")).content.decode()
