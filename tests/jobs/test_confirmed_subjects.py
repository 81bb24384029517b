"""A job's subject is confirmed before each run, on the primary database."""

import pytest
from django import forms

from maintenance import run_now, task
from maintenance.models import Control
from maintenance.testing import run_task
from tests.jobs.test_throttles import replica  # noqa: F401
from tests.site.shop.models import Item
from tests.support.batches import declare, done
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import make_items, statements, trigger

pytestmark = pytest.mark.usefixtures("database")

CACHED = Item.objects.filter(bad=False).order_by("pk")[:5]
SUBJECTS = {
    "queryset": lambda: Item.objects.filter(bad=False),
    "cached slice": lambda: CACHED,
    "list": lambda: list(Item.objects.filter(bad=False)),
    "numbers": lambda: Item.objects.filter(bad=False).values_list("pk", flat=True),
    "strings": lambda: (str(each.pk) for each in Item.objects.filter(bad=False)),
}


class ReadsFromReplica:
    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


@pytest.mark.parametrize("kind", SUBJECTS)
def test_a_subject_that_goes_while_its_pass_is_open_makes_the_job_leave(kind):
    make_items(3)
    declare(options={"for_each": SUBJECTS[kind]})
    run_task("job/1", interrupt_after=1)
    Item.objects.filter(pk=1).update(bad=True)
    trigger("job/1", "schedule")
    assert done() == {1: 1, 2: 0, 3: 0}
    assert Control.objects.get(name="job/1").left_at


def test_a_queryset_of_values_is_asked_for_one_value():
    Item.objects.bulk_create(Item(label=label) for label in "abc")
    task(name="job", for_each=lambda: Item.objects.values_list("label", flat=True))(lambda: 1)
    run_now("job")
    with statements() as seen:
        assert run_now("job/b").processed == 1
    (lookup,) = [each for each in seen if "shop_item" in each]
    assert "= 'b'" in lookup


@on_postgresql
def test_subjects_and_chosen_rows_come_from_the_primary_while_a_replica_lags(replica, settings):  # noqa: F811
    class Form(forms.Form):
        item = forms.ModelChoiceField(Item.objects.all())
        items = forms.ModelMultipleChoiceField(Item.objects.all())

    seen = []
    Item.objects.bulk_create(Item(pk=pk, rank=30) for pk in (1, 2))
    wait_for(lambda: Item.objects.using("other").count() == 2)
    settings.DATABASE_ROUTERS = [ReadsFromReplica()]
    for number, subjects in enumerate(SUBJECTS.values()):
        task(name=f"job{number}", for_each=subjects)(lambda run: seen.append(getattr(run.subject, "rank", run.subject)))
        run_now(f"job{number}")
    task(name="form", form=Form)(lambda run: seen.append([run.params["item"].rank, run.params["items"][0].rank]))
    run_now("form", params={"item": 1, "items": [1]})
    replica.pause()
    Item.objects.filter(pk=1).update(rank=365)
    Item.objects.filter(pk=2).delete()
    seen.clear()
    for number in range(len(SUBJECTS)):
        run_now(f"job{number}/2")
        run_now(f"job{number}")
    run_now(Control.objects.using("default").get(parent="form").name)
    assert seen == [365, 365, 365, 1, "1", [365, 365]]
    assert [each.rank for each in Item.objects.all()] == [30, 30]  # The site's other reads still go to the replica.
