"""What a short run may not spend. Time itself is measured in benchmarks/."""

import threading

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from maintenance import run_now, task
from tests.support.marks import on_postgresql
from tests.support.servers import wait_for
from tests.support.shortcuts import endings

pytestmark = pytest.mark.usefixtures("database")


def helpers():
    return {each for each in threading.enumerate() if each.name in ("maintenance-heartbeat", "maintenance-redis")}


def test_short_runs_share_their_threads_which_then_end():
    seen = set()
    task(name="job")(lambda: seen.update(helpers()))
    before = helpers()
    for _ in range(20):
        run_now("job")
    assert seen and len(seen - before) < 10
    wait_for(lambda: not helpers() - before)


@on_postgresql
def test_a_run_is_read_claimed_and_recorded_in_three_statements():
    task(name="job")(lambda: None)
    run_now("job")
    with CaptureQueriesContext(connection) as queries:
        run_now("job")
    assert [query["sql"].split()[0] for query in queries] == ["SELECT", "UPDATE", "WITH"]
    assert endings("job") == ["succeeded/finished"] * 2
