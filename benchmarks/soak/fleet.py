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
from benchmarks.soak.tables import SERVERS, Tables
from benchmarks.soak.webhook import Webhook
from tests.support.servers import HOST, Redis

ROOT = Path(__file__).resolve().parents[2]
# `steady` is never killed or deployed, so that a leak has the whole soak in which to show.
HOSTS = ("steady", "web", "cluster", "command")
WEB_HOSTS = HOSTS[:2]
_DJANGO = (sys.executable, "-m", "django")
_PREPARE = """
from django.apps import apps
from django.core.management import call_command
call_command("migrate", run_syncdb=True, verbosity=0)
call_command("maintenance", "pause", *{backfills})
if apps.is_installed("django_q"):
    from django_q.tasks import async_task
    async_task("maintenance.triggers.cluster.sweep", "soak")  # django-q2's own first tick takes 30 s
"""


class Fleet:
    def __init__(self, exits, folder, stack, *, storms, sabotage):
        self.folder, self.stack, self._storms = folder, stack, storms
        self.database = self.redis = None
        self.servers = {}
        if not stack.lone:
            self.database = exits.enter_context(SERVERS[stack.database](durable=True))
            self.redis = exits.enter_context(Redis())
            self.servers = {"database": self.database, "redis": self.redis}
        self.tables = Tables(stack.database, self.database, folder)
        self.webhook = exits.enter_context(Webhook())
        self.proxies = {
            (host, name): exits.enter_context(Proxy(server.port))
            for host in HOSTS
            for name, server in self.servers.items()
        }
        # Held here, as a load balancer would, so that a deploy refuses no connection.
        self.listeners = {host: exits.enter_context(socket.create_server((HOST, 0))) for host in WEB_HOSTS}
        self.release = 1
        self.leaders = {}
        self.changing = threading.Lock()  # held by whoever replaces a leader
        self._environment = {
            "DJANGO_SETTINGS_MODULE": "benchmarks.soak.site.settings",
            "SOAK_FOLDER": str(folder),
            "SOAK_STACK": stack.name,
            "SOAK_STORMS": str(storms),
            "SOAK_SABOTAGE": sabotage,
            "SOAK_WEBHOOK": self.webhook.url,
            "TMPDIR": str(folder),
            "no_proxy": HOST,
        }
        if stack.lone:
            # SQLite caches pages in the worker, and glibc keeps what each thread frees. That would look like a leak.
            self._environment["MALLOC_ARENA_MAX"] = "1"
        (folder / "processes").touch()
        self._started = []
        self._guard = threading.Lock()
        self._closed = False
        exits.callback(self._close)

    def prepare(self):
        if self.database:
            self.database.create_database("soak")
        backfills = [terms.backfill(storm) for storm in range(self._storms)]
        if self.manage("shell", "-v0", "-c", _PREPARE.format(backfills=backfills)).wait(120):
            raise RuntimeError((self.folder / "log").read_text())
        self.tables.fill(self.stack, self._storms, WEB_HOSTS)
        for host in WEB_HOSTS if self.stack.lone else (*WEB_HOSTS, "cluster"):
            self.start(host)

    def start(self, host):
        if host == "cluster":
            self.leaders[host] = self._spawn(host, *_DJANGO, "qcluster")
        else:
            listener = self.listeners[host].fileno()
            self.leaders[host] = self._spawn(host, *self.stack.serve(listener), keep=[listener])

    def supervise(self, stopping):
        """As systemd would. django-q2 gives up if it starts while the database is away."""
        while not stopping.wait(0.3):
            if self.leaders["steady"].poll() is not None:  # No fault kills it, so it could not load the site.
                raise RuntimeError(f"The web server has exited. See {self.folder / 'log'}.")
            for leader in list(self._started):
                if leader.poll() is not None:
                    self.kill(leader)  # what it left behind
            with self.changing:
                if "cluster" in self.leaders and self.leaders["cluster"].poll() is not None:
                    self.start("cluster")

    def manage(self, *arguments, **environment):
        return self._spawn("command", *_DJANGO, *arguments, **environment)

    def workers(self, host):
        return self.workers_of(self.leaders[host].pid)

    def workers_of(self, leader):
        group = (pid for pid in _processes() if _group(pid) == leader and pid != leader)
        # uvicorn has a helper process beside its workers, and a worker that has died has no command line.
        return [pid for pid in group if (line := _read(pid, "cmdline")) and b"resource_tracker" not in line]

    def leader_of(self, pid):
        """The process that we started and `pid` descends from, or None if `pid` is gone."""
        group = _group(pid)
        return next((each for each in list(self._started) if each.pid == group), None)

    def signal(self, pid, which):
        if self.leader_of(pid) or self._descends(pid):  # a process id from the journal may be someone else's by now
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

    def _descends(self, pid):
        """An isolated run leaves its parent's group, but inherits the name of this soak's own folder."""
        return f"SOAK_FOLDER={self.folder}".encode() in _read(pid, "environ").split(b"\0")

    def _spawn(self, host, *command, keep=(), **environment):
        environment |= {"SOAK_HOST": host, "SOAK_RELEASE": f"r{self.release}"}
        environment |= {f"SOAK_{name.upper()}": str(self.proxies[host, name].port) for name in self.servers}
        with self._guard, (self.folder / "log").open("ab") as log:
            if self._closed:
                raise RuntimeError("The soak is over.")
            process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | self._environment | environment,
                stdout=log,
                stderr=log,
                pass_fds=keep,
                process_group=0,  # not a session, to which Linux would give as much CPU as to a whole server
            )
            self._started.append(process)
        return process

    def _close(self):
        with self._guard:
            self._closed = True
        for leader in list(self._started):
            self.kill(leader)
        for line in (self.folder / "processes").read_text().split():  # isolated runs outlive their parents
            self.signal(int(line), signal.SIGKILL)


def _processes():
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def _group(pid):
    with suppress(ProcessLookupError):
        return os.getpgid(pid)


def _read(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes()
    except OSError:
        return b""
