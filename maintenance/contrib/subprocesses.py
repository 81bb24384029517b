"""A management command in a process of its own, as cron would start it."""

import codecs
import os
import selectors
import subprocess
from typing import IO

from maintenance.contrib.console import Console
from maintenance.isolation import child, host


def manage(words: list[str], printed: Console) -> int:
    """Run `manage.py <words>` with nothing to read and one pipe for its output. Returns its exit code."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(host.command_line(*words), **streams)  # type: ignore[call-overload]
    with process.stdout as output:
        try:
            _copy(process, output, printed)
        except KeyboardInterrupt:
            # The command has been sent SIGTERM. The supervisor kills it if it is slow to clean up.
            _copy(process, output, printed)
            raise
    return int(process.wait())


def _copy(process: "subprocess.Popen[bytes]", output: IO[bytes], printed: Console) -> None:
    """Copy output until the command exits. The pipe may stay open longer, if the command started a daemon."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with selectors.DefaultSelector() as selector:
        selector.register(output, selectors.EVENT_READ)
        ended = False
        while not ended:
            ended = process.poll() is not None
            if selector.select(0 if ended else 0.2):
                # One read empties the pipe.
                if not (chunk := os.read(output.fileno(), 1 << 20)):
                    break
                printed.write(decoder.decode(chunk))
                child.keep_output(printed.text)
    process.wait()
