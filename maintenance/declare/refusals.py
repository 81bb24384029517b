"""Declarations that can be imported, but would give a wrong result if they ran.

An exception at import would take the whole site down, so such a task is refused instead. A system check reports it as
an error. Where no checks run, as under gunicorn, each of its runs fails with the same message and does no work.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from django.core.exceptions import ImproperlyConfigured
from django.db.models import Manager, Model, QuerySet

from maintenance.rules import signatures
from maintenance.rules.options import Task


class Refusal(NamedTuple):
    check_id: str
    problem: str
    fix: str

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


def find(task: Task) -> list[Refusal]:
    found = list(_wrong_parameters(task))
    if task.once and task.cron:
        problem = "It has both once=True and cron, but a task that runs once does not wait for a cron time."
        fix = 'Remove one of the two. To run once within certain hours, replace cron with window="03:00-05:00".'
        found.append(Refusal("maintenance.E016", problem, fix))
    # A ready-made task attaches what it has found wrong with its own arguments.
    if isinstance(attached := getattr(task.body, "refusal", None), Refusal):
        found.append(attached)
    return found


def hidden_rows(manager: "Manager[Any] | None") -> Refusal | None:
    """Refuse a default manager that hides rows: only the site knows whether the purge is meant to delete them."""
    if manager is None:
        return None
    rows = manager.all()
    # Some soft-delete packages add their filter only when the query is compiled.
    query = rows.query.get_compiler(rows.db).query
    if not (query.where or query.distinct_fields):
        return None
    name = f"{manager.model.__name__}.{manager.name}"
    return Refusal(
        "maintenance.E015",
        f"The default manager {name} hides some rows, so it is not clear which rows may be deleted.",
        f"To leave the hidden rows alone, pass {name}.all() in place of the model, or {name} if its filter changes "
        "from run to run. To delete them too, pass a QuerySet of a manager that shows them.",
    )


def undecided_delete(rows: "QuerySet[Any]", call_delete: bool | None) -> str:
    """Say why a purge cannot delete these rows until it sets `call_delete`. Return "" if it can."""
    if call_delete is not None or rows.model.delete is Model.delete or type(rows).delete is not QuerySet.delete:
        return ""
    return (
        f"{rows.model._meta.label} has its own delete(), which deleting a QuerySet does not call. It may be a soft "
        "delete, or may clean something up. Set call_delete=True to call it for each row, or call_delete=False to "
        "delete the rows for good without calling it."
    )


def failing_instead(task: Task, refusal: Refusal) -> Task:
    """Return the task with a body that only raises. A batch stays a batch, so that an open pass keeps its cursor."""

    def refuse(*args: object) -> NoReturn:
        raise ImproperlyConfigured(f"The task was not run. {refusal}")

    refuse.__doc__ = task.body.__doc__
    attributes = {"__init__": refuse, "__doc__": task.body.__doc__, "__module__": task.body.__module__}
    body = type(task.body.__name__, (task.body,), attributes) if task.is_batch else refuse
    return replace(task, body=body, when=None, throttle=None, alert_after=1)


def _wrong_parameters(task: Task) -> Iterator[Refusal]:
    """`def digest(period)` would be given the run as its period, and might well succeed with it."""
    for role, function, name, kind in (
        ("function", None if task.is_batch else task.body, "run", "RunContext"),
        ("`when` function", task.when, "run", "RunContext"),
        *(("throttle", each, "run", "RunContext") for each in task.throttle or ()),
        ("Expect check", task.expect.check if task.expect else None, "result", "Result"),
    ):
        if function and (parameter := signatures.unrelated_parameter(function, kind)):
            problem = f"Its {role} requires `{parameter}`, but would be given a {kind} there."
            fix = (
                f"If that is what it wants, write `{name}` or `{parameter.name}: {kind}`. "
                "Otherwise give the parameter a default, or bind it with functools.partial()."
            )
            if role == "throttle":
                fix += " A function that makes a throttle must be called, as in database_load(25)."
            yield Refusal("maintenance.E012", problem, fix)
