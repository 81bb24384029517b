"""What a request that wins nothing pays."""

import asyncio
import time
from functools import partial
from itertools import pairwise
from statistics import median

from django.test import RequestFactory

from benchmarks.speed.compare import alternate, report, rounds
from maintenance import task
from maintenance.middleware import MaintenanceMiddleware

CALLS = 20_000


def pass_through(get_response):
    def middleware(request):
        return get_response(request)

    return middleware


def async_pass_through(get_response):
    async def middleware(request):
        return await get_response(request)

    return middleware


def view(request):
    return None


async def async_view(request):
    return None


def time_sync(middleware, request):
    began = time.perf_counter()
    for _ in range(CALLS):
        middleware(request)
    return time.perf_counter() - began


def time_async(middleware, request):
    async def calls():
        began = time.perf_counter()
        for _ in range(CALLS):
            await middleware(request)
        return time.perf_counter() - began

    return asyncio.run(calls())


def measure():
    request = RequestFactory().get("/")
    count = 20 * rounds(5, short=3)
    for before, total in pairwise((0, 1, 100, 1000)):
        for number in range(before, total):
            task(name=f"unlucky{number}", probability=1e-12)(lambda: None)
        for kind, timer, theirs, inner in (
            ("sync", time_sync, pass_through, view),
            ("async", time_async, async_pass_through, async_view),
        ):
            ours = MaintenanceMiddleware(inner)
            timer(ours, request)
            time.sleep(1.5)  # the first look, which creates the state rows
            seen = alternate(
                {"ours": partial(timer, ours, request), "theirs": partial(timer, theirs(inner), request)}, count
            )
            # Single rounds last a few milliseconds, so the spread is that of groups of them.
            groups = {
                name: [median(values[start : start + 20]) for start in range(0, count, 20)]
                for name, values in seen.items()
            }
            added = (median(seen["ours"]) - median(seen["theirs"])) / CALLS * 1e9
            report(
                f"losing request, {kind}, {total} tasks / pass-through",
                groups["ours"],
                groups["theirs"],
                at_most=1.5,
                note=f"{added:+.0f} ns",
            )
