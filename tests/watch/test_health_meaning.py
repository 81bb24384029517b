"""`ok` is true: not for a failure that nothing retries, work that is always put off, or a backlog that grows."""

import pytest
from django.contrib.auth.models import User

from maintenance import Purge, StopBatch, nudge, run_now, task
from maintenance.models import FailedItem
from tests.batch.test_select_for_update import locked_by_a_visitor
from tests.site.shop.models import Cart, Item
from tests.support import internals, tables
from tests.support.batches import declare
from tests.support.clock import now
from tests.support.marks import on_postgresql
from tests.support.shortcuts import (
    alerts,
    command,
    ending,
    fail,
    later,
    live_through,
    make_items,
    status,
    trigger,
    watch,
)

pytestmark = pytest.mark.usefixtures("database")


def test_a_failure_that_nothing_will_retry_is_failing_at_once():
    task(name="job")(fail)
    run_now("job"), watch()
    said = status("job")
    assert said["health"] == "failing" and said["activity"] == (
        "It will not be tried again automatically. It runs only when a person or the site's own code starts it."
    )
    nudge("job"), live_through(60)  # That it is about to run again mends nothing.
    assert (status("job")["health"], alerts()) == ("failing", [("job", "failing")])


@pytest.mark.parametrize(
    "options", [{"alert_after": 2}, {"probability": 0.1}, {"cron": "@daily"}, {"once": True}], ids=str
)
def test_one_failure_is_no_problem_if_it_is_retried_or_the_task_allows_more(options):
    task(name="job", **options)(fail)
    run_now("job")
    assert status("job")["health"] == "ok"


def test_items_that_will_be_retried_count_as_a_retry():
    make_items(2, bad=[1, 2])
    declare()
    assert (run_now("job").status, status("job")["health"]) == ("failed", "ok")


@on_postgresql
def test_a_row_that_is_always_locked_becomes_a_problem(monkeypatch):
    monkeypatch.setattr("maintenance.batch.commit._PURGE_WAITS_SECONDS", 0)
    Cart.objects.create(pk=1)

    @task(name="job", probability=1, cooldown=0)
    class Job(Purge):
        def items(self):
            return Cart.objects.all()

    with locked_by_a_visitor(1):
        seen = set()
        for _ in range(13):
            seen.add(ending(trigger("job", won=True)))
            later(60), watch()
        said = status("job")
    assert (seen, said["health"], said["last_success"]) == ({"partial/postponed"}, "overdue", None)
    later(120), trigger("job", won=True), watch()
    assert (Cart.objects.count(), alerts()) == (0, [("job", "overdue"), ("job", "recovered")])


def test_a_batch_that_always_stops_at_once_becomes_a_problem():
    def stop(batch, item):
        raise StopBatch

    make_items(1)
    declare(stop, options={"probability": 1})
    live_through(3000, 300, "job")
    assert alerts() == []
    live_through(1200, 300, "job")
    assert (alerts(), "StopBatch" in status("job")["why"]) == ([("job", "overdue")], True)


def work_for(minutes, *, arriving):
    """A run each half minute, which can do five items."""
    for _ in range(minutes * 2):
        Item.objects.bulk_create(Item() for _ in range(arriving))
        later(30)
        trigger("job", won=True)
    watch()


def declare_queue(kind):
    options = {"probability": 1, "cooldown": None}
    if kind == "purge":
        attributes = {"items": lambda self: Item.objects.all(), "max_items": 5, "confirm_over": None}
        task(name="job", **options)(type("Job", (Purge,), attributes))
    else:
        rows = {"leaves": Item.objects.filter(done=0), "stays": Item.objects.all()}[kind]
        declare(items=lambda self: rows.all(), max_items=5, options=options)


@pytest.mark.parametrize("kind", ["purge", "leaves"])
def test_a_backlog_that_keeps_growing_is_behind_until_it_shrinks(kind):
    declare_queue(kind)
    work_for(10, arriving=8)
    assert (status("job")["health"], alerts()) == ("behind", [("job", "behind")])
    work_for(9, arriving=0)
    assert alerts() == [("job", "behind"), ("job", "recovered")]


@pytest.mark.parametrize("kind", ["purge", "leaves", "stays"])
def test_a_long_first_pass_whose_backlog_shrinks_is_not_behind(kind):
    make_items(200)
    declare_queue(kind)
    work_for(10, arriving=2)
    assert (status("job")["health"], status("job")["progress"]["done"]) == ("ok", 100)


def test_a_task_whose_backlog_grows_shortens_its_default_cooldown_first():
    def cooldown_after_a_run(arriving):
        Item.objects.bulk_create(Item() for _ in range(arriving))
        later(30), trigger("job", won=True)
        state = tables.state("job")
        return (state.cooldown_until - now()) / state.last_duration

    def slowly(batch, item):
        Item.objects.filter(pk=item.pk).update(done=1)
        batch.run._active.began -= 2  # The item has taken two seconds.

    options = {"probability": 1, "cooldown": None}
    declare(slowly, items=lambda self: Item.objects.filter(done=0), max_items=1, options=options)
    assert [round(cooldown_after_a_run(arriving)) for arriving in (10, 0, 5)] == [9, 9, 1]
    assert status("job")["health"] == "ok"


@pytest.mark.parametrize("why", ["paused", "down"])
def test_time_spent_paused_or_down_is_neither_lateness_nor_working_time(why):
    make_items(20)
    declare(max_items=5, options={"cooldown": 10})
    run_now("job")
    if why == "paused":
        command("pause", "job"), later(900), command("resume", "job")
        assert (
            status("job")["activity"] == "It is due, and starts with the next visit to the site or on a queue worker."
        )
    else:
        later(900)
    assert status("job")["progress"]["seconds_left"] < 60
    trigger("job")
    assert status("job")["progress"]["seconds_left"] < 60


def test_a_job_that_waits_in_a_moving_line_says_so():
    task(name="job", for_each=lambda: range(3))(lambda: 1)
    nudge("job"), trigger("job", budget=1e-9), later(200), trigger("job", budget=1e-9), later(5)
    waiting = [job["why"] for job in status("job")["jobs"] if not job["runs"]]
    assert waiting == ["It is due, and starts when its turn comes among the task's jobs."]


def test_a_paused_task_keeps_its_problem_in_lists_and_filters(client):
    task(name="job")(fail)
    run_now("job"), command("pause", "job")
    said = command("status").out
    assert "job: Someone paused it" in said and "The error in its last run was: ValueError: boom" in said
    client.force_login(User.objects.create_superuser("boss"))
    for value in ("unwell", "failing", "paused"):
        assert "/taskstate/job/change/" in client.get(f"/admin/maintenance/taskstate/?health={value}").text


def test_retry_ends_the_back_off_of_a_split_pass():
    make_items(60, bad=range(1, 61))
    declare(options={"workers": 3})
    assert (run_now("job").status, bool(tables.state("job").split)) == ("failed", True)
    assert "waiting after a failure" in status("job")["activity"]
    command("retry", "job", FailedItem.objects.first().key)
    assert "waiting after a failure" not in status("job")["activity"]


def test_requests_carry_on_a_light_batch_whose_message_no_worker_takes():
    make_items(10)
    declare(max_items=2)
    run_now("job"), internals.stamp_cluster("test")
    assert command("run", "--due", "--queue", "job", "--json").json[0]["queued"]
    assert ending(trigger("job")) == "skipped/not_due"
    later(21)
    assert [trigger("job").processed for _ in range(2)] == [2, 2]
