"""A task whose code is gone keeps the totals that it had."""

import re

from maintenance import run_now, task
from maintenance.jobs import removed_totals
from maintenance.models import Control, FailedItem
from maintenance.watch import report
from tests.support import internals
from tests.support.marks import on_all_databases
from tests.support.shortcuts import command, fail, statements

FIELDS = ["runs", "failures", "processed", "items_failed", "quarantined"]
FIELDS += ["last_run", "last_success", "last_status", "last_error"]


@on_all_databases
def test_the_totals_are_those_that_the_live_task_showed(database):
    def facts(state):
        return {name: getattr(state, name) for name in FIELDS}

    with internals.temporary_tasks():
        task(name="each", for_each=lambda: ["a", "b", "c"])(lambda run: fail() if run.subject == "c" else 2)
        task(name="plain")(lambda: 5)
        run_now("each"), run_now("each/c"), run_now("plain")
        Control.objects.filter(name="each").update(expired_totals='{"counts": {"runs": 10}}')
        FailedItem.objects.create(task="each/a", key="1", first_failed=1, last_failed=1)
        Control.objects.filter(name="each/a").update(revision=99)
        live = report.build().tasks
        before, triggers = [facts(live[name].state) for name in ("each", "plain")], live["each"].tallies.triggers
    each, plain = removed_totals.with_totals(report.build().removed, with_tallies=True)
    assert [facts(each.state), facts(plain.state)] == before and each.state.runs == 14
    assert (each.jobs, plain.jobs, each.state.tallies.triggers) == (3, 0, triggers)
    said = command("status").out
    assert re.search(r"^each +Removed from the code .* 14 +2 +4$", said, re.M)
    assert "run `python manage.py maintenance forget each`" in said


def test_a_site_with_no_removed_task_pays_no_query(database):
    with statements() as seen:
        assert removed_totals.with_totals([]) == []
    assert seen == []
