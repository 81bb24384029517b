"""Work that was not finished, or not committed, never reads as finished."""

import pytest

from maintenance import nudge, task
from maintenance.testing import run_due, run_task, travel
from tests.site.shop.models import Cart, Item, Line
from tests.support.batches import declare, done
from tests.support.marks import on_two_databases
from tests.support.shortcuts import command, ending, make_items, status

pytestmark = pytest.mark.usefixtures("database")


def verdict():
    return next(row["verdict"] for row in command("verify", "--json").json if row["name"] == "job")


@on_two_databases
@pytest.mark.parametrize("cart", [1, 404], ids=["commits", "breaks a deferred foreign key"])
def test_an_atomic_functions_file_appears_only_with_its_commit(cart, tmp_path):
    Cart.objects.create(pk=1)
    (path := tmp_path / "export.csv").write_text("old")

    @task(name="job", atomic=True)
    def job(run):
        run.output(path).write("new")
        Line.objects.create(cart_id=cart)

    expected = ("succeeded", "new", 1) if cart == 1 else ("failed", "old", 0)
    assert (run_task("job").status, path.read_text(), Line.objects.count()) == expected
    assert list(tmp_path.iterdir()) == [path]


@on_two_databases
def test_a_failed_commit_creates_no_file_and_leaves_the_slot_owed(tmp_path):
    @task(name="job", atomic=True, cron="@daily")
    def job(run):
        run.output(tmp_path / "export.csv").write("new")
        Line.objects.create(cart_id=1)

    with travel(86_400):
        assert (run_due()["job"].status, list(tmp_path.iterdir())) == ("failed", [])
        Cart.objects.create(pk=1)
        with travel(120):
            assert run_due()["job"].status == "succeeded"
    assert (tmp_path / "export.csv").read_text() == "new"


def test_a_file_that_cannot_be_put_in_place_fails_the_run(tmp_path):
    @task(name="job", atomic=True)
    def job(run):
        run.output(tmp_path / "export").write("new")
        (tmp_path / "export").mkdir()

    assert (run_task("job").status, status("job")["last_success"]) == ("failed", None)


@pytest.fixture
def wanted():
    return [True]


def test_when_turning_false_mid_pass_is_no_success(wanted):
    make_items(100)
    declare(options={"when": lambda: wanted[0]})
    run_task("job", interrupt_after=5)
    wanted[0] = False
    with travel(60):
        assert run_due()["job"].reason == "condition"
        assert (status("job")["last_success"], verdict()) == (None, "pending")
    wanted[0] = True
    with travel(600):
        assert ending(run_due()["job"]) == "succeeded/drained"
        assert status("job")["last_success"]
    assert set(done().values()) == {1}


def test_an_earlier_success_is_not_refreshed_mid_pass(wanted):
    make_items(10)
    declare(options={"when": lambda: wanted[0]})
    run_task("job")
    before = status("job")["last_success"]
    run_task("job", interrupt_after=5)
    wanted[0] = False
    with travel(3600):
        run_due()
        assert status("job")["last_success"] == before


@pytest.mark.parametrize("interrupt_after", [5, None], ids=["mid-pass", "after the pass"])
def test_verify_does_not_pass_while_when_holds_back_a_failed_row(wanted, interrupt_after):
    make_items(100 if interrupt_after else 5, bad={2})
    declare(options={"when": lambda: wanted[0]})
    run_task("job", interrupt_after=interrupt_after)
    wanted[0] = False
    with travel(3600):
        run_due()
        assert verdict() != "passed"


def test_verify_does_not_pass_on_an_idle_run_that_skipped_a_failed_row():
    make_items(3, bad={2})
    declare(items=lambda self: Item.objects.filter(done=0))
    run_task("job")
    assert verdict() == "failed"
    assert run_task("job").processed == 0
    assert verdict() != "passed"
    Item.objects.update(bad=False)
    with travel(120):
        assert run_task("job").processed == 1
        run_task("job")
        assert verdict() == "passed"


def test_a_run_that_when_turns_away_does_not_end_a_run_of_failures(wanted):
    @task(name="job", when=lambda: wanted[0], alert_after=1, cooldown=0)
    def job():
        raise ValueError("boom")

    nudge("job")
    run_due()
    wanted[0] = False
    with travel(600):
        assert run_due()["job"].reason == "condition"
        assert (status("job")["last_success"], verdict()) == (None, "failed")


def test_a_slot_whose_file_could_not_be_put_in_place_is_still_owed(tmp_path):
    path, in_the_way = tmp_path / "export", [True]

    @task(name="job", cron="@daily")
    def job(run):
        run.output(path).write("new")
        if in_the_way:
            path.mkdir()

    with travel(86_400):
        assert run_due()["job"].status == "failed"
        path.rmdir()
        in_the_way.clear()
        with travel(120):
            run_due()
    assert path.read_text() == "new"
