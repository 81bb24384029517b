"""Renaming a task with former_names, also while processes with the old code are still there."""

from contextlib import contextmanager

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection

from maintenance import Batch, Feed, UnknownTask, nudge, run_now, task
from maintenance.contrib import delete_older_than
from maintenance.models import Alert, FailedItem, Run
from maintenance.testing import run_due, run_task
from tests.site.shop.models import Item
from tests.support import internals
from tests.support.batches import count_once, done
from tests.support.holding import declare_held, hold
from tests.support.marks import on_all_databases
from tests.support.shortcuts import (
    alerts,
    command,
    ending,
    endings,
    later,
    make_items,
    statements,
    status,
    trigger,
    watch,
)

pytestmark = pytest.mark.usefixtures("database")


class Count(Batch):
    process = count_once

    def items(self):
        return Item.objects.filter(rank=self.run.subject) if self.run.subject else Item.objects.all()


class Import(Feed):
    def fetch(self, after):
        return [*Item.objects.filter(pk__gt=after or 0).order_by("pk").values_list("pk", flat=True)]

    def key(self, item):
        return item

    def process(self, item):
        count_once(self, Item.objects.get(pk=item))


@contextmanager
def release(name, body=Import, **options):
    """A process whose code has the task under this name."""
    with internals.temporary_tasks():
        task(name=name, cooldown=0, **options)(body)
        yield


def imported_by_old(**options):
    make_items(3)
    with release("old", **options):
        run_now("old")
    Item.objects.create(pk=4)


def listed():
    return {row["name"] for row in command("status", "--json").json} - {"maintenance.watchdog"}


@on_all_databases
@pytest.mark.parametrize("former_names", ["old", ["old"], ("older", "old"), "older, old"])
def test_a_feed_goes_on_with_its_cursor_pause_counts_and_failed_items(former_names):
    make_items(3, bad=[2])
    with release("old"):
        run_now("old"), command("pause", "old")
    Item.objects.update(bad=False)
    with release("new", former_names=former_names):
        assert (status("new")["health"], status("new")["processed"], listed()) == ("paused", 2, {"new"})
        later(3600)
        run_now("new")
    assert (set(done().values()), FailedItem.objects.count(), alerts()) == ({1}, 0, [])
    assert {*Run.objects.values_list("task", flat=True)} == {"new"}


def test_what_was_observed_and_notified_is_carried_over():
    def look(run):
        run.notify("once", "Said once.")
        run.observe("colour", colours.pop())

    colours = ["red", "blue"]
    with release("old", look):
        run_now("old")
    with release("new", look, former_names=["old"]):
        run_now("new")
    assert alerts() == [("new", "notice"), ("new", "changed")]


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"for_each": lambda: [1, 2]}], ids=["plain", "split", "jobs"])
def test_old_code_runs_nothing_afterwards(options):
    Item.objects.bulk_create(Item(rank=rank) for rank in (1, 1, 1, 2, 2, 2))
    with release("old", Count, once=True, **options):
        run_task("old", interrupt_after=2)
    with release("new", Count, once=True, former_names=["old"], **options):
        assert status("new")["processed"]
    before = done()
    with release("old", Count, once=True, **options):
        assert ending(run_now("old/1" if "for_each" in options else "old")) == "skipped/locked"
        run_now("old"), trigger("old", won=True)
    assert done() == before
    with release("new", Count, once=True, former_names=["old"], **options):
        later(60)
        run_due()
        assert status("new")["health"] == "done"
    assert set(done().values()) == {1}


def test_a_nudge_and_a_pause_from_old_code_reach_the_new_name():
    imported_by_old()
    with release("new", former_names=["old"]):
        assert ending(trigger("new")) == "skipped/not_due"
    with release("old"):
        nudge("old"), command("pause", "old")
    with release("new", former_names=["old"]):
        assert ending(trigger("new")) == "skipped/paused"
        command("resume", "new")
        assert trigger("new").processed == 1


@on_all_databases
def test_the_new_name_waits_for_a_run_under_the_old_one(site):
    with internals.temporary_tasks():
        declare_held(site)
        holder = hold(site)
    with release("new", lambda: 1, former_names=["job"]):
        assert ending(run_now("new")) == "skipped/locked"
        assert (status("new")["running"], listed()) == (True, {"new"})
        assert "yet to take over" in command("cancel", "new").err
        site.journal.write("release", 1)
        assert holder.result() == "succeeded/finished"
        assert (ending(run_now("new")), status("new")["runs"]) == ("succeeded/finished", 2)


@on_all_databases
def test_a_run_that_died_under_the_old_name_holds_nothing_up(site):
    with internals.temporary_tasks():
        declare_held(site)
        hold(site).kill()
    later(60)
    with release("new", lambda: 1, former_names=["job"]):
        run_now("new")
    assert endings("new") == ["failed/abandoned", "succeeded/finished"]


@pytest.mark.parametrize(
    ("database", "options"),
    [
        *((kind, {}) for kind in ("sqlite", "postgresql", "mariadb")),
        ("postgresql", {"isolation_level": 3}),
        ("mariadb", {"isolation_level": "repeatable read"}),
    ],
    indirect=["database"],
)
def test_old_and_new_processes_that_start_together_import_nothing_twice(site, options, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "OPTIONS", connection.settings_dict["OPTIONS"] | options)
    connection.close()
    imported_by_old()
    Item.objects.bulk_create(Item(pk=number) for number in range(5, 30))

    def work(name, **options):
        with release(name, **options):
            site.journal.wait("go", 1)
            return [run_now(name).status.value for _ in range(5)]

    processes = [site.fork(lambda: work("old")) for _ in range(2)]
    processes += [site.fork(lambda: work("new", former_names=["older", "old"])) for _ in range(4)]
    site.journal.write("go")
    assert "failed" not in [each for process in processes for each in process.result()]
    with release("new", former_names=["older", "old"]):
        run_now("new")
        assert (set(done().values()), status("new")["processed"], alerts()) == ({1}, 29, [])


@pytest.mark.parametrize("steps", [["b:old", "c:old,b"], ["b:old", "c:b"], ["c:old,b"], ["b:old", "old:b", "b:old"]])
def test_a_chain_of_renames_keeps_the_cursor(steps):
    imported_by_old()
    for step in steps:
        name, former_names = step.split(":")
        with release(name, former_names=former_names):
            assert run_now(name).status != "skipped"
            assert listed() == {name}
    assert set(done().values()) == {1}


def test_progress_under_the_new_name_is_never_overwritten():
    imported_by_old()
    with release("new"):
        run_now("new")
    with release("new", former_names=["old"]):
        assert (run_now("new").processed, run_now("new").processed, status("new")["processed"]) == (0, 0, 4)
        assert "maintenance forget old" in Alert.objects.get().text
        assert command("forget", "old").code == 0
        assert (run_now("new").status, Alert.objects.count()) == ("idle", 1)


def test_going_back_to_the_old_code_is_noticed_and_can_be_mended():
    imported_by_old()
    with release("new", former_names=["old"]):
        command("sync")
    with release("old"):
        watch()
        assert alerts() == []
        later(3600)
        watch(), run_now("old")
        assert "maintenance rename new old" in Alert.objects.get().text
        assert (command("rename", "new", "old").code, run_now("old").processed) == (0, 1)


def test_another_task_may_take_the_former_name_later():
    imported_by_old()
    with release("new", former_names=["old"]):
        command("sync")
    with release("new"), release("old", lambda: 7):
        assert (run_now("old").processed, run_now("new").processed) == (7, 1)


def test_settings_under_the_former_name_still_apply(settings):
    settings.MAINTENANCE = {"TASKS": {"old": {"enabled": False}}}
    with release("new", former_names=["old"]):
        assert status("new")["health"] == "disabled"
        with pytest.raises(UnknownTask, match="new name, 'new'"):
            run_now("old")


def test_a_ready_made_task_takes_the_option():
    with release("old", lambda: 3):
        run_now("old")
    delete_older_than(Item, "created", "1d", name="new", former_names="old")
    assert status("new")["processed"] == 3


@pytest.mark.parametrize(
    ("declared", "error"),
    [
        ([("a", "A")], "own name"),
        ([("a", 5)], "list of names"),
        ([("a", [print])], "list of names"),
        ([("a", "b/1")], "names a job"),
        ([("a", "b c")], "in former_names"),
        ([("b", None), ("a", "b")], "still a task"),
        ([("a", "b"), ("b", None)], "has this name in its former_names"),
        ([("a", "c"), ("b", "c")], "Only one task"),
    ],
)
def test_names_that_cannot_work_are_refused(declared, error):
    *earlier, (name, former_names) = declared
    for each in earlier:
        task(name=each[0], former_names=each[1])(lambda: 1)
    with pytest.raises(ImproperlyConfigured, match=error):
        task(name=name, former_names=former_names)(lambda: 1)


def test_only_a_task_with_former_names_pays_for_them():
    counts = []
    for name, former_names in (("plain", None), ("new", "old")):
        task(name=name, former_names=former_names)(lambda: 0)
        run_now(name)
        with statements() as seen:
            run_now(name)
        counts.append(len(seen))
    assert counts[0] < counts[1] <= counts[0] + 3


@on_all_databases
def test_the_verb_renames_a_job():
    keys = ["a", "c"]
    make_items(3)
    with release("sync", for_each=lambda: keys):
        run_now("sync/a")
        assert "does not list" in command("rename", "sync/a", "sync/b").err
        assert "still lists" in command("rename", "sync/a", "sync/c").err
        keys[0] = "b"
        assert "a job to a job" in command("rename", "sync/a", "sync").err
        assert command("rename", "sync/a", "sync/b").code == 0
        assert (ending(run_now("sync/b")), status("sync/b")["processed"]) == ("idle/nothing_to_do", 3)
