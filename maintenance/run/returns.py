"""What the value that a task's code returns says about its work."""

from types import AsyncGeneratorType, CoroutineType, GeneratorType

from maintenance.run.endings import RunFailed

_LAZY = (GeneratorType, AsyncGeneratorType, CoroutineType, map, filter)


def require_ran(returned: object) -> None:
    """Fail the run if the task's code returned a generator, a coroutine or the like, whose work was never done."""
    if isinstance(returned, _LAZY):
        if isinstance(returned, CoroutineType):
            returned.close()
        message = f"The task returned a {type(returned).__name__}, whose code never ran. Do the work before returning."
        raise RunFailed(message)


def count_in(returned: object) -> int | None:
    """How many things the function says that it did. Any other value is not an error: the work is done by now."""
    match returned:
        case int(count) | tuple((int(count), dict())) if 0 <= count < 2**53:  # QuerySet.delete() returns such a pair.
            return int(count)
    return None
