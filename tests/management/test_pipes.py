"""The reader of the command's output may leave early, as `head` does."""

import pytest

pytestmark = pytest.mark.usefixtures("database")

# The script gives itself a pipe that nobody reads, and then runs as manage.py does.
WITH_BROKEN_PIPE = """
import os, sys
from django.core.management import execute_from_command_line

reading, writing = os.pipe()
os.close(reading)
os.dup2(writing, 1)
sys.stdout.reconfigure(write_through={unbuffered}, line_buffering={unbuffered})
execute_from_command_line(["manage.py", "maintenance", *{arguments!r}.split()])
"""


@pytest.mark.parametrize(
    ("arguments", "unbuffered", "code"),
    [("status job", True, 0), ("status --json", False, 0), ("run job -v 2", True, 0), ("run bad --json", False, 1)],
)
def test_a_broken_pipe_is_silent_and_keeps_the_exit_code(site, arguments, unbuffered, code):
    site.tasks("task(name='job')(lambda: print('x' * 100_000))\ntask(name='bad')(lambda: 1 / 0)")
    ended = site.manage("shell", "-v", "0", "-c", WITH_BROKEN_PIPE.format(arguments=arguments, unbuffered=unbuffered))
    assert (ended.returncode, "BrokenPipe" in ended.stderr) == (code, False), ended.stderr
