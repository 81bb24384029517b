"""The Redis half of the lock. It turns contenders away without SQL; the claim covers its faults."""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.cache import caches
from django.core.signals import setting_changed
from django.dispatch import receiver
from redis.exceptions import LockError

from maintenance import compat, conf, process, text
from maintenance.process import log

TIMEOUT = 1.0
_LONGEST_PAUSE = 30.0


class _Unreachable(Exception):
    pass


class _Server:
    """This process's way to Redis, with a short timeout and a pause after each failure."""

    def __init__(self) -> None:
        alias = conf.get().LOCK_CACHE
        # One connection handler for all threads: Django would make a new one for each run's context.
        self.cache: Any = caches.create_connection(alias) if alias and conf.is_redis(alias) else None
        self._guard = threading.Lock()
        self._pause = 0.0
        self._retry_at = 0.0

    def lock(self, name: str, lease: float) -> Any:
        # The version is pinned, or a deploy that raises the cache's version would split the lock.
        key = f"maintenance:lock:{name}"
        options = {"timeout": max(lease, 0.01), "blocking": False, "thread_local": False}
        if hasattr(self.cache, "lock"):
            return self.cache.lock(key, version=1, **options)
        key = self.cache.make_key(key, version=1)
        return compat.redis_client(self.cache, key).lock(key, **options)

    def call(self, action: Callable[[], Any], *, insist: bool = False, undo: Callable[[], Any] | None = None) -> Any:
        """Run `action` on a thread of its own, since the cache's socket timeout is not ours to set."""
        if not insist and time.monotonic() < self._retry_at:
            raise _Unreachable
        answer: dict[str, Any] = {}

        def work() -> None:
            outcome: tuple[Any, Exception | None]
            try:
                outcome = (action(), None)
            except LockError:  # Redis answered: the key is gone, or is someone else's
                outcome = (False, None)
            except Exception as error:
                outcome = (None, error)
            if answer.setdefault("first", outcome) is not outcome and undo and outcome[0]:
                with suppress(Exception):
                    undo()

        thread = threading.Thread(target=work, name="maintenance-redis", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # no thread can start while the interpreter exits
            work()
        else:
            # In steps, so that time which this process spent frozen is not blamed on Redis.
            for _ in range(10):
                thread.join(TIMEOUT / 10)
        value, error = answer.setdefault("first", (None, TimeoutError(f"no answer in {TIMEOUT:g} s")))
        self._note(error)
        if error:
            raise _Unreachable from error
        return value

    def _note(self, error: Exception | None) -> None:
        with self._guard:
            if error and not self._pause:
                log.warning("Redis is unreachable (%s). Tasks go on under the database claim.", text.describe(error))
            elif self._pause and not error:
                log.warning("Redis is reachable again.")
            self._pause = min(max(1.0, self._pause * 2), _LONGEST_PAUSE) if error else 0.0
            self._retry_at = time.monotonic() + self._pause


_server = process.PerProcess(_Server)


class NoLock:
    """Lets everyone through to the claim."""

    def __init__(self, name: str, lease: float) -> None: ...

    def acquire(self) -> bool:
        return True

    def renew(self) -> None: ...

    def release(self) -> None: ...


class RedisLock(NoLock):
    """One attempt on a task's key. Without a reachable Redis it, too, lets everyone through."""

    def __init__(self, name: str, lease: float) -> None:
        self._name = name
        self._lease = lease
        self._token = f"{process.label()}:{uuid.uuid4().hex}"
        self._lock: Any = None

    def acquire(self) -> bool:
        """False only when Redis says that someone else holds it."""
        server = _server.get()
        if server.cache is None:
            return True

        def take() -> Any:
            self._lock = server.lock(self._name, self._lease)
            return self._lock.acquire(token=self._token)

        try:
            if server.call(take, undo=lambda: self._lock.release()):
                return True
        except _Unreachable:
            return True
        self._lock = None
        return False

    def renew(self) -> None:
        """Does not wait, or a frozen Redis would hold up the heartbeat until the claim lapsed.

        A key that has vanished is not a lost lock: only the fencing number decides that.
        """

        def extend() -> None:
            with suppress(_Unreachable):
                _server.get().call(lock.reacquire)

        if (lock := self._lock) and lock.local.token:
            threading.Thread(target=extend, name="maintenance-redis", daemon=True).start()

    def release(self) -> None:
        # Tried even during a pause, or a key that outlived a short outage would block a whole lease.
        if (lock := self._lock) and lock.local.token:
            with suppress(_Unreachable):
                _server.get().call(lock.release, insist=True)


def break_lock(name: str) -> None:
    """Delete a task's key, whoever holds it."""
    server = _server.get()

    def delete() -> None:
        lock = server.lock(name, 1)
        lock.redis.delete(lock.name)

    if server.cache is not None:
        with suppress(_Unreachable):
            server.call(delete, insist=True)


def is_reachable() -> bool | None:
    """Whether a lock can be taken now, or None where no Redis is configured."""
    server = _server.get()
    if server.cache is None:
        return None
    try:
        # A write, because a full or read-only Redis still answers PING.
        server.call(lambda: server.lock(f"?{uuid.uuid4().hex}", 0.01).acquire(), insist=True)
    except _Unreachable:
        return False
    return True


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting in ("CACHES", "MAINTENANCE"):
        _server.reset()
