"""The CPU time that one run of an empty task takes in a web process, beside release 0.1."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks.speed.batches import sql
from benchmarks.speed.compare import alternate, report, rounds
from tests.compatibility.versions import RELEASE, ROOT


def measure():
    with TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE, "maintenance"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", released], input=archive, check=True)
        compare("CPU for a run of an empty task / release 0.1", released, 600, at_most=0.5)
        compare("  with a connection for each run, as by default", released, 0)


def compare(label, released, max_age, at_most=None):
    with contender(ROOT, "ours", max_age) as ours, contender(released, "theirs", max_age) as theirs:
        seen = alternate({"ours": ours, "theirs": theirs}, rounds(15, short=7))
    note = f"{median(seen['ours']) * 1000:.1f} ms and {median(seen['theirs']) * 1000:.1f} ms"
    report(label, seen["ours"], seen["theirs"], at_most=at_most, note=note)


@contextmanager
def contender(code, name, max_age):
    """A process with that code, and a database and Redis keys of its own. Yields a function that plays a round."""
    site, name = json.loads(os.environ["BENCH_SITE"]), f"cost_{name}_{max_age}"
    sql(f"CREATE DATABASE {name}")
    site["DATABASES"]["default"] |= {"NAME": name, "CONN_MAX_AGE": max_age}
    site["CACHES"]["default"]["KEY_PREFIX"] = name
    env = {**os.environ, "BENCH_SITE": json.dumps(site), "PYTHONPATH": f"{code}{os.pathsep}{ROOT}"}
    command = [sys.executable, "-m", "benchmarks.speed.one_run"]
    with subprocess.Popen(
        command, cwd=code, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as child:

        def play():
            print(file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield play
