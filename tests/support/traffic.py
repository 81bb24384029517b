"""Requests through the test client, with the real background threads behind them."""

from maintenance.triggers import desk
from tests.support.servers import wait_for
from tests.support.shortcuts import later


def settle():
    pool = desk.current.get()._pool

    def idle():
        with pool._lock:
            return not pool.busy and not pool._pending

    wait_for(idle)


def visit(client, times=1, path="/"):
    for _ in range(times):
        assert client.get(path).status_code == 200
    settle()


def later_for_all(seconds):
    later(seconds)
    desk.gate.close()  # the thread's timer would, had the time really passed
