"""What visitors feel, under real gunicorn."""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean, median, quantiles

from benchmarks.speed.batches import fill
from benchmarks.speed.compare import alternate, report, rounds, timed
from benchmarks.speed.models import Article
from maintenance.models import TaskState
from tests.support import tables
from tests.support.servers import HOST, free_port, wait_for

THINK = 0.005
WINDOW = 5
# The light tasks run in bursts about 27 s apart. If most rounds had no burst, their median would hide the cost.
WINDOWS_PER_ROUND = 6
CLIENTS = 8


def get(port):
    with socket.create_connection((HOST, port), timeout=30) as connection:
        connection.sendall(b"GET / HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        answer = b"".join(iter(lambda: connection.recv(65536), b""))
    assert answer.startswith(b"HTTP/1.0 200"), answer[:200]
    return True


@contextmanager
def gunicorn(scene, workers, **database):
    port, site = free_port(), json.loads(os.environ["BENCH_SITE"])
    site["DATABASES"]["default"] |= database
    env = {**os.environ, "BENCH_SITE": json.dumps({**site, "SCENE": scene})}
    options = ["--preload", "--no-control-socket", "--log-level", "warning", "-w", str(workers), "-b", f"{HOST}:{port}"]
    server = subprocess.Popen(
        [sys.executable, "-m", "gunicorn", *options, "django.core.wsgi:get_wsgi_application()"], env=env
    )

    def ready():
        with suppress(OSError):
            return get(port)

    try:
        wait_for(ready, what="gunicorn")
        yield port
    finally:
        server.terminate()
        server.wait()


def fill_articles():
    if not Article.objects.exists():
        Article.objects.bulk_create(Article(title=f"article number {number}") for number in range(10))


def latency():
    fill_articles()
    fill(40_000 * rounds(9, short=5))
    for handler in ("process_page", "process"):
        TaskState.objects.filter(name="burn").delete()
        with gunicorn(handler, 1) as busy, gunicorn("", 1) as idle:
            wait_for(lambda: tables.progress("burn").get("done", 0) > 500, what="the batch")
            began, before = time.monotonic(), tables.progress("burn").get("done", 0)
            played = [ask_in_turn(busy, idle) for _ in range(rounds(9, short=5))]
            state, done = tables.state("burn"), tables.progress("burn")["done"]
            assert (state.lease_until or 0) > time.time() and not state.runs, "the batch must have run throughout"
            rate = (done - before) / (time.monotonic() - began)
        for label, pick, limit in (
            ("median", median, 1.1),
            ("95th percentile", lambda times: quantiles(times, n=20)[-1], None),
            ("99th percentile", lambda times: quantiles(times, n=100)[-1], 1.5),
        ):
            ours, twin = ([pick(each[side]) for each in played] for side in (0, 1))
            note = f"{median(twin) * 1000:.1f} ms idle"
            report(f"latency beside a {handler} batch, {label} / idle twin", ours, twin, at_most=limit, note=note)
        report("  its items a second / 500", [rate], [500], at_least=1, note=f"{rate:.0f}")


def ask_in_turn(*ports):
    times = [[] for _ in ports]
    for _ in range(300):
        for port, seen in zip(ports, times, strict=True):
            time.sleep(THINK)
            seen.append(timed(lambda port=port: get(port)))
    return times


def throughput(port):
    until = time.monotonic() + WINDOW

    def client(_):
        served = 0
        while time.monotonic() < until:
            served += get(port)
        return served

    with ThreadPoolExecutor(CLIENTS) as pool:
        return sum(pool.map(client, range(CLIENTS))) / WINDOW


def serving_time(port):
    """CPU seconds so far of the server's main threads, which are those that answer requests."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if f"{HOST}:{port}".encode() in (process / "cmdline").read_bytes().split(b"\0"):
                total += int((process / "schedstat").read_text().split()[0])
    return total / 1e9


def saturated(port):
    before = serving_time(port)
    return throughput(port), serving_time(port) - before


def by_round(windows):
    """The mean of each figure in each round."""
    starts = range(0, len(windows), WINDOWS_PER_ROUND)
    return [[mean(figures[at : at + WINDOWS_PER_ROUND]) for at in starts] for figures in zip(*windows, strict=True)]


def saturation():
    fill_articles()
    saturate("saturated site, ten light tasks / the site without us", 600)
    saturate("  with a connection for each request, as by default", 0)


def saturate(label, max_age):
    def runs():
        return sum(TaskState.objects.filter(name__startswith="light").values_list("runs", flat=True))

    before, turns = runs(), WINDOWS_PER_ROUND * rounds(5, short=1)
    with (
        gunicorn("ten light tasks", 4, CONN_MAX_AGE=max_age) as ours,
        gunicorn("without us", 4, CONN_MAX_AGE=max_age) as theirs,
    ):
        seen = alternate({"ours": lambda: saturated(ours), "theirs": lambda: saturated(theirs)}, turns)
    (our_rates, our_times), (their_rates, their_times) = map(by_round, seen.values())
    note = f"{median(their_rates):.0f} requests/s, {(runs() - before) / (turns + 1) / WINDOW:.1f} runs/s"
    report(label, our_rates, their_rates, at_least=0.97, note=note)
    # A virtual machine's speed drifts from round to round, but how its time is shared out does not.
    report("    CPU time left to the threads that serve requests", our_times, their_times)
