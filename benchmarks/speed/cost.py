"""The CPU time that one run of an empty task takes in a web process, beside a hand-written job that keeps a lock."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from statistics import median

from benchmarks.speed.batches import sql
from benchmarks.speed.compare import alternate, report, rounds
from tests.support.processes import ROOT


def measure():
    compare("CPU for a run of an empty task / a hand-written locked job", 600)
    compare("  with a connection for each run, as by default", 0)


def compare(label, max_age):
    with contender("ours", max_age) as ours, contender("theirs", max_age) as theirs:
        seen = alternate({"ours": ours, "theirs": theirs}, rounds(15, short=7))
    note = f"{median(seen['ours']) * 1000:.1f} ms and {median(seen['theirs']) * 1000:.1f} ms"
    report(label, seen["ours"], seen["theirs"], note=note)


@contextmanager
def contender(side, max_age):
    """A process with a database and Redis keys of its own. Yields a function that plays a round."""
    site, name = json.loads(os.environ["BENCH_SITE"]), f"cost_{side}_{max_age}"
    sql(f"CREATE DATABASE {name}")
    site["DATABASES"]["default"] |= {"NAME": name, "CONN_MAX_AGE": max_age}
    site["CACHES"]["default"]["KEY_PREFIX"] = name
    env = {**os.environ, "BENCH_SITE": json.dumps(site)}
    command = [sys.executable, "-m", "benchmarks.speed.one_run", side]
    with subprocess.Popen(
        command, cwd=ROOT, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def play():
            print(file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield play
