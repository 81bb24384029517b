"""What a task's function, its `when` and its Expect check are called with."""

from functools import partial

import pytest
from django.core.checks import run_checks

from maintenance import Expect, Result, RunContext, task
from maintenance.testing import run_due, travel

pytestmark = pytest.mark.usefixtures("database")
ROLES = ["function", "when", "check"]


def declare(role, function):
    options = {"when": {"when": function}, "check": {"expect": Expect(check=function)}}.get(role, {})
    task(name="job", at_least_every=60, **options)(function if role == "function" else lambda: 1)


def run_when_due():
    run_due()
    with travel(61):
        return run_due()["job"]


def errors():
    return [each.msg for each in run_checks(tags=["maintenance"]) if each.id == "maintenance.E012"]


@pytest.mark.parametrize("role", ROLES)
@pytest.mark.parametrize(
    ("signature", "given", "refused"),
    [
        ("{name}", True, False),
        ("{name}=None", True, False),
        ("*, {name}=None", True, False),
        ("days=30, *, {name}=None", True, False),
        ("days=30, {name}=None", True, False),
        ("*, {name}=False", False, False),
        ("**{name}", False, False),
        ("days=30", False, False),
        ("_", True, False),
        ("context: {kind}", True, False),
        ("context: '{kind} | None'", True, False),
        ("r", True, False),
        ("period", False, True),
        ("period, /, days=30", False, True),
        ("{name}: int", False, True),
    ],
)
def test_each_form_runs_and_a_doubtful_one_is_refused(role, signature, given, refused):
    name, kind = ("result", Result) if role == "check" else ("run", RunContext)
    seen = []
    scope = {"seen": seen, kind.__name__: kind}
    exec(f"def f({signature.format(name=name, kind=kind.__name__)}): seen.extend(locals().values()); return 1", scope)
    declare(role, scope["f"])
    assert run_when_due().status == ("failed" if refused else "succeeded")
    assert (any(isinstance(each, kind) for each in seen), len(errors())) == (given, refused)


def test_the_error_names_the_task_and_the_parameter_until_it_is_bound():
    def digest(period):
        pass

    task(name="bound")(partial(digest, "weekly"))
    task(name="unbound")(digest)
    assert errors() == ["unbound will not run. Its function requires `period`, but would be given a RunContext there."]


def test_a_check_with_no_signature_is_given_the_result():
    declare("check", type)
    assert (run_when_due().status, errors()) == ("succeeded", [])
