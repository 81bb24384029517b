"""One pass on 4 and on 16 workers of a real qcluster, beside one runner."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import ClassVar

from django.conf import settings

from benchmarks.speed.compare import report
from benchmarks.speed.models import Row, UuidRow
from maintenance.models import Cluster, Run
from tests.support.servers import HOST, wait_for

WAIT = 0.05
SECONDS = 8  # that each pass would take if it scaled perfectly
TABLES = {
    "integer keys with huge gaps": ("rows", lambda index, count: Row(pk=(index // 50 << 40) + index + 1)),
    "UUIDs": ("uuids", lambda index, count: UuidRow()),
    "a tenth 20 times slower": ("rows", lambda index, count: Row(label="slow" * (index * 10 // count == 7))),
}


class Api(BaseHTTPRequestHandler):
    times: ClassVar[list[float]] = []

    def do_GET(self):
        self.times.append(time.perf_counter())
        time.sleep(WAIT * (20 if self.path == "/slow" else 1))
        self.times.append(time.perf_counter())
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 64


@contextmanager
def cluster():
    """Gives a function that queues a task."""
    with Server((HOST, 0), Api) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        queue = {"name": "bench", "workers": 17, "timeout": 600, "retry": 660, "django_redis": "default"}
        site = {"SCENE": "workers", "API": server.server_address, "Q_CLUSTER": queue, "CACHES": settings.CACHES}
        env = {**os.environ, "BENCH_SITE": json.dumps(json.loads(os.environ["BENCH_SITE"]) | site)}
        django, quiet = [sys.executable, "-m", "django"], {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

        def manage(*arguments):
            subprocess.run([*django, *arguments], env=env, check=True, **quiet)

        manage("migrate")
        sweep = "from django_q.tasks import async_task; async_task('maintenance.triggers.cluster.sweep', 'bench')"
        manage("shell", "-c", sweep)
        workers = subprocess.Popen([*django, "qcluster"], env=env, start_new_session=True, **quiet)
        try:
            wait_for(
                lambda: Cluster.objects.filter(name="bench", swept_at__isnull=False).exists(), 120, "the first sweep"
            )
            yield lambda name: manage("maintenance", "run", name, "--queue")
        finally:
            os.killpg(workers.pid, signal.SIGKILL)
            workers.wait()
            server.shutdown()


def speed(queue, name, rows):
    """Items a second, from the first item to the last. With no server to tell, from the first run to the last."""
    model, runs = type(rows[0]), Run.objects.filter(task=name)
    model.objects.all().delete()
    model.objects.bulk_create(rows)
    runs.delete()
    Api.times.clear()
    queue(name)
    while not runs.filter(reason="drained").exists():
        assert not runs.filter(status="failed").exists(), list(runs.values_list("error"))
        time.sleep(0.5)
    assert not model.objects.exclude(value=1).exists(), "each row must be written once"
    times = Api.times or [at for run in runs for at in (run.started, run.started + run.duration)]
    return len(rows) / (max(times) - min(times))


def measure():
    with cluster() as queue:
        for label, (table, make) in TABLES.items():
            each = 50 if "slower" in label else round(SECONDS / WAIT)
            one, *many = (
                speed(queue, f"{table}{count}", [make(index, each * count) for index in range(each * count)])
                for count in (1, 4, 16)
            )
            for count, found in zip((4, 16), many, strict=True):
                note = f"{one:.1f} items/s alone"
                report(f"{count} workers / {count} x one, {label}", [found], [count * one], at_least=0.85, note=note)
        one, *many = (speed(queue, f"writes{count}", [Row() for _ in range(4000)]) for count in (1, 4, 16))
        for count, found in zip((4, 16), many, strict=True):
            report(f"{count} workers / one, items that only write", [found], [one], note=f"{one:.0f} items/s alone")
    Row.objects.all().delete()
