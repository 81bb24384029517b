import io
import json
import signal

import pytest

from maintenance import Expect, run_now, task
from tests.support.batches import declare, done
from tests.support.shortcuts import command, endings, later, make_items, status

pytestmark = pytest.mark.usefixtures("database")


class Tty(io.StringIO):
    def isatty(self):
        return True


def test_a_failure_does_not_stop_the_others_and_exits_1(site):
    site.tasks("""
        task(name="one")(lambda: 1)
        task(name="two")(lambda: 1 / 0)
        task(name="three")(lambda: 3)
    """)
    said = site.manage("maintenance", "run", "one", "two", "three", "--json")
    assert said.returncode == 1 and "ZeroDivisionError" in said.stderr and "Traceback" not in said.stderr
    assert json.loads(said.stdout)[1:] == [
        {
            "name": "two",
            "status": "failed",
            "reason": "exception",
            "processed": 0,
            "items_failed": 0,
            "error": "ZeroDivisionError: division by zero",
        },
        {"name": "three", "status": "succeeded", "reason": "finished", "processed": 3, "items_failed": 0, "error": ""},
    ]


def test_success_is_silent_even_with_warnings_from_the_checks(site):
    site.tasks("task(name='one')(lambda: 1)")
    assert "W005" in site.manage("check").stderr
    said = site.manage("maintenance", "run", "--all")
    assert (said.returncode, said.stdout, said.stderr) == (0, "", "")


@pytest.mark.parametrize("arguments", [[], ["jump"], ["run", "one", "--budget", "soon"], ["simulate", "--rps", "-1"]])
def test_wrong_usage_exits_2(site, arguments):
    said = site.manage("maintenance", *arguments)
    assert said.returncode == 2 and "Traceback" not in said.stderr


@pytest.mark.parametrize("verb", ["run", "status", "pause", "resume", "unlock", "rewind", "retry"])
def test_an_unknown_task_gets_the_nearest_name(verb):
    task(name="shop.tidy")(lambda: None)
    for name in ("shop.tidi", "tidy"):
        said = command(verb, name)
        assert said.code == 2 and "Did you mean 'shop.tidy'?" in said.err


def test_what_cannot_be_done_is_refused_before_anything_runs(site, settings):
    task(name="job")(lambda: None)
    settings.Q_CLUSTER = {}
    for arguments in (
        ["run"],
        ["run", "job", "--all"],
        ["run", "job", "nope"],
        ["pause"],
        ["rewind", "job"],
        ["run", "job", "--queue"],
    ):
        assert command(*arguments).code == 2
    settings.MAINTENANCE = {"MOED": "off"}
    assert "Did you mean 'MODE'" in site.manage("maintenance", "run", "--all").stderr
    assert endings("job") == []


def test_pause_holds_for_all_but_not_for_a_task_that_is_named():
    task(name="job")(lambda: None)
    command("pause", "--all")
    assert {each["reason"] for each in command("run", "--all", "--json").json} == {"paused"}
    assert (command("run", "job").code, status("job")["health"], status("job")["runs"]) == (0, "paused", 1)
    command("resume", "--all")
    assert status("job")["health"] == "ok"


def test_due_runs_only_what_is_due_heavy_tasks_included():
    task(name="due", at_least_every=10, heavy=True)(lambda: None)
    task(name="later", at_least_every=1000, probability=1)(lambda: None)
    later(11)
    assert [[each["name"] for each in command("run", "--due", "--json").json] for _ in range(2)] == [["due"], []]


def test_a_dry_run_counts_and_explains_but_calls_no_handler():
    make_items(7)
    declare(max_items=2)
    run_now("job")
    (row,) = command("run", "job", "--dry-run", "--json").json
    assert (row["items"], row["would_run"], "shop_item" in row["plan"]) == (5, True, True)
    assert (sum(done().values()), status("job")["runs"]) == (2, 1)


def test_a_terminal_gets_a_progress_bar_and_a_summary():
    make_items(7, bad={3})
    declare()
    shown = command("run", "job", out=Tty()).out
    assert "0/7" in shown and shown.endswith("job: Finished, but 1 item failed, 6 processed\n")


def test_status_has_the_contracts_fields_and_lists_failed_items():
    make_items(2, bad={2})
    declare()
    fields = "name health why running runs failures processed quarantined last_run last_success"
    fields += " last_status last_reason last_error code"
    assert list(command("status", "--json").json[0]) == [*fields.split(), "progress"]
    assert (status("job")["health"], status("job")["last_run"]) == ("new", None)
    run_now("job")
    shown = command("status", "job").out
    assert "Failed items (1 of 1)" in shown and "ValueError: bad item 2" in shown
    assert "Finished, but 1 item failed" in shown


def test_verify_judges_only_runs_of_this_code(settings):
    make_items(10, bad={1})
    declare()
    task(name="good", expect=Expect(at_least=1))(lambda: 1)
    task(name="empty", expect=Expect(at_least=1))(lambda: 0)

    def verdicts():
        return [each["verdict"] for each in command("verify", "--json").json[:3]]

    assert (verdicts(), command("verify").code) == (["pending"] * 3, 0)
    command("run", "--all")
    assert (verdicts(), command("verify").code) == (["failed", "passed", "failed"], 1)
    assert "`expect`" not in command("verify").out
    task(name="unchecked")(lambda: 0), command("run", "unchecked")
    assert command("verify").out.endswith("check how much they did: unchecked\n")
    settings.MAINTENANCE = {"RELEASE": "next"}
    assert verdicts() == ["pending"] * 3


def test_simulate_reports_each_task():
    task(name="job", probability=0.01)(lambda: None)
    assert command("simulate", "--rps", "1", "--json").json[0]["runs_per_day"] == pytest.approx(86400 / 101, rel=0.05)
    assert "never run" in command("simulate", "--rps", "0").out


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_frees_the_lock_and_keeps_the_cursor(site, stop):
    make_items(3)
    declare(
        lambda batch, item: (
            item.pk == 2 and not site.journal.read() and (site.journal.write("waiting"), site.journal.wait("never"))
        )
    )

    def run():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return command("run", "job").code

    running = site.fork(run)
    site.journal.wait("waiting")
    refused = command("rewind", "job")
    assert refused.code == 75 and "job is running" in refused.err
    running.signal(stop)
    assert (running.result(), endings("job"), run_now("job").processed) == (130, ["partial/shutdown"], 2)
