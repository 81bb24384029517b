"""The standard streams of one thread, while it runs a management command."""

import io
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_KEPT = 8000
_STREAMS = ("stdin", "stdout", "stderr")


class Console(io.TextIOBase):
    """A stream with no input, as under cron. It keeps only the end of the output, to bound memory."""

    text = ""
    was_read = False
    encoding = "utf-8"

    @property
    def last(self) -> str:
        return self.text.strip().rpartition("\n")[2].strip()

    def write(self, more: str) -> int:
        self.text = (self.text + more)[-_KEPT:]
        return len(more)

    def read(self, size: int | None = -1, /) -> Any:
        self.was_read = True
        return ""

    readline = read


class _ByThread:
    """Stands in for a standard stream. Other threads, which may be serving visitors, reach the real one."""

    def __init__(self, real: Any) -> None:
        self.real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(_targets.get(threading.get_ident(), self.real), name)

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()


_targets: dict[int, Console] = {}
_guard = threading.Lock()


@contextmanager
def capturing(target: Console) -> Iterator[None]:
    """Redirect this thread's standard streams, since many commands use print() or input() and not self.stdout."""
    with _guard:
        if not _targets:
            for stream in _STREAMS:
                setattr(sys, stream, _ByThread(getattr(sys, stream)))
        _targets[threading.get_ident()] = target
    try:
        yield
    finally:
        with _guard:
            del _targets[threading.get_ident()]
            for stream in _STREAMS:
                if not _targets and isinstance(current := getattr(sys, stream), _ByThread):
                    setattr(sys, stream, current.real)
