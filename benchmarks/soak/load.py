"""What goes on throughout: visitors, the feed's growth, and readings of what the site holds."""

import os
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

from benchmarks.soak import terms
from benchmarks.soak.fleet import HOSTS
from tests.support.servers import HOST

_PAUSE = 0.07  # between one visitor's requests
_NUDGE_EVERY = 25


class Request(NamedTuple):
    host: str
    path: str
    began: float
    ended: float
    answer: int | str  # the status, or why there was none
    body: str


def visit(fleet, host, paths, stopping, requests):
    port = fleet.listeners[host].getsockname()[1]
    for path in paths:
        if stopping.wait(_PAUSE):
            return
        began = time.monotonic()
        try:
            with closing(HTTPConnection(HOST, port, timeout=25)) as connection:
                connection.request("POST" if path.startswith("/write/") else "GET", path)
                response = connection.getresponse()
                answer, body = response.status, response.read().decode()
        except (OSError, HTTPException) as error:
            answer, body = type(error).__name__, ""
        requests.append(Request(host, path, began, time.monotonic(), answer, body))


def reading():
    return ("/" if number % _NUDGE_EVERY else "/nudge" for number in count(1))


def writing(visitor, stack):
    """No two paths are the same, so a path names its request."""
    random = Random(visitor)
    for number in count(1):
        task, action = random.choice(stack.writes)
        yield f"/write/{task}/{action}/{visitor}/{number}"


def grow_feed(folder, stopping):
    """The file's size is the number of items, which no reader can catch half written."""
    with (folder / "feed").open("ab", buffering=0) as file:
        while not stopping.wait(1 / terms.FEED_RATE):
            if file.tell() - (folder / "fetched").stat().st_size < terms.FEED_BACKLOG:
                file.write(b".")


def gauges(fleet):
    """Sums over the workers that live throughout, and the whole site's connections."""
    found = dict.fromkeys(["threads", "descriptors", "memory"], 0)
    for pid in fleet.workers("steady"):
        found["threads"] += len(os.listdir(f"/proc/{pid}/task"))
        found["descriptors"] += len(os.listdir(f"/proc/{pid}/fd"))
        found["memory"] += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20
    for server in fleet.servers:
        found[f"{server} connections"] = sum(len(fleet.proxies[host, server].open) for host in HOSTS)
    return found
