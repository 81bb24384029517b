"""A purge's pages show what it would delete and what it has deleted, and ask before it runs."""

import re
import threading

import pytest
from django import forms
from django.contrib.admin.models import LogEntry
from django.contrib.auth.models import Permission, User
from django.db import transaction

from maintenance import Purge, run_now, task
from maintenance.admin import previews
from maintenance.models import Control, Run
from maintenance.store import jobs
from tests.admin.pages import VIEW, act, confirm, everything_stored, first, main, staff, url, words
from tests.site.shop.models import Item, Part
from tests.support import internals, servers
from tests.support.marks import on_all_databases
from tests.support.shortcuts import ending, make_items, status

NAME = "shop.tidy"


@pytest.fixture(autouse=True)
def plenty_of_time(monkeypatch):
    """On a loaded machine, a page would otherwise give estimates."""
    monkeypatch.setattr(previews, "ON_A_PAGE", 60), monkeypatch.setattr(previews, "BEFORE_A_RUN", 60)


def own_page():
    return url("taskstate_change", NAME)


def declare(rows=lambda run: Item.objects.filter(bad=True), name=NAME, attributes=None, **options):
    body = {"items": lambda self: rows(self.run), "__module__": __name__, **(attributes or {})}
    task(name=name, **options)(type("Tidy", (Purge,), body))


def fill(count, bad):
    make_items(count, bad=range(1, bad + 1))
    Part.objects.bulk_create(Part(item_id=pk) for pk in range(1, count + 1) for _ in range(2))


def requested():
    return sorted(name for name in Control.objects.values_list("name", flat=True) if jobs.read(name).forced)


def approve(client, page):
    """Send the form beside the preview."""
    action, shown = re.search(r'action="([^"]*approve/)".*?name="shown" value="([^"]*)"', main(page), re.S).groups()
    return client.post(action, {"shown": shown, "confirmed": "yes"}, follow=True)


@on_all_databases
def test_the_page_shows_what_the_run_then_deletes(boss):
    declare(), fill(20, bad=4)
    assert (
        "It would delete 4 rows of shop.Item, which is 20% of the table. "
        "With dependants, that is 12 rows: 8 shop.Part, 4 shop.Item."
    ) in words(boss.get(own_page()))
    run_now(NAME)
    assert "Deleted rows: shop.Part 8 shop.Item 4 Outcome" in words(boss.get(url("run_change", first(Run).pk)))
    assert "It would delete nothing." in words(boss.get(own_page()))


def test_looking_stores_nothing(boss):
    declare(), fill(200, bad=150)
    boss.get(url("taskstate_changelist"))
    before = everything_stored()
    assert "It would wait for approval first." in words(boss.get(own_page()))
    assert everything_stored() == before


def test_the_page_sees_the_rows_of_a_tests_transaction(boss):
    declare()
    with transaction.atomic():
        fill(20, bad=4)
        assert "It would delete 4 rows" in words(boss.get(own_page()))


def test_samples_are_text_and_need_the_permission_to_see_their_model(database, monkeypatch):
    declare(), fill(2, bad=1)
    monkeypatch.setattr(Item, "__str__", lambda self: "<b>secret</b>", raising=False)
    viewer = staff(*VIEW)
    assert "secret" not in main(viewer.get(own_page()))
    User.objects.get().user_permissions.add(Permission.objects.get(codename="view_item"))
    assert "For example: &lt;b&gt;secret&lt;/b&gt;." in main(viewer.get(own_page()))


@pytest.mark.parametrize("error", [ValueError("<i>no</i>"), SystemExit("<i>no</i>")])
def test_a_rule_that_fails_is_reported_on_a_page_that_works(boss, error):
    def rows(run):
        raise error

    declare(rows)
    assert f"a run may fail too: {type(error).__name__}: &lt;i&gt;no&lt;/i&gt;" in main(boss.get(own_page()))


def test_a_rule_that_hangs_holds_up_no_page_and_takes_one_thread(boss, monkeypatch):
    released, calls = threading.Event(), []
    declare(lambda run: calls.append(run) or (released.wait(60) and Item.objects.all()))
    monkeypatch.setattr(previews, "ON_A_PAGE", 0.02), monkeypatch.setattr(previews, "_GRACE", 0)
    try:
        for _ in range(3):
            assert "It could not be counted in time." in words(boss.get(own_page()))
        assert len(calls) <= 1
    finally:
        released.set()
    servers.wait_for(lambda: not internals.background_threads())


def test_the_sites_own_around_run_is_entered_only_on_request(boss):
    entered = []
    declare(attributes={"around_run": lambda self: entered.append(1) or Purge.around_run(self)}), fill(20, bad=4)
    assert "only on request" in words(boss.get(own_page())) and not entered
    assert staff(*VIEW).post(own_page(), {"preview": "yes"}).status_code == 403
    assert "It would delete 4 rows" in words(boss.post(own_page(), {"preview": "yes"})) and entered == [1]


def test_a_task_with_jobs_shows_the_largest_and_the_sum(boss):
    declare(lambda run: Item.objects.filter(rank=run.subject), for_each=lambda: range(12))
    Item.objects.bulk_create(Item(rank=rank) for rank in range(12) for _ in range(rank))
    said = words(boss.get(own_page()))
    assert said.index(f"{NAME}/11 It would delete 11 rows") < said.index(f"{NAME}/2 It would delete 2 rows")
    assert "2 more jobs are not listed. Together, these jobs would delete 66 shop.Item." in said


def test_run_now_shows_the_preview_and_asks(boss):
    declare(), fill(20, bad=4)
    question = act(boss, "run", NAME, confirmed=False)
    assert "cannot be undone" in words(question) and "8 shop.Part" in words(question) and not requested()
    confirm(boss, question)
    assert requested() == [NAME]


def test_running_several_tasks_asks_once_if_any_is_a_purge(boss):
    declare(), declare(lambda run: Part.objects.all(), name="shop.parts"), fill(20, bad=4)
    task(name="shop.plain")(lambda: None)
    chosen = ["shop.parts", "shop.plain", NAME]
    question = boss.post(url("taskstate_changelist"), {"action": "run", "_selected_action": chosen})
    assert "What shop.parts would delete now It would delete 40 rows" in words(question)
    assert f"What {NAME} would delete now It would delete 4 rows" in words(question) and not requested()
    confirm(boss, question)
    assert requested() == chosen


def test_starting_a_purge_from_its_form_asks_and_keeps_the_values(boss):
    class Form(forms.Form):
        confirmed = forms.BooleanField(required=False)
        shown = forms.IntegerField()

    declare(lambda run: Item.objects.filter(bad=run.params["confirmed"], pk__lte=run.params["shown"]), form=Form)
    fill(20, bad=4)
    question = boss.post(url("taskstate_start", NAME), {"shown": 7})
    assert "It would delete 3 rows" in words(question) and not requested()
    confirm(boss, question)
    (job,) = requested()
    assert run_now(job).processed == 3


def test_a_held_purge_is_not_green_and_goes_ahead_once_it_is_approved(database):
    declare(), fill(200, bad=150)
    assert ending(run_now(NAME)) == "skipped/needs_approval"
    approver, others = staff(*VIEW, "approve_task"), staff(*VIEW, "run_task", "rewind_task", "pause_task")
    assert 'mt-warn">Needs approval' in main(others.get(url("taskstate_changelist") + "?health=unwell"))
    assert "Skipped" in words(others.get(url("run_changelist") + "?status=skipped"))
    assert words(others.get(own_page())).count("300 shop.Part") == 1 and "approve/" not in main(others.get(own_page()))
    assert act(others, "approve", NAME).status_code == 403

    assert "It was approved." in words(approve(approver, approver.get(own_page())))
    assert [(entry.object_id, entry.change_message) for entry in LogEntry.objects.all()] == [(NAME, "Approve")]
    assert run_now(NAME).processed == 150 and Item.objects.count() == 50
    assert "Nothing is waiting" in words(act(approver, "approve", NAME, follow=True)) and LogEntry.objects.count() == 1


@pytest.mark.slow
def test_an_approval_covers_only_what_was_on_the_page(boss):
    declare(), fill(200, bad=110)
    run_now(NAME)
    stale = boss.get(own_page())
    Item.objects.update(bad=True)
    run_now(NAME)
    assert "has changed since it was shown" in words(approve(boss, stale))
    assert status(NAME)["health"] == "needs_approval" and not LogEntry.objects.exists()
    question = act(boss, "approve", NAME, confirmed=False)
    assert "It would delete 200 rows" in words(question)
    assert "It was approved." in words(confirm(boss, question))


@pytest.mark.slow
def test_one_approval_covers_every_job_that_waits(boss):
    declare(lambda run: Item.objects.filter(rank=run.subject), attributes={"confirm_over": 2}, for_each=lambda: [1, 2])
    Item.objects.bulk_create(Item(rank=rank) for rank in (1, 2) for _ in range(3))
    run_now(NAME)
    page = boss.get(own_page())
    assert "would delete 6 shop.Item. One approval covers all 2 jobs" in words(page)
    assert "2 jobs were approved." in words(approve(boss, page))
    run_now(NAME)
    assert not Item.objects.exists()
