"""Subjects that come and go, and what many of them cost."""

import pytest
from django.db import connection

from maintenance import nudge, run_now, task
from maintenance.models import Control, FailedItem, Run, TaskState
from maintenance.testing import run_task
from tests.site.shop.models import Customer, Item
from tests.support import tables
from tests.support.batches import declare, done
from tests.support.marks import on_all_databases
from tests.support.shortcuts import later, statements, trigger

pytestmark = pytest.mark.usefixtures("database")

DAY = 86400


def by_rank(subjects, **options):
    Item.objects.bulk_create(Item(pk=pk, rank=pk // 10, bad=pk == 10) for pk in (10, 11, 12, 20))
    declare(
        items=lambda self: Item.objects.filter(rank=self.run.subject), options={"for_each": lambda: subjects, **options}
    )


def a_round():
    later(1)
    nudge("job")
    trigger("job", "schedule")


def stored(name):
    columns = {TaskState: "name", Control: "name", Run: "task", FailedItem: "task"}
    return [model.objects.filter(**{column: name}).exists() for model, column in columns.items()]


def test_a_subject_that_leaves_is_not_served_and_goes_on_from_its_cursor_when_it_is_back():
    by_rank(subjects := [1, 2])
    run_task("job/1", interrupt_after=2)
    subjects.remove(1)
    a_round()
    later(DAY)
    a_round()
    assert done() == {10: 0, 11: 1, 12: 0, 20: 2}
    subjects.append(1)
    Item.objects.update(bad=False)
    later(1)
    nudge("job")
    trigger("job", "schedule", budget=60)
    first_back = Run.objects.filter(task="job/1").order_by("id")[1]
    assert first_back.processed == 2  # the failed item and the last one


def test_its_state_is_kept_for_keep_failures_from_when_it_last_left(settings):
    settings.MAINTENANCE = {"KEEP_FAILURES": 10 * DAY}
    by_rank(subjects := [1, 2])
    for present, days in (([1, 2], 0), ([2], 9), ([1, 2], 0), ([2], 9), ([2], 2)):
        subjects[:] = present
        a_round()
        assert stored("job/1") == [True] * 4
        later(days * DAY)
    a_round()
    assert (stored("job/1"), stored("job/2")[:3]) == ([False] * 4, [True] * 3)


def test_a_row_that_is_deleted_between_the_round_and_its_turn_is_no_failure():
    Customer.objects.bulk_create(Customer(pk=pk) for pk in (1, 2))
    task(name="job", for_each=lambda: Customer.objects.all())(
        lambda run: Customer.objects.exclude(pk=run.subject.pk).delete()
    )
    assert run_now("job").processed == 1
    assert (tables.state("job/2").failures, Control.objects.get(name="job/2").left_at is None) == (0, False)


def test_a_backfill_serves_a_new_subject_and_repeats_no_other():
    subjects, served = [1], []
    task(name="job", once=True, for_each=lambda: subjects)(lambda run: served.append(run.subject))
    for present in ([1], [1, 2], [2], [1, 2]):
        subjects[:] = present
        trigger("job")
        later(301)
    assert served == [1, 2]


@on_all_databases
@pytest.mark.slow
def test_the_next_of_10_000_jobs_takes_the_same_indexed_queries_as_the_next_of_100(database):
    seen = {}
    for name, count in (("few", 100), ("many", 10_000)):
        task(name=name, for_each=lambda count=count: range(count))(lambda: 1)
        nudge(name)
        trigger(name, "schedule", budget=1e-9)
        with statements() as seen[name]:
            assert trigger(name, "schedule", budget=1e-9).processed == 1
    assert len(seen["few"]) == len(seen["many"]) < 30
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE TABLE maintenance_control" if database == "mariadb" else "ANALYZE")
        (pick,) = [each for each in seen["many"] if "ORDER BY" in each and "ready_at" in each]
        cursor.execute(f"{connection.ops.explain_query_prefix()} {pick}")
        plan = str(cursor.fetchall())
    assert "maintenance_control_ready" in plan
    assert not any(word in plan for word in ("Sort", "filesort", "TEMP B-TREE")), plan
