"""The scan's time and memory at ten times the rows."""

import re
import subprocess
import sys
import tracemalloc
from functools import partial
from statistics import median

from benchmarks.speed.batches import fill, run
from benchmarks.speed.compare import alternate, report, rounds, timed


def growth():
    def seconds(count):
        fill(count)
        return timed(partial(run, "scan", count))

    def peak(count):
        fill(count)
        tracemalloc.start()
        run("scan", count)
        highest = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return highest

    def resident(count):
        """The peak of a new process, in KiB."""
        fill(count)
        script = (
            f"import django; django.setup(); from {__name__} import run; run('scan', {count}); "
            "print(open('/proc/self/status').read())"
        )
        return int(re.search(r"VmHWM:\s*(\d+)", subprocess.check_output([sys.executable, "-c", script], text=True))[1])

    def at_both_sizes(measure, turns, **how):
        seen = alternate({"large": partial(measure, 1_000_000), "small": partial(measure, 100_000)}, turns, **how)
        return seen["large"], seen["small"]

    seconds(1000)
    report("a million rows / 100,000: time", *at_both_sizes(seconds, rounds(5, short=2), warm_up=False), at_most=11)
    for label, measure, unit in (
        ("a million rows / 100,000: peak memory", resident, "MiB"),
        ("  the run's own Python objects", peak, "KiB"),
    ):
        large, small = at_both_sizes(measure, rounds(3, short=1), warm_up=False)
        report(label, large, small, at_most=1.1, note=f"{median(large) / 1024:.0f} {unit}")
