"""The brake under the command, in a queue's worker, in an isolated run, in a split pass, and on a copy."""

import io
import json
import os
import pty
import subprocess
import sys
import time

import pytest
from django.utils.module_loading import import_string

from maintenance import Expect, run_now
from maintenance.models import Run
from tests.brake.purges import add, health, left, mistyped_during_the_run, purge
from tests.site.shop.models import Item
from tests.support import isolated, tables
from tests.support.batches import count_once, declare, done
from tests.support.copying import STAGING
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, ending, endings, make_items, trigger, watch
from tests.watch.conftest import copier  # noqa: F401

pytestmark = pytest.mark.usefixtures("database")
on_servers = pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True)

HELD, DRAINED = "skipped/needs_approval", "succeeded/drained"
SOURCE = """
from maintenance import Purge
from tests.site.shop.models import Item

@task(name="job", isolate={isolate})
class Job(Purge):
    def items(self):
        return Item.objects.all()
"""


class Keyboard(io.StringIO):
    def isatty(self):
        return True


def test_off_a_terminal_run_exits_1_unless_it_has_yes():
    add(150)
    purge(max_items=100)
    said = command("run", "job")
    assert (said.code, left()) == (1, 150)
    assert "150 rows of shop.Item" in said.err and "--yes" in said.err
    assert command("run", "job", "--json").json[0]["reason"] == "needs_approval"
    assert (command("run", "job", "--yes").code, left()) == (0, 50)
    assert (ending(trigger("job")), left()) == (DRAINED, 0)


@pytest.mark.parametrize(("typed", "code", "rows"), [(" Yes\n", 0, 0), ("n\n", 1, 6), ("\n", 1, 6), ("", 1, 6)])
def test_on_a_terminal_run_asks_once_for_all_jobs(monkeypatch, typed, code, rows):
    add(3, label="a"), add(3, label="b")
    purge({"for_each": lambda: ["a", "b"]}, confirm_over=2)
    monkeypatch.setattr(sys, "stdin", Keyboard(typed))
    said = command("run", "job", out=Keyboard())
    assert (said.code, left(), said.err.count("Go ahead?")) == (code, rows, 1)


def test_the_question_reaches_a_real_terminal(site):
    add(150)
    site.tasks(SOURCE.format(isolate=False))
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b"y\n")
        arguments = [sys.executable, "-m", "django", "maintenance", "run", "job"]
        ended = subprocess.run(arguments, env=site.environment(), stdin=terminal, capture_output=True, timeout=90)
    finally:
        os.close(keyboard), os.close(terminal)
    assert (ended.returncode, left()) == (0, 0)
    assert b"150 rows of shop.Item" in ended.stderr and b"Go ahead? [y/N]" in ended.stderr


def test_an_isolated_run_is_held_and_takes_yes(site):
    add(150)
    site.tasks(SOURCE.format(isolate=True))
    assert (isolated.run(site, "job")["reason"], left()) == ("needs_approval", 150)
    assert (site.manage("maintenance", "run", "job", "--yes").returncode, left()) == (0, 0)


@pytest.mark.parametrize(("flags", "more", "rows"), [([], 0, 150), (["--yes"], 0, 0), (["--yes"], 150, 300)])
def test_a_queued_run_is_approved_at_the_size_that_it_has_when_it_is_queued(flags, more, rows):
    add(150)
    purge({"heavy": True})
    assert command("run", "job", "--queue", *flags).code == 0
    add(more)
    import_string("maintenance.triggers.cluster.work")("job")
    assert (left(), endings("job")) == (rows, [HELD if rows else DRAINED])


def test_a_run_that_dies_is_judged_again_and_keeps_its_approval(site):
    def die_halfway(self, items):
        if left() == 100 and not site.journal.read("died"):
            site.journal.write("died")
            os._exit(1)
        Item.objects.filter(pk__in=[item.pk for item in items]).delete()

    add(150)
    purge(page_size=1, process_page=die_halfway)
    run_now("job")
    command("approve", "job")
    site.fork(lambda: run_now("job")).result()
    command("unlock", "job")
    assert (ending(run_now("job")), left()) == (DRAINED, 0)
    assert [run.deletes for run in Run.objects.order_by("id")] == [{}, {"shop.Item": 50}, {"shop.Item": 100}]


def together(site, count=3):
    tables.create_state("job")
    workers = [site.fork(lambda: ending(run_now("job"))) for _ in range(count)]
    return [worker.result() for worker in workers]


@on_servers
def test_workers_wait_for_one_approval(site):
    add(600)
    purge({"workers": 3, "heavy": True}, page_size=20)
    assert (HELD in together(site), left(), health()) == (True, 600, "needs_approval")
    assert ending(trigger("job", "schedule")) == "skipped/not_due"
    command("approve", "job")
    assert (DRAINED in together(site), left(), health()) == (True, 0, "ok")
    assert json.loads(tables.state("job").brake)["passes"][0]


@on_servers
def test_workers_together_stop_at_exactly_the_limit(site):
    make_items(200)
    options = {"workers": 3, "heavy": True, "expect": Expect(at_most=97)}
    declare(lambda batch, item: (count_once(batch, item), time.sleep(0.02)), options=options)
    assert together(site).count("failed/expectation") == 1
    assert (sum(done().values()), health()) == (97, "needs_approval")
    command("approve", "job")
    assert (DRAINED in together(site), set(done().values())) == (True, {1})


def test_a_split_pass_gets_no_more_than_was_allowed():
    mistyped_during_the_run({"workers": 2})
    assert (ending(run_now("job")), left()) == (HELD, 296)


@on_all_databases
@pytest.mark.parametrize("begun", [False, True])
@pytest.mark.parametrize("adopted", [False, True])
def test_an_approval_does_not_carry_over_to_a_copy(copier, begun, adopted):  # noqa: F811
    add(150)
    purge(max_items=10)
    watch()
    run_now("job")
    command("approve", "job")
    if begun:
        run_now("job")
    rows = left()
    copier.use(copier.dump(), **STAGING)
    if adopted:
        command("adopt")
    assert (ending(run_now("job")), left()) == (HELD, rows)
    command("approve", "job")
    assert run_now("job").processed == 10
