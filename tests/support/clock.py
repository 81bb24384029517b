"""The package's clock, moved for the rest of a test."""

import time
from contextlib import ExitStack

from maintenance.testing import travel

_travels = ExitStack()
_steps = []


def later(seconds):
    _travels.enter_context(travel(seconds))
    _steps.append(seconds)


def now():
    return time.time() + sum(_steps)


def reset():
    _travels.close()
    _steps.clear()
