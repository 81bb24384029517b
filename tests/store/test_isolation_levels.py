"""A request to a task is recorded although it overlaps another write to the control row."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection, transaction
from django.db.models import F

from maintenance import nudge, task
from maintenance.models import Control
from tests.support.servers import wait_for
from tests.support.shortcuts import command, someone_waits

pytestmark = [
    pytest.mark.parametrize("database", ["postgresql", "mariadb"], indirect=True),
    pytest.mark.parametrize("level", ["REPEATABLE READ", "SERIALIZABLE"]),
]


@pytest.fixture(autouse=True)
def job(database):
    task(name="job", heavy=True)(lambda: None)
    command("sync")


def at_level(level, action):
    with connection.cursor() as cursor:
        scope = "CHARACTERISTICS AS " if connection.vendor == "postgresql" else ""
        cursor.execute(f"SET SESSION {scope}TRANSACTION ISOLATION LEVEL {level}")
    try:
        return action()
    finally:
        connection.close()


def work():
    from maintenance.triggers.cluster import work  # queued messages name this path

    work("job")


@pytest.mark.parametrize(
    ("before", "action", "after"),
    [
        ({}, lambda: nudge("job"), {"nudges": 1}),
        ({}, lambda: command("pause", "job"), {"paused": True}),
        ({"paused": True}, lambda: command("resume", "job"), {"paused": False}),
        ({"queued_until": 9e9}, work, {"queued_until": 0}),
    ],
    ids=["nudge", "pause", "resume", "queued mark"],
)
def test_a_write_that_waited_for_another_is_recorded(level, before, action, after):
    row = Control.objects.filter(name="job")
    row.update(**before)
    with ThreadPoolExecutor() as pool:
        with transaction.atomic():
            row.update(beat_until=F("beat_until") + 1)
            done = pool.submit(at_level, level, action)
            wait_for(someone_waits)
        done.result()
    assert row.values(*after).get() == after


def test_no_nudge_of_a_crowd_is_lost(level):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: at_level(level, lambda: [nudge("job") for _ in range(15)]), range(6)))
    assert Control.objects.get(name="job").nudges == 90
