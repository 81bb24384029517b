import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from itertools import cycle
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError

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
        call_command("migrate", verbosity=0)
        new = not Topic.objects.exists()
        call_command("seed")
        if new:
            subprocess.run([sys.executable, "-m", "django", "run_retired_task"], cwd=settings.BASE_DIR, check=True)
        password = secrets.token_urlsafe(9)
        admin, _ = User.objects.update_or_create(username="admin", defaults={"is_staff": True, "is_superuser": True})
        admin.set_password(password)
        admin.save()
        port = _free_port(options["port"])
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        with suppress(KeyboardInterrupt), ExitStack() as stack:
            children = [_start(stack, "runserver", "--noreload", f"{HOST}:{port}"), _start(stack, "qcluster")]
            self.stdout.write(f"Forum:  http://{HOST}:{port}/\nAdmin:  http://{HOST}:{port}/admin/maintenance/")
            self.stdout.write(f"Login:  admin / {password}")
            self.stdout.write(
                "Visitors trickle in for five minutes. One imported message and the pager channel are bad on purpose. "
                "Two purges wait for your approval. Ctrl-C stops it all."
            )
            self.stdout.flush()
            paths = cycle(["/", *(f"/topics/{pk}/" for pk in Topic.objects.values_list("pk", flat=True))])
            visits = 0
            while all(child.poll() is None for child in children):
                time.sleep(1 / VISITS_A_SECOND)
                if (visits := visits + 1) <= VISITS:
                    _visit(port, next(paths))
                if visits == 30 * VISITS_A_SECOND:
                    call_command("maintenance", "status")
                    self.stdout.flush()
            raise CommandError("The server or the cluster has stopped. Its own message is above.")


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
        env={**os.environ, "DEMO_PAGER": "1"},
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    )

    def stop() -> None:
        child.terminate()
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)

    stack.callback(stop)
    return child


def _visit(port: int, path: str) -> None:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:  # it may not be up yet
        connection.request("GET", path)
        connection.getresponse().read()
