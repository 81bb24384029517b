"""The options that ready-made tasks start from."""

from typing import Any

from maintenance.declare.decorator import task
from maintenance.rules.options import TaskOptions


def declare(body: Any, name: str, options: TaskOptions, every: float = 3600) -> None:
    """A ready-made task runs every so often, unless the site gives it a trigger of its own."""
    has_trigger = options.keys() & {"probability", "at_least_every", "cron"}
    given: Any = {"name": name, **({} if has_trigger else {"at_least_every": every}), **options}
    task(body, **given)
