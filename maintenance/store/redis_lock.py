"""The Redis half of the lock. It turns contenders away without SQL. If Redis fails, the database claim still holds.

Each call to Redis is made on a helper thread, and the caller waits for it for at most TIMEOUT. A socket timeout would
be simpler, but it cannot do the job:

- The client belongs to the site's cache, which often has no timeout at all. A frozen Redis would then stop every task
  for ever. Setting a timeout on that client would change how the site's own cache behaves.
- A second client would have to copy the site's pool class, Sentinel, sharding and TLS settings, and neither cache back
  end has a public way to do that.
- A socket timeout limits one read. It does not limit a DNS lookup, retries, or the wait for a pooled connection.

Threads are reused (see threads.py). After a failure, Redis is left alone for up to 30 seconds, so an outage strands
few threads. A lock that Redis grants after the caller has given up is released again.
"""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from django.core.cache import caches
from django.core.signals import setting_changed
from django.dispatch import receiver

from maintenance import compat, conf, process, text
from maintenance.process import log
from maintenance.store.threads import Threads

TIMEOUT = 1.0
_LONGEST_PAUSE = 30.0
_threads = Threads("maintenance-redis")


class _Server:
    """This process's access to Redis, with a short timeout and a pause after each failure."""

    def __init__(self) -> None:
        alias = conf.get().LOCK_CACHE
        # All threads share this cache object. With caches[alias], each run would open a new connection pool.
        self.cache: Any = caches.create_connection(alias) if alias and conf.is_redis(alias) else None
        self._guard = threading.Lock()
        self._pause = 0.0
        self._retry_at = 0.0

    def lock(self, name: str, lease: float) -> Any:
        # The version is pinned, or a deploy that raises the cache's version would split the lock.
        key = f"maintenance:lock:{name}"
        # `blocking` is left to acquire(), because the ShardClient of django-redis 6.0 does not take it here.
        options = {"timeout": max(lease, 0.01), "thread_local": False}
        if hasattr(self.cache, "lock"):
            return self.cache.lock(key, version=1, **options)
        key = self.cache.make_key(key, version=1)
        return compat.redis_client(self.cache, key).lock(key, **options)

    def call(
        self, action: Callable[[], object], *, even_in_outage: bool = False, undo: Callable[[], object] | None = None
    ) -> bool | None:
        """Call `action` on a helper thread. Returns whether its result was true, or None if Redis did not answer.

        `even_in_outage` ignores the pause after a failure. `undo` is called if the action succeeds too late.
        """
        if self.cache is None or (not even_in_outage and time.monotonic() < self._retry_at):
            return None
        from redis.exceptions import LockError  # Importing redis is slow, and many sites do not use it.

        # The thread stores its result here, and the caller stores a timeout. setdefault() is atomic, so one wins.
        answer: dict[str, Any] = {}
        answered = threading.Event()

        def work() -> None:
            result: object
            try:
                result = action()
            except Exception as error:  # A LockError is no outage. It says that the key is gone or not ours.
                result = False if isinstance(error, LockError) else error
            too_late = answer.setdefault("first", result) is not result
            answered.set()
            if too_late and undo and result and not isinstance(result, Exception):
                with suppress(Exception):
                    undo()

        try:
            _threads.start(work)
        except RuntimeError:  # No thread can start while the interpreter exits.
            work()
        # Wait in steps, so that time which this process spent frozen is not blamed on Redis.
        for _ in range(10):
            if answered.wait(TIMEOUT / 10):
                break
        value = answer.setdefault("first", TimeoutError(f"no answer in {TIMEOUT:g} s"))
        self._record_outcome(error := value if isinstance(value, Exception) else None)
        return None if error else bool(value)

    def _record_outcome(self, error: Exception | None) -> None:
        with self._guard:
            if error and not self._pause:
                log.warning(
                    "Redis is unreachable (%s). Tasks still run, using locks in the database.", text.describe(error)
                )
            elif self._pause and not error:
                log.warning("Redis is reachable again.")
            self._pause = min(max(1.0, self._pause * 2), _LONGEST_PAUSE) if error else 0.0
            self._retry_at = time.monotonic() + self._pause


_server = process.PerProcess(_Server)


class NoLock:
    """A lock that is always granted, so that only the database claim decides."""

    def __init__(self, name: str, lease: float) -> None: ...

    def acquire(self) -> bool:
        return True

    def renew(self) -> None: ...

    def release(self) -> None: ...


class RedisLock(NoLock):
    """One attempt to lock a task's key. If Redis cannot be reached, the run goes on to the claim."""

    def __init__(self, name: str, lease: float) -> None:
        self._name = name
        self._lease = lease
        self._token = f"{process.label()}:{uuid.uuid4().hex}"
        self._lock: Any = None

    def acquire(self) -> bool:
        """Returns False only when Redis says that someone else holds it."""
        server = _server.get()

        def take() -> Any:
            self._lock = server.lock(self._name, self._lease)
            return self._lock.acquire(blocking=False, token=self._token)

        return server.call(take, undo=lambda: self._lock.release()) is not False

    def renew(self) -> None:
        """Renew the key without waiting, or a frozen Redis would hold up the heartbeat until the claim lapsed.

        A key that has vanished is not a lost lock: only the fencing number decides that.
        """
        if (lock := self._lock) and lock.local.token:
            _threads.start(partial(_server.get().call, lock.reacquire))

    def release(self) -> None:
        # Try even in an outage, or a key that outlived a short one would block the task for a whole lease.
        if (lock := self._lock) and lock.local.token:
            _server.get().call(lock.release, even_in_outage=True)


def break_lock(name: str) -> None:
    """Delete a task's key, whoever holds it."""
    server = _server.get()

    def delete() -> None:
        lock = server.lock(name, 1)
        lock.redis.delete(lock.name)

    server.call(delete, even_in_outage=True)


def is_reachable() -> bool | None:
    """Whether a lock can be taken now, or None where no Redis is configured."""
    server = _server.get()
    # The test is a write, because a full or read-only Redis still answers PING.
    unused_name = f"?{uuid.uuid4().hex}"
    answer = server.call(lambda: server.lock(unused_name, 0.01).acquire(blocking=False), even_in_outage=True)
    return None if server.cache is None else answer is not None


@receiver(setting_changed)
def _forget(setting: str, **kwargs: object) -> None:
    if setting in ("CACHES", "MAINTENANCE"):
        _server.reset()
