"""The options that ready-made tasks start from."""

from typing import Any, cast

from maintenance.declare.batch import Purge
from maintenance.declare.decorator import register
from maintenance.rules.options import TaskOptions


class PurgeOptions(TaskOptions, total=False):
    """What a ready-made purge takes: the options of any task, and these attributes of a Purge."""

    confirm_over: float | str | None
    call_delete: bool | None
    delete_files: bool


_ATTRIBUTES = PurgeOptions.__optional_keys__ - TaskOptions.__optional_keys__


def declare_purge(body: type[Purge], name: str, options: PurgeOptions) -> None:
    for key, value in options.items():
        if key in _ATTRIBUTES:
            setattr(body, key, value)
    declare(body, name, task_options(options))


def task_options(options: PurgeOptions) -> TaskOptions:
    return cast(TaskOptions, {key: value for key, value in options.items() if key not in _ATTRIBUTES})


def declare(body: Any, name: str, options: TaskOptions, every: float = 3600) -> None:
    """Declare a ready-made task. It runs every `every` seconds, unless the site gives it a trigger of its own."""
    has_trigger = options.keys() & {"probability", "at_least_every", "cron"}
    register(body, {"name": name, **options}, default_interval=None if has_trigger else every)
