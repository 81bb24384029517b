"""Who gets a host's few slots for isolated runs, and what health says of those that wait."""

import tempfile

import pytest

from maintenance import nudge, task
from maintenance.models import Control
from tests.support import internals
from tests.support.isolated import declare
from tests.support.shortcuts import command, later, status, trigger

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def host(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    launches = internals.HeldLaunches(monkeypatch)
    yield launches
    launches.close()


def declare_isolated(names, **options):
    for name in names:
        task(name=name, isolate=True, **options)(lambda: 1)
    command("sync")


def fill(host):
    declare_isolated("wxyz")
    for name in "wxyz":
        nudge(name)
        trigger(name)
    assert list(host.running) == list("wxyz")


def wait_in_line(*names):
    for name in names:
        later(1)
        nudge(name)
        trigger(name)


@pytest.mark.parametrize("schedule", [{"cron": "* * * * *"}, {"at_least_every": 30}], ids=str)
def test_too_many_tasks_take_turns_and_health_names_the_limit(host, schedule):
    names = [f"job{number:02}" for number in range(12)]
    declare_isolated(names, **schedule)
    for _ in range(13):
        later(60)
        host.finish(*host.running)
        for name in names:  # Requests are a minute apart, and always ask in this order.
            trigger(name)
    assert [status(name)["runs"] for name in names] == [4] * 12
    assert status(names[-1])["health"] == "behind"
    assert "at most 4 in processes of their own" in command("status", names[-1]).out

    host.finish(*host.running)
    for _ in range(4):
        later(60)
        trigger(names[-1])
        host.finish(*host.running)
    assert status(names[-1])["health"] == "ok"


def test_a_free_slot_goes_to_the_longest_waiter_whoever_asks_first(host):
    fill(host)
    declare_isolated("abc")
    wait_in_line("c", "a", "b")
    for ended, expected in zip("wxy", "cab", strict=True):
        host.finish(ended)
        for name in "bac":
            trigger(name)
        assert list(host.running)[-1] == expected


def test_waiters_that_have_gone_are_passed_over_together_and_keep_their_turn(host):
    fill(host)
    declare_isolated("abcd")
    wait_in_line(*"abcd")
    host.finish("w")
    trigger("c")
    later(7)
    trigger("c")
    assert "c" in host.running
    trigger("a")
    host.finish("x")
    trigger("d")
    trigger("a")
    assert list(host.running) == list("yzca")


def test_a_win_that_finds_no_slot_is_kept(host):
    fill(host)
    declare_isolated("a", probability=0.01)
    trigger("a", won=True)
    host.finish("w")
    trigger("a")
    assert "a" in host.running


def test_a_task_whose_process_is_still_loading_does_not_count_as_waiting(host):
    fill(host)
    trigger("w")
    assert Control.objects.get(name="w").process_wanted_at is None


@pytest.mark.slow
def test_tasks_take_turns_across_the_workers_of_a_real_server(site):
    declare(
        site,
        """
        for number in range(7):
            task(name=f"job{number}", isolate=True, at_least_every=1, cooldown=0)(
                lambda number=number: (began(), journal.write("ran", number), time.sleep(2), None)[-1]
            )
        """,
    )
    site.serve("gunicorn", workers=2)
    site.visit_until(lambda: len(site.journal.read("ran")) >= 11, 120)
    assert set(site.journal.values("ran")[:11]) == set(range(7))


def test_the_jobs_of_one_task_take_turns_too(host):
    fill(host)
    declare_isolated(["job"], cron="* * * * *", for_each=lambda: list("abcdef"), cooldown=0)
    host.finish("w")
    started = []
    for _ in range(12):
        for _ in range(6):  # Each request offers the slot to one job.
            later(10)
            trigger("job")
        started += [name for name in host.running if name.startswith("job/")]
        host.finish(started[-1])
    assert len(set(started[:6])) == len(set(started[6:])) == 6, started
    assert status("job")["health"] == "behind"
