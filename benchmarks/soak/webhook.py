"""The site's webhook: a chat service that limits a message's size, and can be down or refuse one alert for good."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.soak import terms
from tests.support.servers import HOST

_LONGEST_TEXT = 2000


class Webhook:
    def __init__(self):
        self.taken = {}  # when each planted alert first came
        self.refused = set()
        self._to_refuse = 0
        self._outages = []  # a list, since faults overlap
        self._guard = threading.Lock()
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                length = int(self.headers["Content-Length"])
                if len(body := self.rfile.read(length)) == length:  # or its sender was killed
                    self.send_response(answer(json.loads(body)))
                    self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._server.shutdown()
        self._server.server_close()

    @contextmanager
    def down(self):
        self._outages.append(None)
        try:
            yield
        finally:
            self._outages.pop()

    def refuse_next_notice(self):
        """From then on, every message that holds it gets 400."""
        with self._guard:
            self._to_refuse += 1

    def _answer(self, message):
        if self._outages:
            return 503
        keys = [key for alert in message["alerts"] if (key := terms.planted_alert(alert))]
        with self._guard:
            for key in keys:
                if self._to_refuse and key[1] == "notice" and key not in self.taken and key not in self.refused:
                    self._to_refuse -= 1
                    self.refused.add(key)
            if len(message["text"]) > _LONGEST_TEXT or self.refused.intersection(keys):
                return 400
            for key in keys:
                self.taken.setdefault(key, time.monotonic())
        return 200
