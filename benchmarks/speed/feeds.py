"""A feed whose pages are ten times the usual size, in a process with a cap on its memory."""

import json
import re
import resource
import subprocess
import sys
from functools import partial
from pathlib import Path

import django

from benchmarks.speed.compare import alternate, report, rounds, timed

USUAL_PAGE, ITEMS = 500, 50_000
CAP = 64 * 2**20  # bytes of data beyond those of a process that has made a run


def measure():
    def play(page):
        return json.loads(subprocess.check_output([sys.executable, "-m", __name__, str(page)]))

    seen = alternate({"usual": partial(play, USUAL_PAGE), "large": partial(play, 10 * USUAL_PAGE)}, rounds(7, short=3))
    for label, key, unit in (
        ("a feed in pages of 5,000 / of 500: time", "seconds", "s"),
        (f"  peak memory, capped at {CAP // 2**20} MiB more than at rest", "peak", "MiB"),
    ):
        large, usual = ([each[key] for each in seen[side]] for side in ("large", "usual"))
        report(label, large, usual, note=f"at most {max(large):.1f} {unit}")


def memory(kind):
    return int(re.search(rf"{kind}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def main(page):
    django.setup()
    from maintenance import Feed, run_now, task
    from maintenance.models import TaskState

    TaskState.objects.filter(name="feed").delete()
    available = 1

    @task(name="feed")
    class Changes(Feed):
        def fetch(self, after):
            numbers = range((after or 0) + 1, available + 1)[:page]
            return [{"id": number, "text": f"{number:>200}"} for number in numbers]

        def key(self, change):
            return change["id"]

        def process_page(self, changes):
            sum(len(change["text"]) for change in changes)

    def run(count):
        while (result := run_now("feed")).reason == "budget":  # a feed's run ends after 30 s
            count -= result.processed
        assert result.status != "failed" and result.processed == count, result

    run(1)
    available += ITEMS
    resource.setrlimit(resource.RLIMIT_DATA, (memory("VmData") + CAP,) * 2)
    print(json.dumps({"seconds": timed(partial(run, ITEMS)), "peak": memory("VmHWM") / 2**20}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
