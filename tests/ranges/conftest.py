import pytest

from maintenance import run_now
from tests.support import tables
from tests.support.shortcuts import ending


@pytest.fixture
def together(site):
    """Starts forced runs of "job" in processes of their own. Their transactions overlap only on a database server."""

    def start(count):
        tables.create_state("job")
        return [site.fork(lambda: ending(run_now("job"))) for _ in range(count)]

    return start
