"""Search, filters and bulk actions, and what each page costs."""

import pytest
from django.contrib.admin.models import LogEntry

from maintenance import run_now, task
from maintenance.models import Control, TaskState
from tests.admin.pages import NAME, VIEW, confirm, every_page, everything_stored, hold, listed, main, staff, url, words
from tests.support import tables
from tests.support.shortcuts import fail, statements

LIST = "/admin/maintenance/taskstate/"


@pytest.fixture
def four(database):
    for name in ("shop.carts", "shop.orders", "mail.send", "mail.bounces"):
        task(name=name, alert_after=1)(fail)
    run_now("shop.orders"), run_now("mail.send")


def paused():
    return sorted(Control.objects.filter(paused=True).values_list("name", flat=True))


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("q=SHOP", ["shop.orders", "shop.carts"]),
        ("q=+cart++shop", ["shop.carts"]),
        ("health=unwell", ["mail.send", "shop.orders"]),
        ("health=failing&app=mail", ["mail.send"]),
        ("app=mail&p=99", ["mail.send", "mail.bounces"]),
        ("health=misspelt", []),
    ],
)
def test_search_and_filters(boss, four, query, expected):
    assert listed(boss.get(f"{LIST}?{query}")) == expected


def test_bulk_actions_log_each_task_and_say_which_were_left_out(boss, four):
    chosen = ["shop.carts", "mail.send", "shop.gone"]
    hold("mail.send")
    said = words(boss.post(LIST, {"action": "run", "_selected_action": chosen}, follow=True))
    assert "“mail.send”: Left out, because it is already running" in said and "“shop.gone”: Left out" in said
    assert [each.name for each in Control.objects.exclude(forced_at=0)] == ["shop.carts"]
    boss.post(LIST, {"action": "pause", "_selected_action": chosen})
    assert paused() == ["mail.send", "shop.carts"]
    boss.post(LIST, {"action": "resume", "_selected_action": chosen})
    assert (paused(), LogEntry.objects.count()) == ([], 5)


def test_select_all_takes_only_the_tasks_that_were_listed(boss, four):
    page = boss.get(f"{LIST}?health=failing")
    run_now("shop.carts")
    confirm(boss, page, action="pause", select_across=1)
    assert paused() == ["mail.send", "shop.orders"]


@pytest.mark.parametrize(("verb", "other"), [("run", "pause_task"), ("pause", "run_task"), ("resume", "run_task")])
def test_a_bulk_action_needs_its_permission(four, verb, other):
    before = everything_stored()
    for client in (staff(*VIEW), staff(*VIEW, other), staff("run_task", "pause_task")):
        assert client.post(LIST, {"action": verb, "_selected_action": "shop.carts"}).status_code == 403
    assert everything_stored() == before
    assert "checkbox" not in main(staff(*VIEW).get(LIST))


def test_every_page_makes_as_many_queries_at_8_tasks_as_at_1000(boss, troubled):
    task(name="per.tenant", for_each=lambda: ["bad"], alert_after=1)(fail)
    run_now("per.tenant")

    def queries(numbers):
        names = [f"task{number}" for number in numbers]
        for name in names:
            task(name=name)(fail)
        Control.objects.bulk_create(Control(name=name) for name in names)
        TaskState.objects.bulk_create(TaskState(name=name, task=name, first_seen=1) for name in names)
        tables.add_jobs("per.tenant", [f"{numbers[0]}-{n}" for n in range(len(names) + 200)])
        tables.create_state("maintenance.watchdog")
        pages = [*every_page(), url("taskstate_history", NAME)]
        counts = {}
        for page in [*pages, *(url("taskstate_change", name) for name in ("per.tenant", "per.tenant/bad"))]:
            with statements() as seen:
                main(boss.get(page))
            counts[page] = len([sql for sql in seen if not sql.startswith('SELECT "django_content_type"')])
        return counts

    assert queries(range(5)) == queries(range(5, 997))
