"""The options that ready-made tasks start from."""

from typing import Any, cast

from maintenance import conf
from maintenance.declare import validate
from maintenance.declare.batch import Purge
from maintenance.declare.decorator import register
from maintenance.rules.options import TaskOptions


class PurgeOptions(TaskOptions, total=False):
    """What a ready-made purge takes: the options of any task, and these attributes of a Purge."""

    confirm_over: float | str | None
    call_delete: bool | None
    delete_files: bool


_ATTRIBUTES = PurgeOptions.__optional_keys__ - TaskOptions.__optional_keys__


class _Description:
    """Stands in for a purge's docstring. It is worked out when it is read, because TASKS can change what is deleted."""

    def __init__(self, rule: str, names: list[str]) -> None:
        self._rule, self._names = rule, names

    def __get__(self, instance: object, body: type[Purge]) -> str:
        overrides: Any = next((conf.get().TASKS[name] for name in self._names if name in conf.get().TASKS), {})
        try:
            chosen = validate.purge_options(body, overrides)
        except (ValueError, AttributeError):  # A system check reports the entry, and it is not applied.
            chosen = validate.purge_options(body, {})
        sentences = [self._rule]
        if chosen["call_delete"] is not None:
            sentences.append(f"It {'calls' if chosen['call_delete'] else 'does not call'} each row's own delete().")
        if chosen["delete_files"]:
            sentences.append("The files of deleted rows and of their dependants are removed too.")
        return " ".join(sentences)


def declare_purge(body: type[Purge], name: str, rule: str, options: PurgeOptions, *own_keywords: str) -> None:
    former: Any = options.get("former_names") or ()
    names = [options.get("name") or name, *(former if isinstance(former, list | tuple) else [former])]
    body.__doc__ = cast(str, _Description(rule, names))
    for key, value in options.items():
        if key in _ATTRIBUTES:
            setattr(body, key, value)
    declare(body, name, task_options(options), other_keywords=(*_ATTRIBUTES, *own_keywords))


def task_options(options: PurgeOptions) -> TaskOptions:
    return cast(TaskOptions, {key: value for key, value in options.items() if key not in _ATTRIBUTES})


def declare(
    body: Any, name: str, options: TaskOptions, every: float = 3600, other_keywords: tuple[str, ...] = ()
) -> None:
    """Declare a ready-made task. It runs every `every` seconds, unless the site gives it a trigger of its own."""
    has_trigger = options.keys() & {"probability", "at_least_every", "cron"}
    interval = None if has_trigger else every
    register(body, {"name": name, **options}, default_interval=interval, other_keywords=other_keywords)
