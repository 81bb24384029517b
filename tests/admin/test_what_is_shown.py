"""Green means that nothing is wrong, and jobs go by the names that people know."""

import re
from datetime import UTC, date, datetime

import pytest
from django import forms
from django.contrib.auth.models import Group, Permission

from maintenance import Batch, contrib, operations, run_now, task
from maintenance.jobs import names
from maintenance.models import Control, Run, TaskState
from tests.admin.pages import VIEW, badges, hold, listed, main, staff, url, words
from tests.admin.test_pages import MARKUP
from tests.admin.test_runs_and_alerts import add_runs, found
from tests.site.shop.models import Item
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, fail, later, make_items, statements, trigger, watch

TASKS, RUNS = "/admin/maintenance/taskstate/", "/admin/maintenance/run/"


def page_of(client, name, **query):
    return client.get(url("taskstate_change", name), query)


def three_of_twenty():
    @task(name="mend", at_least_every="1h")
    class Mend(Batch):
        def items(self):
            return Item.objects.all()

        def process(self, item):
            if item.bad:
                fail()

    make_items(20, bad=[3, 9, 15])
    run_now("mend")


def test_one_failure_is_on_top_and_in_the_filters_while_health_is_still_ok(boss):
    task(name="a.fine")(lambda: 1), task(name="z.flaky", at_least_every="1h")(fail)
    run_now("a.fine"), run_now("z.flaky"), three_of_twenty()
    assert command("status", "z.flaky", "--json").json[0]["health"] == "ok"
    page = boss.get(TASKS)
    assert listed(page)[:2] == ["z.flaky", "mend"] and "ValueError: boom" in words(page)
    assert badges(page)[:2] == [("bad", "Last run failed"), ("warn", "Some items failed")]
    assert listed(boss.get(TASKS, {"health": "unwell"})) == ["z.flaky", "mend"]
    assert listed(boss.get(TASKS, {"health": "ok"})) == ["a.fine"]


@on_all_databases
def test_a_job_that_failed_once_is_on_top_until_it_succeeds(boss):
    broken = {"c", "d"}
    task(name="sync", for_each=lambda: ["a", "b", "c", "d"], at_least_every="1h")(
        lambda run: fail() if run.subject in broken else 1
    )
    run_now("sync"), command("pause", "sync/a"), command("pause", "sync/d")
    for _judged_now_and_then_stored in range(2):
        assert listed(page_of(boss, "sync")) == ["c", "d", "a", "b"]
        assert badges(boss.get(TASKS))[0] == ("bad", "Last run failed")
        command("sync")
    broken.clear(), run_now("sync/c"), run_now("sync/d")
    assert listed(boss.get(TASKS, {"health": "unwell"})) == []


@pytest.mark.parametrize("paused", ["plain", "sync", "sync/a"])
@pytest.mark.parametrize(("alert_after", "health"), [(1, "failing"), (3, "last_run_failed")])
def test_a_pause_hides_no_failure(boss, paused, alert_after, health):
    name = paused.partition("/")[0]
    jobs = {"for_each": lambda: ["a"]} if name == "sync" else {}
    task(name=name, at_least_every="1h", alert_after=alert_after, **jobs)(fail)
    run_now(name), command("pause", paused)
    for wanted in ("unwell", health):
        page = boss.get(TASKS, {"health": wanted})
        assert listed(page) == [name] and "bad" in dict(badges(page))


def test_a_run_with_failed_items_counts_them_and_is_filtered_and_kept_as_a_failure(boss, settings):
    three_of_twenty(), add_runs(5, task="mend")
    run = Run.objects.get(items_failed=3)
    assert badges(boss.get(RUNS, {"status": "failed"})) == [("warn", "3 of 20 items failed")]
    assert found(boss, "items_failed", status="succeeded") == [0] * 5
    page = boss.get(url("run_change", run.pk))
    assert "mt-good" not in main(page) and "faileditem/?task=mend" in main(page)
    settings.MAINTENANCE = {"KEEP_RUNS": 1}
    command("pause", "mend"), watch()
    assert found(boss, "items_failed", task="mend") == [0, 3]
    later(31 * 86400), watch()
    assert not Run.objects.filter(pk=run.pk).exists()


def test_a_function_that_reports_failed_items_is_not_green(boss):
    task(name="send")(lambda run: run.report(processed=17, failed=3))
    run_now("send")
    assert badges(boss.get(TASKS))[0] == ("warn", "Some items failed")
    assert "3 items failed" in words(page_of(boss, "send"))


@pytest.mark.parametrize(
    ("day", "start", "end", "expected"),
    [
        ("2025-03-29", "02:00", "04:00", ["across", "inside", "later", "all night"]),
        ("2025-03-30", "02:00", "04:00", ["across", "inside", "all night"]),  # The clocks skip from 02:00 to 03:00.
        ("2025-03-30", "02:00", "02:30", ["across", "all night"]),
        ("2025-03-30", "01:00", "02:10", ["before", "across", "all night"]),
        ("2025-03-30", "02:59", "03:00", ["across", "all night"]),
    ],
)
@on_all_databases
def test_a_period_finds_the_runs_that_overlap_it(boss, settings, day, start, end, expected):
    settings.TIME_ZONE = "Europe/Berlin"
    one_o_clock = datetime.fromisoformat(day).replace(tzinfo=UTC).timestamp()
    runs = {"before": (10, 40), "across": (50, 80), "inside": (90, 91), "later": (150, 151), "all night": (-300, 400)}
    for name, (began, ended) in reversed(runs.items()):
        add_runs(host=name, started=one_o_clock + began * 60, duration=(ended - began) * 60)
    assert found(boss, "host", **{"from": f"{day}T{start}", "to": f"{day}T{end}"}) == expected


def test_a_skipped_time_may_be_typed_as_the_language_writes_it(boss, settings):
    settings.TIME_ZONE = "Europe/Berlin"
    add_runs(started=datetime(2025, 3, 30, 1, 30, tzinfo=UTC).timestamp(), host="web")
    assert found(boss, "host", **{"from": "03/30/2025 02:30"}) == ["web"]


@on_all_databases
@pytest.mark.parametrize("given", [Group.objects.all, lambda: list(Group.objects.all())], ids=["queryset", "list"])
def test_tenants_have_their_present_names_a_link_and_are_found_by_name(boss, given):
    first, second = (Group.objects.create(name=name) for name in ("Old name", MARKUP))
    task(name="sync", for_each=given)(lambda: 1)
    run_now("sync")
    Group.objects.filter(pk=first.pk).update(name="Müller & Söhne")
    page = page_of(boss, "sync")
    assert set(listed(page)) == {"Müller & Söhne", MARKUP} and "<script>alert" not in page.text
    link = f"/admin/auth/group/{first.pk}/change/"
    assert link in main(page) and link in main(page_of(boss, f"sync/{first.pk}"))
    assert link not in main(page_of(staff(*VIEW), "sync"))
    for search in ("MÜLLER", "muller & so"):
        assert listed(page_of(boss, "sync", q=search)) == ["Müller & Söhne"]
        assert listed(boss.get(TASKS, {"q": search})) == ["sync"]
        assert found(boss, "task", q=search) == [f"sync/{first.pk}"]
    assert "sync: Müller & Söhne" in words(boss.get(RUNS))
    key = str(second.pk)
    second.delete()
    assert key in listed(page_of(boss, "sync"))


def test_names_cost_no_query_for_each_row_and_a_broken_name_gives_way_to_the_key(boss, monkeypatch):
    wanted = [1]
    task(name="sync", for_each=lambda: Permission.objects.order_by("pk")[: wanted[0]])(lambda: 1)

    def queries():
        run_now("sync")
        with statements() as seen:
            assert "Can add log entry" in words(page_of(boss, "sync")) + words(boss.get(RUNS))
        return len(seen)

    few, wanted[0] = queries(), 5
    assert queries() == few
    monkeypatch.setattr(Permission, "__str__", lambda self: fail())
    assert all(label.isdecimal() for label in listed(page_of(boss, "sync")))


class Move(forms.Form):
    team = forms.ModelChoiceField(Group.objects.all(), label="Move to team")
    regions = forms.MultipleChoiceField(choices=[("Far", [("n", "North")]), ("s", "South")])
    day = forms.DateField()
    note = forms.CharField(widget=forms.Textarea)
    dry_run = forms.BooleanField(required=False)
    limit = forms.IntegerField(required=False)


@on_all_databases
def test_a_form_job_shows_labels_whole_values_and_who_started_it(boss):
    task(name="move", form=Move)(lambda: 1)
    team, note = Group.objects.create(name="Équipe A"), f"ü 日本 {MARKUP} {'long ' * 400}end"
    job = names.to_run("move", {"team": team, "regions": ["n", "s"], "day": date(2030, 1, 31), "note": note})
    operations.request_run(job, "Zoë"), trigger("move"), team.delete()
    page = page_of(boss, job.name)
    values = f"Move to team Équipe A Regions North, South Day 2030-01-31 Note {note} Dry run No Limit \N{EN DASH}"
    assert f"{values} Started by Zoë" in words(page) and "<script>alert" not in page.text
    assert listed(page_of(boss, "move", q="long end"))[0].startswith("Move to team: Équipe A; Regions: North, South")
    assert "Started by: Zoë, in the admin" in words(boss.get(url("run_change", Run.objects.get().pk)))


def test_a_job_without_stored_labels_goes_by_its_key(boss):
    task(name="move", form=Move)(lambda: 1)
    job = names.to_run("move", {"team": Group.objects.create(), "regions": "s", "day": "2030-01-31", "note": "x"})
    Control.objects.filter(name=job.name).update(subject='{"params": {"note": ["x"]}, "language": "en"}')
    assert listed(page_of(boss, "move")) == [job.id.key]


def test_who_asked_is_recorded_for_each_job_and_for_no_later_run(boss):
    task(name="sync", for_each=lambda: ["a", "b"], at_least_every="1h")(lambda: 1)
    operations.request_run(names.get("sync"), "ana"), trigger("sync")
    later(4000), trigger("sync")
    assert found(boss, "started_by") == ["", "", "ana", "ana"]
    assert found(boss, "started_by", q="ana") == ["ana", "ana"]


def test_a_first_run_is_not_called_never_run(boss):
    task(name="long")(fail)
    hold("long")
    assert badges(boss.get(TASKS))[0] == ("plain", "First run")
    assert "long" not in listed(boss.get(TASKS, {"health": "new"}))
    assert TaskState.objects.get(name="long").runs == 0


def test_a_tasks_page_answers_four_questions_first_and_shows_a_purges_rule(boss):
    contrib.delete_older_than(Item.objects.filter(bad=True), "created", "60h", name="trim")
    said = words(page_of(boss, "trim"))
    questions = r"Is it well\?.*What is it doing now\?.*When does it run next\?.*What should I do\?"
    assert re.search(f"{questions}.*What it deletes.*more than 60 hours ago.*where bad is true", said)
