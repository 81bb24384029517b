"""The command says what really happened, or would."""

from contextlib import contextmanager

import pytest
from django.db import transaction
from django.db.models import F

from maintenance import run_now, task
from maintenance.models import Control, TaskState
from maintenance.testing import run_due
from tests.site.shop.models import Item
from tests.support import tables
from tests.support.batches import declare, done
from tests.support.holding import declare_held, hold
from tests.support.marks import on_all_databases, on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import command, ending, endings, make_items, status

pytestmark = pytest.mark.usefixtures("database")


@on_all_databases
def test_unlock_wins_against_a_busy_batch(site):
    make_items(5000)
    declare()
    running = site.fork(lambda: ending(run_now("job")))
    wait_for(Item.objects.filter(done=1).exists)
    assert command("unlock", "job", "--json").json == [{"name": "job", "changed": True}]
    handled = sum(done().values())
    assert (running.result(), endings("job")) == ("failed/lock_lost", ["failed/lock_lost"])
    assert sum(done().values()) == handled < 5000


@pytest.mark.slow
@on_postgresql
def test_an_unlock_that_cannot_get_the_row_says_so(site):
    declare_held(site)
    hold(site)

    def keep_the_row():
        with transaction.atomic():
            tables.rows(TaskState).filter(name="job").update(runs=F("runs"))
            site.journal.write("locked")
            wait_for(lambda: site.journal.read("never"), 40)

    site.fork(keep_the_row)
    site.journal.wait("locked")
    said = command("unlock", "job")
    assert (said.code, said.out, "was not unlocked" in said.err, status("job")["running"]) == (75, "", True, True)


def test_run_all_leaves_a_paused_task_and_its_stored_request():
    task(name="job")(lambda: 1)
    command("pause", "job")
    tables.rows(Control).filter(name="job").update(forced_at=F("pause_changed_at") + 0.0001)
    assert "job: would be skipped (paused)" in command("run", "--all", "--dry-run").out
    said = command("run", "--all", "--json")
    assert (said.code, said.err, said.json[0]["reason"]) == (0, "", "paused")
    assert ending(run_due()["job"]) == "succeeded/finished"


def test_a_dry_run_counts_inside_around_run(tmp_path):
    @contextmanager
    def around_run(batch):
        batch.least = 3
        batch.run.output(tmp_path / "out").write("header")
        batch.run.report(opened=1)
        yield

    make_items(5)
    declare(around_run=around_run, items=lambda batch: Item.objects.filter(pk__gte=batch.least))
    assert "would run, with 3 items" in command("run", "job", "--dry-run").out
    assert (sum(done().values()), list(tmp_path.iterdir())) == (0, [])


def test_with_no_cluster_a_slot_waits_for_a_request():
    task(name="a", cron="* * * * *")(lambda: 1)
    task(name="b", cron="* * * * *", heavy=True)(lambda: 1)

    def runs(rps):
        return [each["runs_per_day"] for each in command("simulate", "--rps", rps, "--json").json[:2]]

    # At 0.6 requests a minute, 45% of the minutes have one.
    assert runs("0.01") == [pytest.approx(650, rel=0.08), 0]
    assert (runs("100")[0], runs("0")) == (pytest.approx(1440, rel=0.01), [0, 0])
