import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import django
import pytest

from tests.support.mail import Mailbox
from tests.support.servers import HOST


class Receiver(ThreadingHTTPServer):
    """A real HTTP server. `replies` holds the next answers: a status, or "slow"."""

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}/services/T0/s3cretkey"
        self.replies, self.posts, self.gets, self.calls = [], [], [], 0

    @property
    def texts(self):
        return [alert["text"] for post in self.posts for alert in post["alerts"]]


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.calls += 1
        reply = self.server.replies.pop(0) if self.server.replies else 200
        if reply == "slow":
            time.sleep(1)
            return
        if reply == 200:
            self.server.posts.append(json.loads(body)) if body else self.server.gets.append(
                self.headers["Authorization"]
            )
        self.send_response(reply)
        self.send_header("Retry-After", "600" if reply == 429 else "")
        self.send_header("Location", self.server.url)
        self.end_headers()

    do_GET = do_POST = answer  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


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
