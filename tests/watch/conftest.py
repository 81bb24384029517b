import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import django
import pytest

from tests.conftest import point
from tests.support import internals
from tests.support.copying import Copier
from tests.support.mail import Mailbox
from tests.support.servers import HOST, wait_for


class Receiver(ThreadingHTTPServer):
    """A real HTTP server. `replies` holds the next answers: a status, or "slow"."""

    def __init__(self, host=HOST):
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Handler)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_port}/services/T0/s3cretkey"
        self.replies, self.posts, self.gets, self.calls = [], [], [], 0
        self.retry_after = "600"
        self.judge, self.answer, self.location = lambda body: 200, b"", self.url

    @property
    def texts(self):
        return [alert["text"] for post in self.posts for alert in post["alerts"]]


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls += 1
        reply = self.server.replies.pop(0) if self.server.replies else self.server.judge(body)
        if reply == "slow":
            time.sleep(1)
            return
        if reply == 200:
            self.server.posts.append(json.loads(body)) if body else self.server.gets.append(
                self.headers["Authorization"]
            )
        self.send_response(reply)
        self.send_header("Retry-After", self.server.retry_after if reply == 429 else "")
        self.send_header("Location", self.server.location)
        self.end_headers()
        self.wfile.write(self.server.answer)

    do_GET = do_POST = answer  # noqa: N815

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(host):
    try:
        server = Receiver(host)
    except OSError as error:
        pytest.skip(f"This machine has no {host}: {error}")
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def receiver(request):
    with serving(getattr(request, "param", HOST)) as server:
        yield server


@pytest.fixture
def second_receiver():
    with serving(HOST) as server:
        yield server


@pytest.fixture
def mailbox(settings):
    box = Mailbox()
    box.start()
    settings.ADMINS = ["ops@example.com"]
    backend = "django.core.mail.backends.smtp.EmailBackend"
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": backend, "OPTIONS": {"host": HOST, "port": box.port}}}
    else:
        settings.EMAIL_BACKEND, settings.EMAIL_HOST, settings.EMAIL_PORT = backend, HOST, box.port
    yield box
    box.stop()


@pytest.fixture
def copier(database, databases, settings, tmp_path):
    with ExitStack() as stack:
        found = Copier(database, databases.servers.get(database), settings, tmp_path, stack)
        found.use()
        yield found
        internals.dismiss_background_threads()
        wait_for(lambda: not internals.background_threads())
        point("default", found.original)
