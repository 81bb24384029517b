"""What visitors feel beside an isolated function that burns CPU without a pause."""

import json
import os
import signal
import time
from pathlib import Path
from statistics import median, quantiles

from benchmarks.speed.compare import report, rounds
from benchmarks.speed.visitors import ask_in_turn, fill_articles, get, gunicorn
from maintenance.models import TaskState
from tests.support.servers import wait_for


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def latency():
    fill_articles()
    with gunicorn("isolated", 1) as busy, gunicorn("", 1) as idle:
        pid = wait_for(lambda: get(busy) and owner(), 120, "the isolated run")
        try:
            # The twin shares the host, so it is idle only while the run is stopped.
            played, burnt, took = [], 0.0, 0.0
            for _ in range(rounds(7, short=4)):
                began, before = time.monotonic(), cpu_seconds(pid)
                (ours,) = ask_in_turn(busy)
                burnt, took = burnt + cpu_seconds(pid) - before, took + time.monotonic() - began
                os.kill(pid, signal.SIGSTOP)
                (twin,) = ask_in_turn(idle)
                os.kill(pid, signal.SIGCONT)
                played.append((ours, twin))
            assert owner() == pid, "the function must have run throughout"
        finally:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: owner() != pid, what="the end of the run")
    for label, pick, limit in (
        ("median", median, 1.1),
        ("95th percentile", lambda times: quantiles(times, n=20)[-1], 1.3),
    ):
        ours, twin = ([pick(each[side]) for each in played] for side in (0, 1))
        note = f"{median(twin) * 1000:.1f} ms idle"
        report(f"latency beside an isolated function, {label} / idle twin", ours, twin, at_most=limit, note=note)
    report("  its CPU time / the time that passed", [burnt], [took])


def owner():
    """The process that holds the task."""
    row = TaskState.objects.filter(name="isolated", lease_until__isnull=False).first()
    return row and json.loads(row.owner)["pid"]
