"""What can be wrong with a job's parameters."""

from collections.abc import Iterable


class InvalidParams(ValueError):
    """The values do not satisfy the task's form, or cannot be stored."""


class BadValue(Exception):
    """One value cannot be used. The message is a sentence that follows the parameter's name."""


def refusal(task: str, faults: Iterable[str]) -> InvalidParams:
    return InvalidParams(f"Wrong parameters for {task}. {' '.join(faults)}")
