"""What the command prints is true, and the command that it advises does what it says."""

import pytest
from django.core.exceptions import ImproperlyConfigured

from maintenance import Expect, run_now, task
from maintenance.contrib import delete_older_than
from maintenance.models import FailedItem, Run
from tests.site.shop.models import Item
from tests.support.batches import declare, done, ledgered
from tests.support.shortcuts import command, fail, make_items, status

pytestmark = pytest.mark.usefixtures("database")


def backfill(*, jobs=False, bad=(2,), **attributes):
    """Run a backfill of four rows, of which the bad ones fail, and then mend those."""

    def items(self):
        return Item.objects.filter(pk__in=[self.run.subject, self.run.subject + 1]) if jobs else Item.objects.all()

    make_items(4, bad=bad)
    declare(items=items, options={"once": True, "for_each": (lambda: [1, 3]) if jobs else None}, **attributes)
    command("run", "job")
    Item.objects.update(bad=False)


@pytest.mark.parametrize("jobs", [False, True])
@pytest.mark.parametrize("max_attempts", [1, 5], ids=["quarantined", "waiting"])
def test_running_a_backfill_retries_only_its_failed_items(jobs, max_attempts):
    backfill(jobs=jobs, max_attempts=max_attempts)
    before = list(FailedItem.objects.values())
    assert "would be due for a retry" in command("run", "job", "--dry-run").err
    assert list(FailedItem.objects.values()) == before
    said = command("run", "job")
    assert (said.code, said.err.startswith("job is not done, because it has 1 failed item.")) == (0, True)
    assert "--yes" not in said.err and list(done().values()) == [1] * 4 and status("job")["health"] == "done"
    assert "has finished already" in command("run", "job").err and list(done().values()) == [1] * 4


@pytest.mark.parametrize(("jobs", "bad"), [(False, (1, 2, 3, 4)), (True, (1, 2, 3))])
def test_so_does_running_a_backfill_or_job_whose_every_row_failed(jobs, bad):
    backfill(jobs=jobs, bad=bad)
    assert command("run", "job").code == 0
    assert list(done().values()) == [1] * 4 and status("job")["health"] == "done"


def test_running_a_backfill_does_not_repeat_an_outside_effect():
    backfill(max_attempts=1)
    FailedItem.objects.update(cause=FailedItem.Cause.CONFLICT)
    assert "maintenance retry job`" in command("run", "job").err
    assert ledgered() == {"2": (1, True)} and list(done().values()) == [1, 0, 1, 1]


def test_a_paused_backfill_says_that_its_retry_waits():
    backfill()
    command("pause", "job")
    assert "has to wait, because it is paused" in command("run", "job").err and done()[2] == 0


def test_retry_says_what_it_left_out_and_how_to_start_the_run():
    backfill()
    said = command("retry", "job").out
    assert "leaves out 1 failed item" in said and "maintenance retry job KEY`" in said
    assert ledgered() == {"2": (1, False)}
    assert "maintenance run --due job`" in command("retry", "job", "2").out
    command("run", "--due", "job")
    assert status("job")["health"] == "done"


def test_a_failed_run_that_was_not_due_promises_no_early_retry():
    task(name="job", at_least_every="1h")(fail)
    run_now("job")
    assert status("job")["activity"] == "Its next run is due in 60 min."


def test_status_shows_protected_rows_only_if_there_are_any():
    task(name="job")(lambda: 12)
    run_now("job")
    assert "PROTECTED" not in command("status", "job").out
    Run.objects.update(blocked=2)
    header, row = command("status", "job").out.splitlines()[-2:]
    assert row[header.index("PROTECTED ROWS KEPT") :] == "2"


def test_one_jobs_success_does_not_hide_the_failure_of_another():
    task(name="job", cron="03:00", for_each=lambda: [0, 1])(lambda run: 1 // run.subject)
    run_now("job")
    assert "1 of 2 jobs failed" in command("status").out.splitlines()[1]
    assert ": 1 of 2 jobs failed" in command("status", "job").out


def test_a_run_that_stops_at_its_limit_names_both_ways_on():
    make_items(3)
    declare(options={"expect": Expect(at_most=2)})
    said = command("run", "job")
    assert said.code == 1 and "maintenance approve job`" in said.err and "maintenance cancel job`" in said.err


@pytest.mark.parametrize(("count", "shown"), [(1, "1 item"), (1200, "1,200 items")])
def test_a_dry_run_counts_in_plain_words_and_labels_its_plan(count, shown):
    make_items(count)
    declare()
    lines = command("run", "job", "--dry-run").out.splitlines()
    assert lines[:2] == [f"job: would run, with {shown}", "    Query plan:"]


@pytest.mark.parametrize(
    ("age", "options", "ending"),
    [
        ("30 dyas", {}, 'with a unit, such as "30d", "12h" or timedelta(days=30).'),
        ("6 months", {}, 'write days, such as "180d".'),
        ("30d", {"delete_file": True}, "Did you mean 'delete_files'?"),
        ("30d", {"xyz": True}, "when, where, window, workers."),
    ],
)
def test_a_purges_errors_offer_only_what_it_takes(age, options, ending):
    with pytest.raises(ImproperlyConfigured) as error:
        delete_older_than(Item, "created", age, **options)
    assert str(error.value).endswith(ending)
