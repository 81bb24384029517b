"""The options that ready-made tasks start from."""

from typing import Any

from maintenance.declare.decorator import register
from maintenance.rules.options import TaskOptions


def declare(body: Any, name: str, options: TaskOptions, every: float = 3600) -> None:
    """Declare a ready-made task. It runs every `every` seconds, unless the site gives it a trigger of its own."""
    has_trigger = options.keys() & {"probability", "at_least_every", "cron"}
    register(body, {"name": name, **options}, default_interval=None if has_trigger else every)
