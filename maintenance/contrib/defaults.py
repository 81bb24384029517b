"""The options that ready-made tasks start from."""

from typing import Any

from maintenance.rules.options import TaskOptions


def with_defaults(options: TaskOptions, name: str, every: float) -> Any:
    """A ready-made task runs every so often, unless the site gives it a trigger of its own."""
    has_trigger = options.keys() & {"probability", "at_least_every", "cron"}
    return {"name": name, **({} if has_trigger else {"at_least_every": every}), **options}
