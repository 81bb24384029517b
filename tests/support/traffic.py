"""Requests through the test client, with the real background threads behind them."""

from tests.support import internals
from tests.support.servers import wait_for
from tests.support.shortcuts import later


def settle():
    wait_for(internals.background_is_idle)


def visit(client, times=1, path="/"):
    for _ in range(times):
        assert client.get(path).status_code == 200
    settle()


def later_for_all(seconds):
    later(seconds)
    internals.make_next_request_check_the_time()
