"""Lets a command finish quietly when the reader of its output has gone, as `head` does after its last line."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any


class _Stream:
    """Stands in for stdout or stderr, and discards what is written once the pipe is broken."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, words: str) -> int:
        self._try(lambda: self._stream.write(words))
        return len(words)

    def flush(self) -> None:
        self._try(lambda: self._stream.flush())

    def _try(self, action: Callable[[], object]) -> None:
        if self._stream is None:  # Python has no stream for a descriptor that was closed before it started.
            return
        try:
            action()
        except BrokenPipeError:
            # Python flushes the stream again at exit, so the descriptor itself must lead somewhere.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


@contextmanager
def ignoring_broken_pipes() -> Iterator[None]:
    """The work goes on and keeps its exit code. A task that prints does not fail either."""
    stdout: Any = _Stream(sys.stdout)
    stderr: Any = _Stream(sys.stderr)
    try:
        with redirect_stdout(stdout), redirect_stderr(stderr):
            yield
    finally:
        stdout.flush()
        stderr.flush()
