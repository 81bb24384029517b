"""Nothing that a caller or an earlier run left on the thread reaches a run or a call of for_each."""

import sys
import threading
from contextvars import ContextVar
from textwrap import indent
from types import ModuleType, SimpleNamespace

import pytest
from asgiref.local import Local
from django.utils.functional import SimpleLazyObject
from django_multitenant.utils import get_current_tenant, set_current_tenant, unset_current_tenant

from maintenance import nudge, run_now, task
from maintenance.run import clean_start
from maintenance.testing import run_task
from tests.site.shop.models import Customer
from tests.support.shortcuts import command, trigger
from tests.support.tables import stamp_cluster

pytestmark = pytest.mark.usefixtures("database")


class Stack(threading.local):
    def __init__(self):
        self.entries = []


class Named(threading.local):
    def __init__(self, name):
        self.name = name


class Middleware:
    local = threading.local()
    critical = Local(thread_critical=True)


plain, stack, named, shared = threading.local(), Stack(), Named("default"), Local()
holder = SimpleNamespace(local=threading.local())
variable = ContextVar("variable", default=None)
holder.asleep = SimpleLazyObject(lambda: pytest.fail("The search woke a lazy object."))
LOCALS = (plain, shared, holder.local, Middleware.local, Middleware.critical)
CLEAN = [None] * 7 + [[], "default"]


def leave(value):
    for each in LOCALS:
        each.value = value
    variable.set(value)
    set_current_tenant(value)
    stack.entries.append(value)
    named.name = value


def found():
    values = [getattr(each, "value", None) for each in LOCALS]
    return [*values, variable.get(), get_current_tenant(), list(stack.entries), named.name]


@pytest.fixture(autouse=True)
def no_tenant_afterwards():
    yield
    unset_current_tenant()


STARTS = {
    "run_now": run_now,
    "run_task": run_task,
    "one job": lambda name: [run_now(f"{name}/{key}") for key in "abc"],
    "command": lambda name: command("run", name),
    "request": lambda name: trigger(name, won=True),
    "worker": lambda name: (nudge(name), trigger(name, "schedule")),
}


@pytest.mark.parametrize("start", STARTS)
def test_runs_and_for_each_start_clean_and_the_caller_keeps_its_values(start):
    seen, served = [], []

    def subjects():
        seen.append(found())
        leave("for_each")
        yield from "abc"

    @task(name="job", probability=1, for_each=subjects)
    def job(run):
        seen.append(found())
        served.append(run.subject)
        leave(run.subject)

    leave("caller")
    before = found()
    STARTS[start]("job")
    assert sorted(served) == ["a", "b", "c"]
    assert len(seen) > 6 and all(each == CLEAN for each in seen)
    assert found() == before


def test_a_module_that_a_run_imports_is_clean_for_the_next_run(monkeypatch):
    seen = []

    @task(name="job", for_each=lambda: [1, 2])
    def job(run):
        if "imported_late" not in sys.modules:
            monkeypatch.setitem(sys.modules, "imported_late", module := ModuleType("imported_late"))
            module.local = threading.local()
        local = sys.modules["imported_late"].local
        seen.append(getattr(local, "value", None))
        local.value = run.subject

    run_now("job")
    assert seen == [None, None]


def test_other_threads_keep_their_values_meanwhile():
    plain.value = "visitor"
    inside, checked = threading.Event(), threading.Event()
    other = threading.Thread(target=clean_start.call, args=[lambda: (inside.set(), checked.wait(30))])
    other.start()
    assert inside.wait(30)
    meanwhile = plain.value
    checked.set()
    other.join()
    assert meanwhile == "visitor"


ACCOUNTS = """
from django.db import models
from django_multitenant.models import TenantModel
from django_multitenant.utils import get_current_tenant, set_current_tenant

class Account(TenantModel):
    class TenantMeta:
        tenant_field_name = "id"

    class Meta:
        app_label = "shop"
        db_table = Customer._meta.db_table
        managed = False

@task(name="job", once=True, for_each=lambda: Account.objects.all())
def job(run):
    before = get_current_tenant()
    set_current_tenant(run.subject)
    journal.write("served", [before and before.pk, [each.pk for each in Account.objects.all()]])
"""


@pytest.mark.parametrize("start", ["thread", "inline", "qcluster", "command"])
def test_with_django_multitenant_every_job_runs_although_none_unsets_its_tenant(site, start):
    Customer.objects.bulk_create(Customer(pk=pk) for pk in (1, 2, 3))
    site.tasks(f"import sys\nif 'pytest' not in sys.modules:{indent(ACCOUNTS, '    ')}")
    if start == "command":
        site.manage("maintenance", "run", "job")
    elif start == "qcluster":
        site.start("django", "qcluster")
        stamp_cluster("test")
        site.manage("maintenance", "run", "--due", "--queue")
    else:
        site.settings["MAINTENANCE"] = {"MODE": start}
        site.serve()
        site.visit_until(lambda: len(site.journal.values("served")) == 3)
    site.journal.wait("served", 3)
    assert sorted(site.journal.values("served")) == [[None, [pk]] for pk in (1, 2, 3)]
