"""No false success: expectations, files, and what a task observes."""

import signal

import pytest

from maintenance import Expect, run_now, task
from maintenance.models import Alert
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.batches import count_once, declare, with_both_handlers
from tests.support.marks import on_two_databases
from tests.support.shortcuts import alerts, ending, later, make_items, trigger

pytestmark = [on_two_databases, pytest.mark.usefixtures("database")]


@pytest.mark.parametrize(
    ("expect", "returned", "words"),
    [
        (Expect(at_least=1), 0, "at least 1, but it produced 0"),
        (Expect(at_least=1), None, "at least 1, but it produced 0"),
        (Expect(at_most=5), 6, "at most 5, but it produced 6"),
        (Expect(check=lambda result: result.processed % 2), 4, "did not return True"),
        (Expect(check=lambda: False), 4, "did not return True"),
        (Expect(at_least=4, at_most=4, max_error_rate=0, check=lambda: True), 4, ""),
    ],
)
def test_a_miss_fails_the_run_and_rolls_it_back(expect, returned, words):
    task(name="job", expect=expect, atomic=True)(lambda: Item.objects.create() and returned)
    result = run_now("job")
    assert (ending(result), Item.objects.count()) == (("failed/expectation", 0) if words else ("succeeded/finished", 1))
    assert words in result.error


def test_when_is_not_judged():
    task(name="job", expect=Expect(at_least=1), when=lambda run: False)(lambda: 0)
    assert ending(trigger("job", won=True)) == "idle/condition"


@pytest.mark.parametrize(
    ("expect", "last"), [(Expect(at_least=8), "succeeded/drained"), (Expect(max_error_rate=0.1), "failed/expectation")]
)
def test_a_batch_is_judged_by_its_whole_pass(expect, last):
    make_items(10, bad={2, 3})
    declare(max_items=4, options={"expect": expect})
    assert [ending(run_now("job")) for _ in range(3)] == ["partial/max_items", "partial/max_items", last]
    assert not tables.progress("job")["open"]


@pytest.mark.parametrize("fault", ["raise", "kill", "empty"])
def test_readers_keep_the_last_good_file(site, tmp_path, fault):
    target, faults = tmp_path / "out" / "report.csv", []

    @task(name="job", expect=Expect(at_least=1))
    def job(run):
        file = run.output(target)
        file.write("half ☃" if faults else "whole ☃")
        file.flush()
        if "kill" in faults:
            signal.raise_signal(signal.SIGKILL)
        assert "raise" not in faults
        return 0 if faults else 1

    run_now("job")
    target.chmod(0o640)
    faults.append(fault)
    assert site.fork(lambda: run_now("job").status).result() in ("failed", None)
    assert target.read_text("utf-8") == "whole ☃"
    faults.clear()
    later(31)
    assert run_now("job").status == "succeeded"
    assert (list(target.parent.iterdir()), target.stat().st_mode & 0o777) == ([target], 0o640)


def test_a_batch_cannot_publish_the_second_half_of_a_pass(tmp_path):
    make_items(4)
    target = tmp_path / "report"
    job = declare(max_items=3, around_run=lambda self: self.run.output(target, "wb"))
    assert [run_now("job").status for _ in range(2)] == ["partial", "failed"]
    assert list(tmp_path.iterdir()) == []
    del job.around_run
    job.on_pass_end = lambda self: self.run.output(target).write("all")
    assert (run_now("job").status, target.read_text()) == ("succeeded", "all")


def test_observe_speaks_on_change_and_a_failed_run_changes_nothing():
    script = []

    @task(name="job")
    def job(run):
        state, fails = script.pop()
        run.observe("peers", state)
        if fails:
            run.notify("oops", "never sent")
            raise ValueError

    counts = []
    for step in [
        ({"a": {1, 2}, "b": 0}, False),
        ({"b": 0, "a": {2, 1}}, False),
        ("down", True),
        ("down", False),
        ("down", False),
    ]:
        script.append(step)
        run_now("job")
        counts.append(len(alerts()))
    assert counts == [0, 0, 0, 1, 1]
    assert Alert.objects.get().text == 'peers changed from {"a": ["1", "2"], "b": 0} to "down".'


@with_both_handlers
def test_a_notice_commits_with_its_item_and_only_once(paged):
    make_items(3, bad={2})
    declare(
        lambda batch, item: (
            batch.run.notify(item.pk, f"item {item.pk}"),
            batch.run.report(paid=1),
            count_once(batch, item),
        ),
        paged=paged,
    )
    run_now("job")
    run_now("job")
    assert [alert.text for alert in Alert.objects.order_by("id")] == ["item 1", "item 3"]
    assert tables.tallies("job")["counters"]["paid"] >= 5, "a call that was paid for counts even if its item fails"


@pytest.mark.parametrize("counts", [{"processed": -1}, {"failed": "two"}, {"cost": float("nan")}, {"cost": "x"}])
def test_a_wrong_count_is_named(counts):
    task(name="job")(lambda run: run.report(**counts))
    assert f"run.report({next(iter(counts))}=" in run_now("job").error
