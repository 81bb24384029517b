"""What a function returns never makes finished work run again."""

from decimal import Decimal
from types import SimpleNamespace

import pytest

from maintenance import task
from maintenance.testing import run_due, run_task, travel
from tests.site.shop.models import Item, Part
from tests.support.shortcuts import ending, make_items

pytestmark = pytest.mark.usefixtures("database")

RETURNED = {
    "text": "sent",
    "empty text": "",
    "job": SimpleNamespace(id="4f2a"),
    "negative": -1,
    "float": 2.5,
    "nan": float("nan"),
    "infinity": float("inf"),
    "huge": 2**80,
    "decimal": Decimal("19.99"),
    "list": ["a", "b"],
    "dict": {"sent": 3},
    "pair": ("ok", 200),
    "get_or_create": (SimpleNamespace(), True),
    "true": True,
}


@pytest.mark.parametrize("atomic", [False, True])
@pytest.mark.parametrize("returned", RETURNED.values(), ids=RETURNED)
def test_a_daily_function_does_its_work_once(returned, atomic):
    @task(name="job", cron="@daily", atomic=atomic)
    def job():
        Item.objects.create()
        return returned

    with travel(86_400):
        result = run_due()["job"]
        with travel(60):
            assert "job" not in run_due()
    assert (ending(result), result.error, Item.objects.count()) == ("succeeded/finished", "", 1)
    assert 0 <= result.processed < 10


def test_the_total_of_delete_is_the_count():
    make_items(3)
    Part.objects.create(item_id=1)
    task(name="job")(lambda: Item.objects.all().delete())
    first, second = run_task("job"), run_task("job")
    assert (ending(first), first.processed) == ("succeeded/finished", 4)
    assert (ending(second), second.processed) == ("idle/nothing_to_do", 0)


def test_a_reported_count_outlasts_a_value_that_is_no_count():
    @task(name="job")
    def job(run):
        run.report(processed=7)
        return "sent"

    assert (ending(result := run_task("job")), result.processed) == ("succeeded/finished", 7)


def test_an_async_function_may_return_text_too():
    @task(name="job")
    async def job():
        return "sent"

    assert ending(run_task("job")) == "succeeded/finished"


def generator():
    yield Item.objects.create()


async def async_generator():
    yield await Item.objects.acreate()


LAZY = {
    "generator": generator,
    "async generator": async_generator,
    "generator expression": lambda: (Item.objects.create() for _ in range(3)),
    "map": lambda: map(Item.save, [Item()]),
}


@pytest.mark.parametrize("make", LAZY.values(), ids=LAZY)
def test_work_that_never_ran_is_an_error(make):
    task(name="job")(lambda: make())
    result = run_task("job")
    assert (result.status, Item.objects.count()) == ("failed", 0)
    assert "returned" in result.error
