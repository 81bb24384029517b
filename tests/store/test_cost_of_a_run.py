"""What a short run may not spend. Time itself is measured in benchmarks/."""

import threading

import pytest

from maintenance import run_now, task
from tests.support.servers import wait_for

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
