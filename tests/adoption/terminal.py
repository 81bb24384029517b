"""Types the manual's commands into a terminal, and compares what they print with what the manual shows."""

import os
import pty
import re
import select
import subprocess
from contextlib import suppress

PASSWORD = "a password for the tutorial"
# What a reader types at each prompt. The manual declines every question of the package's.
_ANSWERS = {
    r"\[y/N\] ": "n",
    r"Username.*: ": "admin",
    r"Email address: ": "",
    r"Password( \(again\))?: ": PASSWORD,
}
# What differs from one run of a command to the next.
_VARYING = (
    r"\d{4}-\d\d-\d\d \d\d:\d\d",
    r"just now|[\d.]+ (m?s|min) ago",
    r"\b[\d.]+ ?m?s\b",
    r"\b[\w.-]+:\d+\b",
    r"\b[0-9a-f]{12}\b",
)


def typed(command, *, cwd, env):
    """Run a shell command on a terminal of its own. Return its exit code and the text that stays on the screen."""
    screen, device = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
    printed = b""
    with subprocess.Popen(command, shell=True, cwd=cwd, env=env, start_new_session=True, **streams) as process:
        os.close(device)
        try:
            with suppress(OSError):  # Linux reports the end of a terminal's output as an error.
                while select.select([screen], [], [], 120)[0] and (more := os.read(screen, 65536)):
                    printed += more
                    _answer(screen, printed.decode(errors="replace"))
            process.wait(10)
        finally:
            process.kill()
            os.close(screen)
    lines = _without_colour(printed.decode()).split("\r\n")
    # A progress bar returns to the start of its line, and what follows overwrites the bar.
    return process.returncode, "\n".join(line.rpartition("\r")[2] for line in lines)


def matches(shown, printed):
    """The manual may wrap a long line, and may put a line of "..." in place of lines that it leaves out."""
    parts = re.split(r"^ *\.\.\.$", shown, flags=re.M)
    return bool(re.fullmatch(".*".join(re.escape(_steady(part)) for part in parts), _steady(printed)))


def _answer(screen, printed):
    for prompt, answer in _ANSWERS.items():
        if re.search(rf"{prompt}\Z", _without_colour(printed)):
            os.write(screen, f"{answer}\n".encode())


def _without_colour(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text)


def _steady(text):
    return re.sub("|".join(_VARYING), "?", " ".join(text.split()))
