"""The servers and the site's processes. Each host reaches the servers through proxies of its own."""

import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from benchmarks.soak import terms
from benchmarks.soak.proxy import Proxy
from benchmarks.soak.webhook import Webhook
from tests.support.servers import HOST, PostgreSQL, Redis

ROOT = Path(__file__).resolve().parents[2]
# `steady` is never killed or deployed, so that a leak has the whole soak in which to show.
HOSTS = ("steady", "web", "cluster", "command")
WEB_HOSTS = HOSTS[:2]
WORKERS = 2
_PREPARE = """
from django.core.management import call_command
from django_q.tasks import async_task
call_command("migrate", run_syncdb=True, verbosity=0)
async_task("maintenance.triggers.cluster.sweep", "soak")  # django-q2's own first tick takes 30 s
"""


class Fleet:
    def __init__(self, stack, folder, *, storms, sabotage):
        self.folder = folder
        self.postgresql = stack.enter_context(PostgreSQL(durable=True))
        self.redis = stack.enter_context(Redis())
        self.webhook = stack.enter_context(Webhook())
        self.proxies = {
            (host, name): stack.enter_context(Proxy(server.port))
            for host in HOSTS
            for name, server in (("postgresql", self.postgresql), ("redis", self.redis))
        }
        # Held here, as a load balancer would, so that a deploy refuses no connection.
        self.listeners = {host: stack.enter_context(socket.create_server((HOST, 0))) for host in WEB_HOSTS}
        self.release = 1
        self.leaders = {}
        self.changing = threading.Lock()  # held by whoever replaces a leader
        self._environment = {"SOAK_FOLDER": str(folder), "SOAK_STORMS": str(storms), "SOAK_SABOTAGE": sabotage}
        self._started = []
        self._guard = threading.Lock()
        self._closed = False
        stack.callback(self._close)

    def prepare(self):
        self.postgresql.create_database("soak")
        if self.manage("shell", "-v0", "-c", _PREPARE).wait(120):
            raise RuntimeError((self.folder / "log").read_text())
        with self.postgresql.connect("soak") as connection:
            for task in terms.BLOCKED:
                connection.execute("INSERT INTO soak_row (task, number) VALUES (%s, 0)", [task])
            for table in terms.TABLE_SIZES.items():
                connection.execute("INSERT INTO soak_row (task, number) SELECT %s, generate_series(1, %s::int)", table)
        for host in (*WEB_HOSTS, "cluster"):
            self.start(host)

    def start(self, host):
        if host == "cluster":
            self.leaders[host] = self._spawn(host, "django", "qcluster")
            return
        listener = self.listeners[host].fileno()
        options = ["--preload", "--no-control-socket", "--log-level=warning", f"--workers={WORKERS}"]
        site = "django.core.wsgi:get_wsgi_application()"
        self.leaders[host] = self._spawn(host, "gunicorn", *options, f"--bind=fd://{listener}", site, keep=[listener])

    def supervise(self, stopping):
        """As systemd would. django-q2 gives up if it starts while the database is away."""
        while not stopping.wait(0.3):
            for leader in list(self._started):
                if leader.poll() is not None:
                    self.kill(leader)  # what it left behind
            with self.changing:
                if self.leaders["cluster"].poll() is not None:
                    self.start("cluster")

    def manage(self, *arguments, **environment):
        return self._spawn("command", "django", *arguments, **environment)

    def workers(self, host):
        leader = self.leaders[host].pid
        return [pid for pid in members(leader) if pid != leader]

    def leader_of(self, pid):
        """The process that we started and `pid` descends from, or None if `pid` is gone."""
        with suppress(ProcessLookupError):
            group = os.getpgid(pid)
            return next((each for each in list(self._started) if each.pid == group), None)

    def signal(self, pid, which):
        if self.leader_of(pid):  # a process id from the journal may be someone else's by now
            with suppress(ProcessLookupError):
                os.kill(pid, which)

    def kill(self, leader):
        """With all its children."""
        with self._guard:
            if leader in self._started:
                with suppress(ProcessLookupError):
                    os.killpg(leader.pid, signal.SIGKILL)
                leader.wait()
                self._started.remove(leader)

    def _spawn(self, host, *arguments, keep=(), **environment):
        environment |= {
            "DJANGO_SETTINGS_MODULE": "benchmarks.soak.site.settings",
            "SOAK_HOST": host,
            "SOAK_RELEASE": f"r{self.release}",
            "SOAK_POSTGRESQL": str(self.proxies[host, "postgresql"].port),
            "SOAK_WEBHOOK": self.webhook.url,
            "no_proxy": HOST,
            "SOAK_REDIS": str(self.proxies[host, "redis"].port),
        }
        with self._guard, (self.folder / "log").open("ab") as log:
            if self._closed:
                raise RuntimeError("The soak is over.")
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=ROOT,
                env=os.environ | self._environment | environment,
                stdout=log,
                stderr=log,
                pass_fds=keep,
                start_new_session=True,
            )
            self._started.append(process)
        return process

    def _close(self):
        with self._guard:
            self._closed = True
        for leader in list(self._started):
            self.kill(leader)


def members(group):
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(ProcessLookupError):
            if os.getpgid(pid) == group:
                found.append(pid)
    return found
