"""A TCP proxy between one host and one server, which can be slow, silent or broken."""

import selectors
import socket
import threading
import time
from contextlib import contextmanager, suppress

from tests.support.servers import HOST

DELAY = 0.08  # for each packet, each way
_LOOK_EVERY = 0.1


class Proxy:
    def __init__(self, target):
        self._target = target
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._troubles = []  # a list, since faults overlap
        self.open = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._troubles.append("cut")
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @contextmanager
    def trouble(self, kind):
        """`delay` slows packets, `stall` holds them, and `cut` closes connections.

        Bytes close only the connections that send them, once the server has acted: the answer is lost.
        """
        self._troubles.append(kind)
        try:
            yield
        finally:
            self._troubles.remove(kind)

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        self.open.add(client)
        with suppress(OSError), client, socket.create_connection((HOST, self._target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._relay(client, server)
        self.open.discard(client)

    def _relay(self, client, server):
        doomed, selector = False, selectors.PollSelector()  # select() fails once a leak has used 1,024 descriptors
        for end in (client, server):
            selector.register(end, selectors.EVENT_READ)
        while True:
            ready = [key.fileobj for key, _ in selector.select(_LOOK_EVERY)]
            while "stall" in self._troubles and "cut" not in self._troubles:
                time.sleep(_LOOK_EVERY)
            if "cut" in self._troubles:
                return
            for source in ready:
                if not (data := source.recv(65536)) or (doomed and source is server):
                    return
                if "delay" in self._troubles:
                    time.sleep(DELAY)
                if source is client:
                    doomed = any(isinstance(kind, bytes) and kind in data for kind in list(self._troubles))
                (server if source is client else client).sendall(data)
