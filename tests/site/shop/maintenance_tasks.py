"""In a process that a test started, loads the tasks which that test wrote."""

import os
from importlib import import_module

if os.environ.get("TEST_TASKS"):
    import_module(os.environ["TEST_TASKS"])
