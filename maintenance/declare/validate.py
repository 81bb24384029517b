"""Checks a declaration. Every error names the cause and the fix."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

from maintenance.declare.batch import Batch, Feed, Purge, defines
from maintenance.rules import values
from maintenance.rules.options import LIMITS, PURGE_OPTIONS, Limits, Task
from maintenance.rules.signatures import accepts, takes_run_or_nothing

_LONGEST_SHARED_NAME = 140
# What other schedulers call our options.
_OTHER_NAMES = {
    **dict.fromkeys(("every", "interval", "period", "run_every", "frequency"), "at_least_every"),
    **dict.fromkeys(("at", "run_at", "crontab"), "cron"),
    "tz": "timezone",
    "chance": "probability",
    "queue": "cluster",
    "active": "enabled",
    **dict.fromkeys(("concurrency", "parallel", "processes", "threads"), "workers"),
}


def parsed(
    given: Mapping[str, Any], parsers: Mapping[str, values.Parser], others: Iterable[str] = ()
) -> dict[str, Any]:
    """`others` are the keywords that the caller has dealt with itself. An error offers them too."""
    result = {}
    for key, value in given.items():
        if key not in parsers:
            raise ValueError(f"{key!r} is not an option. {unknown_option(key, value, [*parsers, *others])}")
        try:
            result[key] = parsers[key](value)
        except ValueError as error:
            raise ValueError(f"{key}={value!r} {error}.") from None
    return result


def unknown_option(key: str, value: Any, known: Iterable[str]) -> str:
    """Say what to write in place of an option that does not exist."""
    if key in LIMITS:
        return "Set it as an attribute of a Batch class. For a ready-made purge, set it in MAINTENANCE['TASKS']."
    if key in PURGE_OPTIONS:
        return "Set it as an attribute of a Purge class."
    if key in ("disabled", "paused"):
        return "To switch a task off, write enabled=False."
    if key == "schedule":
        return 'Write cron="0 3 * * *" for a time of day, or at_least_every="5m" for an interval.'
    return f"Write {_OTHER_NAMES[key]}={value!r}." if key in _OTHER_NAMES else values.suggest(key, known)


def queue_task_advice(value: Any) -> str:
    """How to declare a task of django.tasks or Celery, if this is one."""
    # Look only at the class, because reading a Celery task's attributes would set up its app too early.
    packages = [kind.__module__ + "." for kind in type(value).__mro__]
    if any(package.startswith(("django.tasks.", "django_tasks.")) for package in packages):
        library, call, enqueue = "django.tasks", ".call()", ".enqueue()"
    elif any(package.startswith("celery.") for package in packages):
        library, call, enqueue = "Celery", "()", ".delay()"
    else:
        return ""
    name = getattr(value, "name", "job").rpartition(".")[2]
    return (
        f"{name} is a {library} task. Put @task on a function of its own: `def run_{name}(): {name}{call}` does the "
        f"work under this package's lock, and `def run_{name}(): {name}{enqueue}` only enqueues it."
    )


def limits(batch: Batch | type[Batch], overrides: Mapping[str, Any]) -> Limits:
    checked = Limits()
    vars(checked).update(parsed({key: getattr(batch, key) for key in LIMITS}, LIMITS), **overrides)
    return checked


def purge_options(batch: Batch | type[Batch], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parsed values of a purge's own attributes. Any other batch has none."""
    if not issubclass(batch if isinstance(batch, type) else type(batch), Purge):
        return {}
    given = {key: overrides.get(key, getattr(batch, key)) for key in PURGE_OPTIONS}
    if method := next((key for key, value in given.items() if callable(value) or isinstance(value, property)), None):
        raise ValueError(f"{method} is an option of a Purge, and must be True or False. Give your method another name.")
    return parsed(given, PURGE_OPTIONS)


def new_batch(task: Task) -> Batch:
    """Make an instance of the task's class. In a purge, `call_delete` and `delete_files` are parsed."""
    batch: Batch = task.body()
    vars(batch).update(purge_options(batch, task.limits))
    return batch


def name(value: object) -> None:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.:-]{0,149}", value):
        raise ValueError(f"name={value!r} must be 1 to 150 letters, digits and . _ : -, such as 'shop.expire_carts'.")


def body(value: Any) -> None:
    if inspect.isclass(value):
        _batch(value)
    elif inspect.isgeneratorfunction(value) or inspect.isasyncgenfunction(value):
        raise ValueError("a generator's code would never run. Return a count, or write a Batch.")
    elif not takes_run_or_nothing(value):
        advice = queue_task_advice(value) or "Remove the others."
        raise ValueError(f"a task's function takes nothing, or one argument for the run. {advice}")


def together(task: Task) -> None:
    triggers = ("probability", "at_least_every", "cron", "for_each", "once")
    if task.form and (other := next((name for name in triggers if getattr(task, name)), None)):
        raise ValueError(f"a task with a form runs only when it is given values. Remove {other} or form.")
    if (task.once or task.for_each or task.form) and not task.lock:
        raise ValueError("once, for_each and form need the lock to do each job one time. Remove lock=False.")
    if task.workers > 1 and (why := why_unshared(task)):
        raise ValueError(f"workers={task.workers} cannot work: {why}")
    if task.is_batch and not task.lock:
        raise ValueError("a batch needs its lock to guard its cursor. Remove lock=False.")
    if task.is_batch and issubclass(task.body, Feed):
        confirm_over = limits(task.body, task.limits).confirm_over
        if not isinstance(confirm_over, int | None):
            raise ValueError("a feed has no table to take a share of. Give confirm_over a whole number of items.")
    if task.atomic and inspect.iscoroutinefunction(task.body):
        raise ValueError("Django has no async transactions. Remove atomic=True, or make the function sync.")


def why_unshared(task: Task) -> str:
    """Say why the task cannot have several workers, or return "" if it can."""
    if not task.is_batch:
        return "a function has no items to share out. Make it a Batch, or remove workers."
    if issubclass(task.body, Feed):
        return "a feed can only be read in order. Remove workers, or store its items and work on those in a Batch."
    if not limits(task.body, task.limits).resume:
        return "each run of a batch with resume = False starts from the top. Remove one of the two."
    if task.for_each or task.form:
        option = "for_each" if task.for_each else "form"
        return f"{option} already divides the task into jobs, and a job's pass has one runner. Remove one of the two."
    if task.isolate:
        return "each worker is a process of its own already. Remove isolate=True."
    if len(task.name) > _LONGEST_SHARED_NAME:
        return (
            f"the workers' rows are named after the task. Give it a name of at most {_LONGEST_SHARED_NAME} characters."
        )
    return ""


def _batch(batch: type) -> None:
    if not issubclass(batch, Batch):
        raise ValueError("a class must extend Batch, Feed or Purge.")
    for method in ("fetch", "key") if issubclass(batch, Feed) else ("items",):
        if not defines(batch, method):
            raise ValueError(f"it has no {method}() method. Define one.")
    if defines(batch, "process") == defines(batch, "process_page"):
        raise ValueError("define exactly one of process(item) and process_page(items). A Purge has the second.")
    for method in ("items", "fetch", "key", "process", "process_page", "on_quarantine", "on_pass_end"):
        if inspect.iscoroutinefunction(getattr(batch, method, None)):
            raise ValueError(f"{method}() cannot be async. Make it a plain method that uses async_to_sync().")
    for method in ("process", "process_page"):
        if inspect.isgeneratorfunction(getattr(batch, method)):
            raise ValueError(f"{method}() is a generator, so its code would never run. Remove the yield.")
    if not accepts(batch):
        raise ValueError("its __init__ must take no arguments.")
    purge_options(batch, {})
    if not limits(batch, {}).resume and issubclass(batch, Feed):
        raise ValueError("a feed's cursor never rewinds. Remove resume = False.")
