"""Isolated runs under real servers and a real cluster."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import tables
from tests.support.isolated import alive, declare, exists, kill
from tests.support.servers import HOST, free_port, wait_for
from tests.support.shortcuts import command, endings

slow = pytest.mark.slow
HOSTS = ["gunicorn", "uvicorn", "uwsgi", "qcluster"]


def serve(site, host):
    if host == "qcluster":
        site.settings["Q_CLUSTER"] = {"name": "test", "orm": "default", "workers": 1, "timeout": 60, "retry": 600}
        tables.stamp_cluster("test")
        return site.start("django", "qcluster")
    if host != "uwsgi":
        return site.serve(host)
    site.port = free_port()
    (site.folder / "start_uwsgi.py").write_text("import os, sys\nos.execv(sys.argv[1], sys.argv[1:])")
    options = ["--master", "--enable-threads", "--need-app", "--disable-logging", "--home", sys.prefix]
    options += ["--http-socket", f"{HOST}:{site.port}", "--module", "django.core.wsgi:get_wsgi_application()"]
    server = site.start("start_uwsgi", str(Path(sys.prefix, "bin/uwsgi")), *options)

    def ready():
        assert server.poll() is None, site.log
        with suppress(OSError):
            return site.get("/static/ready")

    wait_for(ready, 60, "uWSGI")
    return server


def start(site, host, name, condition):
    if host == "qcluster":
        assert site.manage("maintenance", "run", name, "--queue").returncode == 0
        wait_for(condition, 60)
    else:
        site.get(f"/nudge/{name}/")
        site.visit_until(condition, 60)


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@pytest.mark.parametrize("host", [HOSTS[0], *(pytest.param(host, marks=slow) for host in HOSTS[1:])])
def test_a_run_outlives_the_worker_that_started_it(site, host):
    declare(site, "task(name='job', isolate=True, lease=2)(lambda: (began(), until('go')))")
    serve(site, host)
    start(site, host, "job", lambda: site.journal.read("began"))
    worker = parent_of(site.journal.values("began")[0]["supervisor"])
    kill(worker, signal.SIGKILL if host == "qcluster" else signal.SIGTERM)
    wait_for(lambda: not alive(worker))
    site.journal.write("go")
    wait_for(lambda: endings("job"))
    assert endings("job") == ["succeeded/finished"]
    assert site.journal.values("began")[0]["python"].startswith(f"{sys.prefix}/bin/python")


@slow
@pytest.mark.parametrize("host", HOSTS)
def test_hangs_and_crashes_are_recorded_and_leave_nothing_behind(site, host, redis):
    declare(
        site,
        """
        import resource

        @task(name="hangs", isolate=True, timeout=2)
        def hangs():
            began()
            journal.write("worker", int(open(f"/proc/{os.getppid()}/stat").read().split()[3]))
            journal.write("helper", subprocess.Popen(["sleep", "100"]).pid)
            hold_the_gil(100)

        @task(name="crashes", isolate=True)
        def crashes():
            began()
            until('paused crashes')
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            ctypes.string_at(0)

        @task(name="swells", isolate=True)
        def swells():
            began()
            resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
            bytes(2**32)
        """,
    )
    serve(site, host)

    def pipes_and_slots():
        wait_for(lambda: not any(exists(each["supervisor"]) for each in site.journal.values("began")), what="no zombie")
        held = []
        for descriptor in Path(f"/proc/{site.journal.values('worker')[0]}/fd").iterdir():
            with suppress(OSError):
                held.append(os.readlink(descriptor))
        assert not [each for each in held if f"/maintenance-{os.getuid()}/" in each]
        return sorted(each for each in held if each.startswith("pipe:"))

    def fail(name):
        start(site, host, name, lambda: len(site.journal.read("began")) > len(failed))
        command("pause", name)  # or it would be tried again
        site.journal.write(f"paused {name}")
        failed.append(wait_for(lambda: endings(name)))

    failed = []
    fail("hangs")
    before = pipes_and_slots()
    fail("swells")
    fail("crashes")
    wait_for(lambda: pipes_and_slots() == before)
    assert not exists(site.journal.values("helper")[0])
    for name, reason in {"hangs": "timeout", "crashes": "abandoned", "swells": "exception"}.items():
        assert set(endings(name)) == {f"failed/{reason}"} and tables.state(name).lease_until is None
    assert not redis.connect().keys("*maintenance:lock:[hcs]*")


@slow
@pytest.mark.parametrize("mode", ["thread", "inline"])
def test_visitors_are_served_meanwhile_and_start_one_child_between_them(site, mode):
    site.settings["MAINTENANCE"] = {"MODE": mode}
    declare(
        site,
        """
        if "MAINTENANCE_ISOLATED" in os.environ:
            journal.write("loading")
            until("load")
        task(name="job", isolate=True, probability=1, cooldown=600)(lambda: (began(), until("go")))
        """,
    )
    site.serve(workers=2)
    site.visit_until(lambda: site.journal.read("loading"))
    for _ in range(200):
        site.get()
    site.journal.write("load")
    site.visit_until(lambda: site.journal.read("began"))
    site.journal.write("go")
    site.visit_until(lambda: endings("job"))
    assert (len(site.journal.read("loading")), endings("job")) == (1, ["succeeded/finished"])
