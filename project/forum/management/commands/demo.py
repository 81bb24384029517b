import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

from maintenance.store import clusters
from project.forum.models import Topic

HOST = "127.0.0.1"
VISITS = 3000
VISITS_A_SECOND = 10


class Command(BaseCommand):
    help = "Migrates, seeds, serves the forum beside a qcluster, and sends it a trickle of visitors."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument(
            "--port", type=int, default=int(os.environ.get("PORT", 8000)), help="If taken, a free one is used."
        )

    def handle(self, *args: Any, **options: Any) -> None:
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            password, port = _prepare(), _free_port(options["port"])
            # The workers start first and stop last, so that no page is served while they are missing.
            began, children = time.time(), [_start(stack, "qcluster")]
            _wait(children, lambda: (clusters.read([settings.Q_CLUSTER["name"]])[0].swept_at or 0.0) >= began)
            children.append(_start(stack, "runserver", "--noreload", f"{HOST}:{port}"))
            _wait(children, lambda: _visit(port, "/"))
            self._greet(f"http://{HOST}:{port}/", password)
            paths = cycle(["/", *(f"/topics/{pk}/" for pk in Topic.objects.values_list("pk", flat=True))])
            for visits in range(1, VISITS + 1):
                _pause(children)
                _visit(port, next(paths))
                if visits == 30 * VISITS_A_SECOND:
                    call_command("maintenance", "status")
                    self.stdout.flush()
            _wait(children, lambda: False)

    def _greet(self, address: str, password: str) -> None:
        self.stdout.write(f"Forum:  {address}\nAdmin:  {address}admin/maintenance/\nLogin:  admin / {password}")
        self.stdout.write(f"Shell:  {_shell_setup()}")
        self.stdout.write(
            "Paste the Shell line into another terminal, and the commands that the admin suggests will work there.\n"
            "Visitors trickle in for five minutes. One imported message and the pager channel are bad on purpose. "
            "Two purges wait for your approval. Ctrl-C stops it all."
        )
        self.stdout.flush()


def _prepare() -> str:
    """Fill the database, and return the new password of its admin user."""
    call_command("migrate", verbosity=0)
    new = not Topic.objects.exists()
    call_command("seed")
    if new:
        subprocess.run([sys.executable, "-m", "django", "run_retired_task"], cwd=settings.BASE_DIR, check=True)
    password = secrets.token_urlsafe(9)
    admin, _ = User.objects.update_or_create(username="admin", defaults={"is_staff": True, "is_superuser": True})
    admin.set_password(password)
    admin.save()
    return password


def _shell_setup() -> str:
    """A line that gives another shell this Python and this demo's data. URLs may hold passwords, so are not shown."""
    steps = [f"cd {shlex.quote(str(settings.BASE_DIR))}"]
    steps.append(f'export PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"')
    if folder := os.environ.get("DEMO_DIR"):
        steps.append(f"export DEMO_DIR={shlex.quote(folder)}")
    urls = [name for name in ("DATABASE_URL", "REDIS_URL") if os.environ.get(name)]
    return " && ".join(steps) + (f"  # and set {' and '.join(urls)} as in this shell" if urls else "")


def _wait(children: list[subprocess.Popen[bytes]], until: Callable[[], bool]) -> None:
    while not until():
        _pause(children)


def _pause(children: list[subprocess.Popen[bytes]]) -> None:
    time.sleep(1 / VISITS_A_SECOND)
    if any(child.poll() is not None for child in children):
        raise CommandError("The server or the queue workers have stopped. Their own message is above.")


def _free_port(wanted: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, wanted))
        except OSError:
            probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _start(stack: ExitStack, *command: str) -> subprocess.Popen[bytes]:
    # In a session of its own, so that Ctrl-C reaches it once, through us, and its workers can be found.
    child = subprocess.Popen(
        [sys.executable, "-m", "django", *command],
        cwd=settings.BASE_DIR,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )

    def stop() -> None:
        child.send_signal(signal.SIGINT)  # SIGTERM would kill runserver before its runs could be recorded.
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    stack.callback(stop)
    return child


def _visit(port: int, path: str) -> bool:
    """Return whether the server answered."""
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", path)
        connection.getresponse().read()
        return True
    return False
